"""The table of agents: its rows, a user's own, and what the command line makes of them."""

import dataclasses
import re

import equinox as eqx
import jax
import pytest

import ptq
from ptq.catalog.table import markdown_table
from ptq.recipes import (
    AgentConfig,
    AgentSpec,
    build_agent,
    craftax_online,
    gem_discrete,
    gem_tabular,
    parse,
    start,
)
from tests.catalog.tiny import SPECS, spec_id, tiny_agent

KEY = jax.random.key(0)
CLASSES = {
    "gem_tabular/gem": ptq.TabularGEM,
    "gem_tabular/q-learning": ptq.QLearning,
    "gem_tabular/double-q": ptq.QLearning,
    "gem_discrete/gem": ptq.DiscreteGEM,
    "gem_discrete/double-dqn": ptq.DQN,
    "gem_continuous/gem": ptq.ContinuousGEM,
    "gem_continuous/td3": ptq.TD3,
    "gem_continuous/n-step-td3": ptq.TD3,
}


@pytest.mark.parametrize("spec", SPECS, ids=spec_id)
def test_every_row_builds_a_tiny_agent_and_is_in_the_manuals_table(spec):
    continuous = spec.family == "gem_continuous"
    env = ptq.envs.make_continuous("Pendulum-v1") if continuous else ptq.envs.maze()
    agent = eqx.filter_eval_shape(lambda: tiny_agent(spec, env))
    assert isinstance(agent, CLASSES.get(spec_id(spec), ptq.AbstractAgent))
    assert agent.continuous == continuous
    assert spec.summary
    assert f"| `{spec.name}` | {spec.summary} |" in markdown_table([spec])


def test_the_agent_that_the_main_recipe_shows_is_the_tables():
    c = parse(
        craftax_online.Config, ["--width", "2", "--depth", "1", "--num-bins", "2", "--gap", "0.5"]
    )
    shown, env = craftax_online.build(c, KEY)
    assert eqx.tree_equal(shown, build_agent(c, env, KEY, ptq.GridTokens(env.layout, c.crop)))


def test_an_unknown_name_is_refused_everywhere():
    mine = AgentConfig(agent="mine")
    attempts = [
        mine.check,
        lambda: build_agent(mine, ptq.envs.maze(), KEY),
        lambda: parse(AgentConfig, ["--agent", "mine"]),
    ]
    for attempt in attempts:
        with pytest.raises(ptq.ConfigError, match=r"must be one of ptq-memory, .*got 'mine'"):
            attempt()


def build_tabular(c, task, key):
    tables = ptq.QTables(task.layout.size, task.num_actions, c.lr, num_tables=1)
    return ptq.QLearning(tables, c.period)


def check_tabular(c):
    if c.lr > 1:
        raise ptq.ConfigError("--lr is too high for a table")


TABULAR = AgentSpec(
    name="tabular", build=build_tabular, settings=("lr",), defaults={"lr": 0.5}, check=check_tabular
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithRow(AgentConfig):
    extra_agents = (TABULAR,)


def test_a_users_row_has_its_own_defaults_checks_and_unused_flags():
    c = parse(WithRow, ["--agent", "tabular"])
    assert build_agent(c, ptq.envs.maze(), KEY).tables.lr(0) == 0.5
    assert {"lr", "width", "rho", "gamma"} & c.unused() == {"width", "rho"}
    for line, cause in {"--lr 2": "too high", "--gap 0.5": "tm-only.*, not tabular"}.items():
        with pytest.raises(ptq.ConfigError, match=cause):
            parse(WithRow, f"--agent tabular {line}".split())
    assert "tabular" not in AgentConfig.agent_specs()


@pytest.mark.parametrize(
    ("change", "cause"), [({"name": "dqn"}, "two agents"), ({"settings": ("rl",)}, "lists rl")]
)
def test_a_slip_in_a_users_row_is_refused(change, cause):
    row = dataclasses.replace(TABULAR, **change)

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(AgentConfig):
        extra_agents = (row,)

    with pytest.raises(ptq.ConfigError, match=cause):
        parse(Config, ["--agent", row.name])


def test_a_config_that_declares_its_own_names_keeps_them():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(AgentConfig):
        agent: str = "mine"
        features: int = 1

    c = parse(Config, ["--agent", "other", "--features", "3"])
    assert (c.agent, c.features) == ("other", 3)


def test_aliases_are_flags_and_keys_for_the_old_names(tmp_path):
    old = "stretches=2 stretch-length=8 selectivity=2 gap=0.1 period=64"
    new = (
        "sequences=2 sequence-length=8 priority-exponent=2 advantage-learning=0.1 rollout-length=64"
    )

    def with_flags(pairs):
        return parse(
            craftax_online.Config, [f"--{pair}" for pair in f"preset=best {pairs}".split()]
        )

    assert with_flags(new) == with_flags(old) != with_flags("")
    file = tmp_path / "a.toml"
    file.write_text("learning-starts = 7")
    assert parse(gem_discrete.Config, ["--config", str(file)]).learn_after == 7
    file.write_text("learning_starts = 7\nlearn_after = 7")
    with pytest.raises(ptq.ConfigError, match="set twice"):
        parse(gem_discrete.Config, ["--config", str(file)])


@pytest.mark.parametrize(
    ("name", "kind"), [("gru", ptq.PermanentGRU), ("rtu", ptq.PermanentRTU)], ids=["gru", "rtu"]
)
@pytest.mark.parametrize("stored", [True, False])
def test_the_flags_of_parts_with_state(name, kind, stored):
    line = (
        f"--recurrent {name} --carry-size 3 --q-lambda 0.5 --stretches 6 --unroll-length 16 "
        "--trace-lambda 0.5 --trace-length 5 --width 2 --depth 1 --replay-capacity 64 "
    )
    c = parse(AgentConfig, (line + ("" if stored else "--no-stored-carry")).split())
    agent = eqx.filter_eval_shape(lambda: build_agent(c, ptq.envs.maze(), KEY))
    assert isinstance(agent.permanent, kind)
    assert isinstance(agent.transient, ptq.EligibilityTraces)
    assert (agent.transient.length, agent.consolidation.unroll_length) == (5, 16)
    assert bool(agent.consolidation.rehearsal.replay.extras) == stored
    assert not {"carry_size", "unroll_length", "stored_carry", "trace_length"} & c.unused()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--agent pqn", "--recurrent is for ptq-memory, ptq-iht, ptq-neurips, replay-q, not pqn"),
        ("--q-lambda None", "--recurrent needs --q-lambda"),
        ("--filters 4", "--filters None"),
        ("--regularizer continual-backprop", "with --regularizer continual-backprop"),
        ("--unroll-length 5", "--unroll-length (5) must divide --period (32)"),
        ("--stretches 4 --unroll-length 8", "must equal --stretch-length (16)"),
        ("--stretches 4 --stretch-length 5", "--stretch-length (5) must divide --period"),
        ("--unroll-length 16", "--minibatches (8) must divide the number of sequences"),
        ("--preset best", "give --no-mirror"),
    ],
)
def test_what_a_recurrent_permanent_cannot_do_is_refused_in_flags(line, cause):
    with pytest.raises(ptq.ConfigError, match=re.escape(cause)):
        parse(craftax_online.Config, f"--recurrent gru --q-lambda 0.5 {line}".split())


def test_help_fits_the_agent_and_the_preset(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def shown(line):
        with pytest.raises(SystemExit, match="0"):
            parse(craftax_online.Config, line.split())
        return capsys.readouterr().out

    usual = shown("--help")
    assert "transient options" in usual and "--rho" in usual and "--entropy" not in usual
    assert len(usual.splitlines()) < 100
    ppo = shown("--preset best --agent ppo -h")
    assert "--entropy" in ppo and "--rho" not in ppo and "--gap" not in ppo
    assert "rollout. (default: 1024)" in ppo and "--ablate" not in ppo
    everything = shown("--help-all")
    for field in dataclasses.fields(craftax_online.Config):
        assert f"--{field.name.replace('_', '-')}" in everything
    assert "--rollout-length" in everything


def test_start_gives_a_seeds_own_key_and_parse_touches_no_folder(tmp_path):
    c = parse(gem_tabular.Config, ["--seed", "3", "--out", str(tmp_path / "a"), "--resume"])
    assert list(tmp_path.iterdir()) == []
    for given, seed in ((None, 3), (0, 0)):
        agent, _, key = start(c, gem_tabular.build, given)
        assert isinstance(agent, ptq.TabularGEM)
        assert key == jax.random.split(jax.random.key(seed))[1]
