import io
import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from ptq.cli.registry import recipe_loaders
from ptq.recipes import parse, study, tune
from ptq.study.grid import Job, read_study
from ptq.study.jobs import run_jobs
from ptq.system import machine
from tests import toys
from tests.cli import test_settings
from tests.toys import contents, refusal

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CLEAN = """recipe = "craftax_online"
seeds = [1, 2]
[settings]
steps = 1000000
[grid]
agent = ["pqn", "ptq-iht"]
num_tables = [1, 1000]
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, encoding="utf-8"):
    Path("s.toml").write_bytes(text.encode(encoding))
    return read_study(Path("s.toml"), recipe_loaders())[0]


def test_a_grid_is_every_combination_with_each_agents_own_defaults():
    jobs = read(CLEAN)
    assert len(jobs) == 8 and jobs[6].folder == Path("ptq-iht_num_tables=1/seed-2")
    assert [job.settings["num_bins"] for job in jobs[:4]] == [2048, 2048, 65_536, 65_536]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(encoding):
    text = CLEAN.replace("1000000", "1e6").replace("1000]", '"1k"]').replace("num_t", "num-t")
    assert read(text.replace("\n", "\r\n"), encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds", "sedes", "did you mean seeds?"),
        ("[grid]", "[gird]", "did you mean grid?"),
        ("steps", "step", "settings: unknown setting 'step'; did you mean steps?"),
        ("num_tables", "tables", "did you mean num_tables?"),
        ("craftax_online", "craftax_onlin", "did you mean craftax_online?"),
        ("craftax_online", "report", "no Config of an experiment"),
        ("craftax_online", "mine.py", "there is no script"),
        ('"pqn"', '"sarsa"', "must be one of"),
        ("[1, 1000]", "4", "must be a list"),
        ("[1, 1000]", "[1, 1.0]", "repeats"),
        ("[1, 2]", "[1, 2, 1]", "repeats seed 1"),
        ("[1, 1000]", str([1] * 25_001), "100,004 runs, and the limit is 100,000"),
        ("craftax_online", r"mine\toy.py", "recipe holds a control character"),
        ("[1, 2]", "3", "must be a list"),
        ("[1, 2]", "[]", "at least one"),
        ("steps = 1000000", "num_seeds = 2", "repeats"),
        ("steps = 1000000", "minibatches = 7", "pqn, num_tables=1: --minibatches (7)"),
        ("steps = 1000000", "seed = 7", "list seeds"),
        ("steps = 1000000", "num_tables = 7", "a second time"),
        ("1000]", "1000]\n[[variants]]\nrhoo = 1", "did you mean rho?"),
        ("1000]", "1000]\n[[variants]]\ngrid = 1", "grid must be a table"),
        ("1000]", "1000]\n[[variants]]\ngrid.num_tables = [2]", "a second time"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused_before_any_run(old, new, cause, capsys, tmp_path):
    Path("s.toml").write_text(CLEAN.replace(old, new))
    assert cause in refusal(study.main, "s.toml", capsys)
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_a_name_cannot_leave_the_studys_folder():
    (job,) = read('recipe = "craftax_online"\n[[variants]]\nname = "../../a b; $(c)"')
    assert job.folder == Path("a-b-c/seed-0") and job.settings["label"] == "../../a b; $(c)"


def test_names_that_read_alike_get_folders_of_their_own():
    names = ["GEM", "GEM*", "gem", "语" * 100]
    variants = "".join(f'[[variants]]\nname = "{name}"\n' for name in names)
    folders = [job.folder.parent.name for job in read(f'recipe = "gem_tabular"\n{variants}')]
    assert folders[:3] == ["GEM", "GEM~092925bc87f0", "gem~c6bb3b226ec2"]
    assert len(folders[3].encode()) <= 255


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    Path("s.toml").write_text('recipe = "gem_tabular"\n[[variants]]\nname = "λ"', encoding="utf-8")
    screen = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", screen)
    study.main(["s.toml", "--dry-run"])
    assert rb"\u03bb" in screen.buffer.getvalue()


def test_a_grid_of_options_and_any_letter_case():
    Path("mine.py").write_text(
        "import dataclasses, typing, ptq.recipes\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "class Config(ptq.recipes.RunConfig):\n"
        "    options: dict[str, typing.Any] | None = None\n"
    )
    jobs = read('Recipe = "mine.py"\n[GRID]\nOptions = [{size = 4, a = true}, "size=8"]')
    assert [job.settings["options"] for job in jobs] == [{"a": True, "size": 4}, {"size": 8}]
    assert [job.folder.parent.name for job in jobs] == ["options=a=true-size=4", "options=size=8"]


def test_a_grid_of_a_nested_dataclass_reaches_its_runs():
    Path("mine.py").write_text("from tests.cli.test_settings import Config")
    jobs = read('recipe = "mine.py"\n[grid]\nnet = [{width = 8}, {width = "1k"}]')
    assert [job.folder.parent.name for job in jobs] == ["net=width=8", "net=width=1k"]
    for job, width in zip(jobs, (8, 1000), strict=True):
        Path("request.json").write_text(json.dumps(job.settings))
        assert parse(test_settings.Config, ["--config", "request.json"]).net.width == width


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/**/*.toml")), ids=lambda path: path.name)
def test_shipped_studies_are_sound_and_shards_cover_them_once(path, capsys):
    if read_study(path, recipe_loaders()).budget is not None:
        tune.main([str(path), "--dry-run"])
        assert ": 0 of " in capsys.readouterr().out
        return
    listed = []
    for shard in range(4):
        study.main([str(path), "--dry-run", "--shard", str(shard), "--num-shards", "4"])
        listed += [Path(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    jobs = read_study(path, recipe_loaders())[0]
    assert sorted(listed) == sorted(Path("runs", path.stem, job.folder) for job in jobs) != []


def test_a_study_skips_resumes_and_carries_on_past_a_failure(capsys):
    shutil.copy(toys.__file__, "toy.py")
    text = 'recipe = "toy.py"\n[settings]\nsteps = 320\ncheckpoint_every = 160\n[grid]\n'
    Path("s.toml").write_text(text + "width = [2e9, 16, 8]")
    with pytest.raises(SystemExit, match="1"):
        study.main(["s.toml", "--out", "out", "--jobs", "2"])
    assert "width=2000000000/seed-0: too large for memory" in capsys.readouterr().out
    assert pd.read_csv("out/report/table.csv").label.tolist() == ["width=16", "width=8"]

    finished, broken = Path("out/width=16/seed-0"), Path("out/width=8/seed-0")
    before, summary = contents(finished), json.loads((broken / "summary.json").read_text())
    (broken / "summary.json").unlink()
    shutil.rmtree(broken / "checkpoints/320")
    Path("s.toml").write_text(text + "width = [16, 8]")
    study.main(["s.toml", "--out", "out"])
    assert contents(finished) == before
    assert "Resuming at step 160" in (broken / "log.txt").read_text()
    assert summary["state_digest"] in (broken / "summary.json").read_text()

    capsys.readouterr()
    Path("s.toml").write_text(text.replace("320", "640") + "width = [16, 8]")
    study.main(["s.toml", "--out", "out", "--dry-run"])
    assert "0 are finished" in capsys.readouterr().out


@pytest.mark.skipif(machine.share_cores(2)[0] is None, reason="needs two cores, on Linux")
def test_jobs_that_run_together_get_cores_of_their_own(tmp_path):
    command = [sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))"]
    cores = os.sched_getaffinity(0)
    jobs = [
        Job(Path(name), command, settings={}, defaults={}, flags=[], trains=True) for name in "ab"
    ]
    assert not run_jobs(jobs, tmp_path, 2)
    a, b = ({*map(int, (tmp_path / name / "log.txt").read_text().split())} for name in "ab")
    assert not a & b and a | b == cores == os.sched_getaffinity(0)


def test_a_name_means_the_same_with_separate_accents_and_a_reference_in_any_case():
    text = 'recipe = "gem_tabular"\nreference = "dE\u0301but"\n[[variants]]\nname = "De\u0301but"'
    Path("s.toml").write_text(text, encoding="utf-8")
    planned = read_study(Path("s.toml"), recipe_loaders())
    assert planned.reference == planned.jobs[0].folder.parts[0] == "D\u00e9but"
