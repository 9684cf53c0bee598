"""A released run of every agent opens, resumes, and is one method with today's run."""

import json
import shutil

import numpy as np
import pytest

import ptq
from ptq._core.arrays import digest, named_arrays
from ptq.analysis.runs import find_runs
from ptq.recipes import gem_continuous, gem_discrete, gem_tabular, gymnax_online
from ptq.store.stored import StoredRun
from tests.compat import record
from tests.compat.stored import STORED

pytestmark = pytest.mark.slow


def expected(name):
    return json.loads((STORED / f"{name}.json").read_text())


def stored_config(run):
    return json.loads((run / "config.json").read_text())


def test_every_agent_of_the_first_release_has_a_stored_run_and_is_still_offered():
    configs = [stored_config(STORED / name)["config"] for name in record.COMMANDS]
    covered = {(config["recipe"], config["agent"]) for config in configs}
    released = {
        gymnax_online: "ptq-memory ptq-iht tm-only ptq-neurips pqn dqn pt-dqn nec ppo stream-q",
        gem_tabular: "gem q-learning double-q",
        gem_discrete: "gem double-dqn",
        gem_continuous: "gem td3 n-step-td3",
    }
    for recipe, agents in released.items():
        for agent in agents.split():
            assert (recipe.__name__.rpartition(".")[2], agent) in covered
            assert agent in recipe.Config.agent_specs()


@pytest.mark.parametrize("name", record.NAMES)
def test_a_stored_agent_has_its_values_and_its_blueprint_its_arrays(name, tmp_path):
    agent = ptq.load(STORED / name)
    values = record.values(agent, expected(name)["obs_size"])
    np.testing.assert_allclose(values, expected(name)["stored"], rtol=1e-4, atol=1e-5)

    run = shutil.copytree(STORED / name, tmp_path / name)
    config = stored_config(run)
    config["config"]["recipe"] = "a script"
    (run / "config.json").write_text(json.dumps(config))
    rebuilt = ptq.load(run)
    assert type(rebuilt) is type(agent)
    arrays = StoredRun(run).arrays(0)
    own = {path: array for path, array in arrays.items() if path.startswith("agent.")}
    assert digest(named_arrays({"agent": rebuilt})) == digest(own)


@pytest.mark.parametrize("name", record.NAMES)
def test_a_stored_run_goes_on_as_it_would_have_and_pools_with_a_new_one(name, tmp_path, capsys):
    run = shutil.copytree(STORED / name, tmp_path / name)
    record.train(name, run, record.RESUMED)
    values = record.values(ptq.load(run), expected(name)["obs_size"])
    wanted = np.array(expected(name)["resumed"])
    assert not np.allclose(wanted, expected(name)["stored"], rtol=1e-4, atol=1e-5)
    notices = capsys.readouterr().err
    assert "--action-mask" not in notices
    corrected = "began before a correction" in notices
    assert corrected == (name in ("pt-dqn", "ptq-iht"))
    if name != "pt-dqn":  # Its step was doubled. The other has replaced no unit yet.
        np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=1e-5)

    # The resume has written the flags and the parts as a new run would.
    assert "defaults" in stored_config(run)
    old, new = find_runs([STORED / name, run])
    assert old.label == new.label
