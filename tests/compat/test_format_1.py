"""Run folders that a release wrote. Never make them anew: a change of format needs a migration.

`maze` is `gymnax_online --env maze`, with the paper's parts. `craftax` is `--preset quick`, and is
resumed in the test of that recipe, which shares its compilation. The other runs are
tested in `test_every_agent.py`.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import ptq
from ptq._core.arrays import digest, named_arrays
from ptq.recipes import evaluate, gymnax_online, report
from ptq.store.checkpoints import Checkpoints
from ptq.store.description import describe
from ptq.store.stored import StoredRun
from tests.compat.stored import STORED
from tests.toys import contents, refusal

pytestmark = pytest.mark.slow


def edit_config(run, change):
    config = json.loads((run / "config.json").read_text())
    change(config)
    (run / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["maze", "craftax"])
@pytest.mark.parametrize("through_blueprint", [False, True])
def test_a_stored_run_opens_whole(name, through_blueprint, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / name)
    if through_blueprint:
        edit_config(run, lambda stored: stored["config"].update(recipe="a script"))
    summary, arrays = json.loads((run / "summary.json").read_text()), StoredRun(run).arrays(0)
    as_written, _ = Checkpoints(run / "checkpoints").newest_sound()
    assert digest(as_written.load()) == summary["state_digest"]
    assert sorted(map(np.ndarray.tobytes, arrays.values())) == sorted(
        map(np.ndarray.tobytes, as_written.load().values())
    )
    agent = ptq.load(run)
    stored = {name: x for name, x in arrays.items() if name.startswith("agent.")}
    assert digest(named_arrays({"agent": agent})) == digest(stored)
    (row,) = ptq.analysis.load_results(run).to_dict("records")
    assert row["steps"] == summary["steps"]


def test_a_stored_agent_has_the_values_that_it_had():
    agent, expected = ptq.load(STORED / "maze"), np.loadtxt(STORED / "maze_values.txt")
    obs = np.eye(len(expected), dtype=np.float32)
    values = jax.jit(jax.vmap(lambda obs: agent.values(obs)))(obs)
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_a_stored_run_resumes(tmp_path, capsys):
    run = shutil.copytree(STORED / "maze", tmp_path / "maze")
    gymnax_online.main(["--out", str(run), "--resume", "--steps", "1024"])
    assert "Resuming at step 512" in capsys.readouterr().err
    assert int(ptq.load(run).steps) == 1024
    for log in ("episodes.csv", "metrics.csv"):
        old, new = ((folder / log).read_text() for folder in (STORED / "maze", run))
        assert new.startswith(old) and new != old


@pytest.mark.parametrize("legacy", [False, "1.13", "1.25"])
def test_parts_are_described_alike_however_numpy_prints(legacy):
    scalars = [np.float32(x) for x in (5e8, 1e-4, 1e-6, 0.12345679)]
    with np.printoptions(legacy=legacy):
        texts = list(describe("x", scalars).values())
    assert texts == ["500000000.0", "0.0001", "1e-06", "0.12345679"]


def test_runs_made_with_two_versions_of_numpy_are_one_method(tmp_path):
    def as_older_numpy_writes(stored):
        name = "agent.consolidation.optimizer.lr.horizon"
        assert stored["parts"][name] == "5e+08"
        stored["parts"] |= {name: "500000000.0", "key": "[0, 1]"}

    shutil.copytree(STORED / "maze", tmp_path / "new")
    edit_config(shutil.copytree(STORED / "maze", tmp_path / "old"), as_older_numpy_writes)
    assert ptq.analysis.load_results(tmp_path).seeds.tolist() == [2]


def test_a_newer_format_is_refused_everywhere(tmp_path, capsys):
    run = shutil.copytree(STORED / "maze", tmp_path / "maze")
    edit_config(run, lambda stored: stored.update(format_version=3))
    before = contents(tmp_path)
    for main, line in [
        (gymnax_online.main, f"--out {run} --resume"),
        (gymnax_online.main, f"--config {run}/config.json --out {tmp_path}/new"),
        (gymnax_online.main, f"--env maze --init-from {run} --out {tmp_path}/new"),
        (evaluate.main, f"{run}"),
        (report.main, f"{run} --out {tmp_path}/report"),
    ]:
        assert "has format 3, but this ptq reads up to 2: upgrade" in refusal(main, line, capsys)
    assert contents(tmp_path) == before
