"""The types that a setting may have, and files of settings as people save them."""

import dataclasses
import datetime
import enum
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pytest
import tyro

from ptq import ConfigError
from ptq.cli import cli
from ptq.cli.settings import settings_of
from ptq.recipes import Count, Fraction, RunConfig, StepCount
from ptq.store.format import read_config


class Pace(enum.Enum):
    slow = "s"
    fast = "f"


@dataclasses.dataclass(frozen=True)
class Net:
    width: int = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    options: dict[str, Any] | None = None
    pace: Pace = Pace.slow
    widths: list[int] = dataclasses.field(default_factory=list)
    pair: tuple[int, float] = (1, 0.5)
    depth: Literal[1, 2] = 1
    mode: Literal["none", "hard"] | None = None
    clip: bool | None = None
    net: Net = dataclasses.field(default_factory=Net)
    squash: Callable = dataclasses.field(default_factory=lambda: lambda x: x)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(*words):
    return cli.parse(Config, "mine", words)


def from_text(text, name="a.toml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return parse("--config", name)


def store(config, **sections):
    Path("run").mkdir()
    stored = {"format_version": 1, "config": config, "parts": {"agent": "A"}} | sections
    Path("run/config.json").write_text(json.dumps(stored))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("size=8, rate=1e-3,low=-.5", {"size": 8, "rate": 0.001, "low": -0.5}),
        ("a=True,b=[FALSE,'True'],c=True-ish", {"a": True, "b": [False, "True"], "c": "True-ish"}),
        ("shape=[[1,2],[3]],name='a,b'", {"shape": [[1, 2], [3]], "name": "a,b"}),
        ("a=it's,b=x=y',c=1 #2", {"a": "it's", "b": "x=y'", "c": "1 #2"}),
        ('day=2020-01-02,n="8"', {"day": "2020-01-02", "n": "8"}),
        ("None", None),
    ],
)
def test_options_on_the_command_line(text, options):
    # As JSON, because True equals 1 and 8.0 equals 8.
    assert json.dumps(parse("--options", text).options) == json.dumps(options, sort_keys=True)


def test_options_are_the_same_from_two_flags_toml_and_json():
    wanted = {"a": [1, 2], "b": "x"}
    assert parse("--options", "b=x", "--options=a=[1,2]").options == wanted
    assert from_text("[options]\nb = 'x'\na = [1, 2]").options == wanted
    assert from_text(json.dumps({"options": wanted}), "a.json").options == wanted


def test_each_type_arrives_and_comes_back_on_resume():
    flags = "--options a=[1],b=true --pace fast --widths 16,1k --pair 2,0.25 --depth 2 --clip False"
    first = parse(*flags.split(), "--mode", "none")
    stored = settings_of(first, "mine")
    assert stored["options"] == {"a": [1], "b": True}
    store(stored)
    resume = ["--out", "run", "--resume"]
    for config in (first, parse(*resume), parse(*resume, *flags.split())):
        assert config.options == {"a": [1], "b": True}
        assert config.pace is Pace.fast
        assert (config.widths, config.pair, config.depth) == ([16, 1000], (2, 0.25), 2)
        assert (config.clip, config.mode) == (False, "none")
        assert (config.net, config.squash(3)) == (Net(8), 3)
        assert settings_of(config, "mine") == stored


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--options size", "'size' is not name=value"),
        ("--options rate=0,5", "'5' is not name=value"),
        ("--options a=1,a=2", "sets a twice"),
        ("--options a=[inf]", "--options: a must be a finite number"),
        ("--pace quick", "--pace must be one of slow, fast"),
        ("--pair 1", "--pair must hold 2 values"),
        ("--steps 1,000", "with no comma"),
        ("--net 4", "--net takes no value of its own"),
        ("--net.width wide", "cannot read the flags --net.width wide"),
        ("--net.width", "--net.width"),
        ("--net.depth 1", "unknown flag '--net.depth'"),
        ("--resume=true", "--resume: ignored explicit argument"),
        ("--print-config=true", "unknown flag 'true'"),
        ("--seed 1 2", "--seed takes one value, and got 1 2"),
        ("--label --print-config", "--label needs a value"),
    ],
)
def test_bad_values_are_refused_by_name(line, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        parse(*line.split())
    assert len(str(refusal.value).splitlines()) == 1 and "│" not in str(refusal.value)


def test_every_spelling_of_a_flag():
    config = parse("--widths", "-1", "2,3", "--num_envs=2", "--label=--x=1", "--num-envs", "4")
    assert (config.widths, config.num_envs, config.label) == ([-1, 2, 3], 4, "--x=1")
    assert parse("--widths", "").widths == []
    Path("a.toml").write_text("resume = true")
    assert not parse("--config", "a.toml", "--no_resume").resume


class Span(NamedTuple):
    low: float = 0.0
    high: float = 1.0


@dataclasses.dataclass(frozen=True)
class Tower:
    width: Count = 8
    pace: Pace = Pace.slow
    span: Span = Span()  # noqa: RUF009


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rich(RunConfig):
    name: str
    tower: Tower = Tower()
    body: Net | Tower = Net()
    tags: frozenset[str] = frozenset({"a", "b"})
    day: datetime.date | None = None
    shapes: tuple[tuple[int, int], ...] = ((1, 1),)
    weights: dict[int, float] = dataclasses.field(default_factory=dict)
    heads: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 1


def test_whatever_tyro_takes_arrives_and_comes_back_on_resume():
    line = (
        "--name x -n 2k --tower.width 1k --tower.span.high 2 --tags y x --day 2020-01-02 "
        "--shapes 1 2 3 4 --weights 1 0.5 body:tower --body.pace fast"
    )
    first = cli.parse(Rich, "mine", line.split())
    assert first == Rich(
        name="x",
        heads=2000,
        tower=Tower(width=1000, span=Span(0.0, 2.0)),
        body=Tower(pace=Pace.fast),
        tags=frozenset("xy"),
        day=datetime.date(2020, 1, 2),
        shapes=((1, 2), (3, 4)),
        weights={1: 0.5},
    )
    store(settings_of(first, "mine"))
    resume = ["--out", "run", "--resume"]
    for flags in ("", line, "--tower.width 1000"):
        resumed = cli.parse(Rich, "mine", resume + flags.split())
        assert dataclasses.replace(resumed, out=None, resume=False) == first
    with pytest.raises(ConfigError, match="--tower was"):
        cli.parse(Rich, "mine", [*resume, "--tower.width", "9"])
    with pytest.raises(ConfigError, match="--name is required"):
        cli.parse(Rich, "mine", [])


def test_a_flag_changes_one_field_of_a_files_table():
    Path("a.toml").write_text("name = 'x'\n[tower]\nwidth = 2\npace = 'fast'")
    config = cli.parse(Rich, "mine", ["--config", "a.toml", "--tower.width", "3"])
    assert config.tower == Tower(width=3, pace=Pace.fast)


def test_a_recipes_own_nested_value_is_stored_as_released_runs_hold_it():
    assert settings_of(parse(), "mine")["net"] == "Net(width=8)"
    assert settings_of(parse("--net.width", "4"), "mine")["net"] == {"width": 4}


def test_plain_tyro_reads_the_flag_types():
    @dataclasses.dataclass
    class Plain:
        steps: StepCount = 1
        share: Fraction | None = None

    assert tyro.cli(Plain, args=["--steps", "16M", "--share", "0.5"]) == Plain(16_000_000, 0.5)
    for line in ("--steps 0", "--steps 1.5", "--share 1.5"):
        with pytest.raises(SystemExit, match="2"):
            tyro.cli(Plain, args=line.split())


def test_help_shows_how_each_type_is_typed(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse("--help")
    shown = capsys.readouterr().out
    assert "--options NAME=VALUE,..." in shown
    assert "--pace {slow,fast}" in shown
    assert "--widths A,B,..." in shown
    assert "--net.width INT" in shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_letter_case_line_ends_and_encodings_change_nothing(encoding):
    text = 'Recipe = "mine"\rNUM-ENVS = 4\rMode = "Hard"\rpreset = "Paper"\rlabel = "λ"'
    config = from_text(text, encoding=encoding)
    assert (config.num_envs, config.mode, config.preset, config.label) == (4, "hard", "paper", "λ")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", r'out = "runs\best"', "a.toml: out holds a control character"),
        ("a.json", r'{"init_from": "runs\new"}', "init_from holds a control character"),
        ("a.toml", 'seed = 1\nlabel = "é"', "a.toml, line 2 is not Unicode"),
        ("a.toml", "seed = 1\nclip = True", "line 2.*clip = True"),
        ("a.toml", "#" * 1_000_001, "limit of 1,000,000 bytes"),
        ("a.json", " " * 16_000_001, "limit of 16,000,000 bytes"),
        ("a.toml", "widths = " + "[" * 5000, "nested too deeply"),
        ("a.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_for_their_cause(name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        from_text(text, name, "cp1252")


def test_any_path_may_come_from_a_flag_and_from_the_run_that_stored_it():
    store(settings_of(parse("--init-from", "a\tb"), "mine"))
    assert parse("--out", "run", "--resume").init_from == Path("a\tb")


def test_a_runs_whole_numbers_may_be_respelled_and_its_other_sections_pass_through():
    store({"seed": 3.0, "num_seeds": "2", "rate": 1.0}, unused=["rate"])
    stored = read_config(Path("run"))
    assert json.dumps(stored["config"]) == '{"seed": 3, "num_seeds": 2, "rate": 1.0}'
    assert stored["unused"] == ["rate"]
