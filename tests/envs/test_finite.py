import jax
import numpy as np
import pytest

import ptq
from ptq.envs import FiniteTasks, chain, gridworld

KEY = jax.random.key(0)


def test_gridworld_by_hand():
    env = gridworld()
    up_from_the_top = {s: float(p) for s, p in enumerate(env.transitions[0, 1, 0]) if p}
    assert up_from_the_top == pytest.approx({1: 0.9, 0: 0.05, 2: 0.05})
    transitions, rewards = env.matrices()
    np.testing.assert_allclose(transitions[2, 12, [7, 11, 13, 17]], 0.25)
    assert transitions[0, 24, 24] == 1 and not rewards[:, [0, 4, 20, 24]].any()
    beside_corners = 4 * rewards[:, [1, 3, 21, 23]]
    np.testing.assert_allclose(
        beside_corners, [[0, 1, 0, 1], [1, 0, 1, 0], [0, 0, 1, 1], [1, 1, 0, 0]]
    )


@pytest.mark.parametrize("look", ["rainbow", "gradient"])
def test_chain_by_hand(look):
    env = chain(look=look)
    transitions, rewards = env.matrices(policy=[1, 0])
    np.testing.assert_allclose(transitions[0, 3, [2, 4]], [0.9, 0.1], rtol=1e-6)
    np.testing.assert_allclose(rewards[:, [1, 5]], [[0.9, 0.01], [0.09, 0.1]], rtol=1e-6)
    np.testing.assert_array_equal(*env.observations)
    first, second = chain(look=look, moving_light=True).observations
    colour_changes, light_changes = np.split(first != second, [3], 1)
    assert light_changes.any() and not colour_changes.any()


@pytest.mark.parametrize("env", [gridworld(3), gridworld(3).under(), chain(3)])
def test_samples_follow_the_matrices_and_tasks_cycle(env):
    def step(states, keys):
        actions = jax.random.randint(keys[0], (1,), 0, env.num_actions)
        after, transition, info = env.step_batch(states, actions, keys[1])
        return after, (states.place, transition, info["task"])

    keys = jax.random.split(KEY, (100_000, 2))
    history = jax.lax.scan(step, env.reset_batch(1, KEY)[0], keys)[1]
    places, steps, tasks = jax.tree.map(lambda x: np.asarray(x)[:, 0], history)
    done, episodes = steps.terminated, np.arange(steps.terminated.sum())
    np.testing.assert_array_equal(tasks[done], episodes // 3 % len(env.start))
    np.testing.assert_array_equal(np.flatnonzero(steps.task_ended), np.flatnonzero(done)[2::3])
    np.testing.assert_array_equal(steps.next_obs[:-1], env.observations[tasks[1:], places[1:]])

    transitions, rewards = env.matrices()
    visits = ptq.theory.visit_distribution(transitions, env.start, env.terminal)
    seen = np.bincount(places, minlength=len(env.terminal)) / len(places)
    np.testing.assert_allclose(seen, visits[0], atol=0.006)
    for task, expected in enumerate((visits * rewards).sum(axis=1)):
        assert steps.reward[tasks == task].mean() == pytest.approx(expected, rel=0.12)


def test_bad_tables_are_named():
    good = {"transitions": np.full((2, 1, 2), 0.5), "rewards": 0, "observations": np.eye(2)}
    good |= {"start": [1, 0], "episodes_per_task": 1}
    assert FiniteTasks(**good).obs_size == 2
    for bad in ({"transitions": np.ones((2, 1, 2))}, {"start": [1, 0, 0]}, {"rewards": np.nan}):
        with pytest.raises(ptq.ConfigError, match=next(iter(bad))):
            FiniteTasks(**good | bad)
