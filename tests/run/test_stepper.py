import jax
import numpy as np
import optax
import pytest

import ptq
from ptq.run.stepper import Stepper
from tests.toys import Walk


def test_stepping_by_hand_follows_train_however_the_rollouts_are_divided(tmp_path, monkeypatch):
    monkeypatch.setattr("ptq.run.program._STEPS_PER_CALL", 32)  # Two rollouts fill a call.
    network = ptq.LinearPermanent(ptq.ColumnFeatures(range(7)), 2)
    agent = ptq.PQN(network, optax.sgd(0.1), 8, 1)
    key = jax.random.key(3)
    result = ptq.train(agent, Walk(), steps=96, num_envs=2, key=key, out=tmp_path, progress=False)

    stepper = Stepper(agent, Walk(), num_envs=2, key=key)
    assert stepper.rollout_steps == 16
    assert stepper.advance(0)["done"].shape == (0, 8, 2)
    first = stepper.advance(1)
    early = stepper.agent
    rest = stepper.advance(5)

    assert int(early.steps) == 16
    assert np.any(result.agent.permanent.weights != 0)
    np.testing.assert_array_equal(stepper.agent.permanent.weights, result.agent.permanent.weights)
    played = {name: np.concatenate([first[name], rest[name]]) for name in first}
    logged = np.genfromtxt(tmp_path / "episodes.csv", delimiter=",", names=True)
    assert logged.size > 0
    np.testing.assert_array_equal(played["length"][played["done"]], logged["length"])
    np.testing.assert_allclose(played["return"][played["done"]], logged["return_"], rtol=1e-6)
    assert played["reward"].mean() == pytest.approx(result.summary["lifetime_reward"], rel=1e-5)
    with pytest.raises(ptq.ConfigError, match="rollouts must be"):
        stepper.advance(-1)
