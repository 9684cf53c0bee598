"""`evaluate`, the tests during training and the export play one policy, in a named world."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import Drifting, Outcome, Ramp, TaskSequence
from ptq.recipes import evaluate, gymnax_online
from tests.toys import one_hot_layout, refusal

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


class Lever(ptq.envs.AbstractEnvironment):
    """One step in one of 8 states. The last of four actions pays the prize."""

    prize: float = 1.0
    layout = one_hot_layout(8)
    num_actions = 4

    def reset(self, key):
        return jnp.int32(0), jax.nn.one_hot(jax.random.randint(key, (), 0, 8), 8)

    def step(self, state, action, key):
        return state, Outcome(jnp.zeros(8), self.prize * (action == 3), terminated=True)


def knows_one_state():
    """Its memory has one bin, so only a put lets the other states share what it knows."""
    tables = ptq.SlotTables(1, 1, 2, 4, rho=1.0)
    memory = ptq.HashedMemory(ptq.GridTokens(Lever().layout), ptq.MinHash(2, key=KEY), tables)
    address = memory.address(jnp.eye(8)[0])
    memory = memory.put(address).update(address, 3, 1.0)
    rule = ptq.DecayOnly(period=8, decay=1.0)
    greedy = ptq.EpsilonGreedy(0.0)
    return ptq.PTQ(ptq.ZeroPermanent(4), memory, rule, 0.0, exploration=greedy)


def exported_return(path):
    policy = jax.export.deserialize(bytearray(path.read_bytes()))
    call = jax.jit(policy.call)
    memory = tuple(np.zeros(like.shape, like.dtype) for like in policy.in_avals[:-3])
    paid = []
    for obs in np.tile(np.eye(8, dtype=np.float32), (12, 1)):
        memory, action = call(memory, obs, np.float32(0), True)
        paid.append(int(action) == 3)
    return np.mean(paid)


def test_reading_as_if_put_is_a_put_and_a_get():
    rng = np.random.default_rng(0)
    tables = ptq.SlotTables(2, 3, 2, 2, rho=0.7)

    @jax.jit
    def step(tables, address, size):
        put = tables.put(address)
        return put.update(address, 1, size), tables.get_as_if_put(address), put.get(address)

    for tag in rng.integers(9, size=40):
        tables, read, expected = step(tables, ptq.Address([tag % 3, tag // 3], tag), rng.normal())
        np.testing.assert_allclose(read, expected, atol=1e-6)


def test_all_three_put_what_they_meet_and_honour_the_mode(tmp_path, capsys):
    run = tmp_path / "run"
    ptq.train(knows_one_state(), Lever(), steps=8, eval_every=8, out=run, progress=False)
    assert ptq.analysis.load_evaluations(run)["return"].tolist() == [1, 1]
    for act in ("own", "preferences"):
        assert ptq.evaluate(knows_one_state(), Lever(), act=act).summary["mean_return"] == 1
    ptq.export_policy(knows_one_state(), Lever(), tmp_path / "frozen")
    assert exported_return(tmp_path / "frozen") == 1

    evaluate.main(f"{run} --mode cleared --export {tmp_path}/cleared".split())
    assert "Policy of seed 0" in capsys.readouterr().out
    assert 0.1 < exported_return(tmp_path / "cleared") < 0.45
    line = f"{run} --mode transient --export {tmp_path}/other"
    assert "--export cannot have mode transient" in refusal(evaluate.main, line, capsys)


def test_a_run_is_scored_where_its_training_ended(tmp_path, capsys):
    class Tripled(Lever):
        def step(self, state, action, key):
            return Lever(3 * self.prize).step(state, action, key)

    def scored(run, flags=""):
        evaluate.main(f"{run} --episodes 4 --json {tmp_path}/scores {flags}".split())
        return json.loads((tmp_path / "scores").read_text())["seeds"]["0"]

    # The steps are rounded up to 24, and those last four are of task 0 again.
    tasks = TaskSequence([Lever(), Tripled()], 10)
    ptq.train(knows_one_state(), tasks, steps=20, out=tmp_path / "tasks", progress=False)
    assert (tmp_path / "tasks/switches.csv").read_text().split()[1:] == [
        "0,0,0",
        "0,10,1",
        "0,20,0",
    ]
    result = scored(tmp_path / "tasks")
    assert (result["task"], result["mean_return"]) == (1, 3)
    assert "task 1" in capsys.readouterr().out
    assert scored(tmp_path / "tasks", "--task 0")["mean_return"] == 1

    drifting = Drifting(Lever(), "prize", Ramp({0: 1.0, 16: 5.0}))
    for env, cause in ((tasks, "`task`"), (drifting, "prize drifts")):
        with pytest.raises(ptq.ConfigError, match=cause):
            ptq.evaluate(knows_one_state(), env)
    summary = ptq.evaluate(knows_one_state(), drifting, episodes=4, level=2.0).summary
    assert (summary["level"], summary["mean_return"]) == ({"prize": 2.0}, 2)


def test_a_recipes_drift_is_scored_at_its_last_level(tmp_path):
    drift = "--drift gravity --drift-range 5,21 --drift-path ramp --drift-steps 64"
    gymnax_online.main(f"--agent pqn --width 4 {drift} --steps 32 --out {tmp_path}/run".split())
    evaluate.main(f"{tmp_path}/run --episodes 2 --json {tmp_path}/scores".split())
    result = json.loads((tmp_path / "scores").read_text())["seeds"]["0"]
    assert result["level"] == {"gravity": 13.0}
