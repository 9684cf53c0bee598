"""PTQ with linear parts."""

import functools

import jax
import numpy as np
import optax
import pytest

import ptq
from benchmarks.numpy_loop import NumpyLearner
from ptq.catalog import linear
from ptq.recipes import linear_control, linear_prediction
from tests.toys import Walk, make_agent

KEY = jax.random.key(0)


def problem(recipe, episodes_per_task):
    config = recipe.Config(episodes_per_task=episodes_per_task)
    return recipe.problem(config) if recipe is linear_control else recipe.grid(config)[0]


def follow_numpy(task, method, steps):
    """Run the agent, hold it to the NumPy loop on every step, and count the boundaries."""
    env, agent = task.env, task.agent(method, 0.05, 0.01)

    def step(carry, keys):
        agent, view, states = carry
        states, transition, _ = env.step_batch(states, agent.act(view, keys[0]), keys[1])
        agent, ahead, record = agent.learn(view, transition)
        agent, ahead, _ = agent.end_rollout(ahead, jax.tree.map(lambda x: x[None], record), KEY)
        t = jax.tree.map(lambda x: x[0], transition)
        slow, fast, _ = task.learners[method]
        features = [(slow(x), fast(x)) for x in (view.obs[0], t.reached_obs)]
        return (agent, ahead, states), (*features, t, linear.weights(agent))

    states, obs = env.reset_batch(1, KEY)
    history = jax.lax.scan(step, (*agent.start(obs), states), jax.random.split(KEY, (steps, 2)))[1]
    here, there, t, weights = jax.device_get(history)
    shape = env.num_actions, here[0].shape[1], here[1].shape[1]
    learner, expected = NumpyLearner(shape, task.gamma, float(method == "td"), 0.05, 0.01), []
    for i in range(steps):
        following = None if t.terminated[i] else (there[0][i], there[1][i])
        learner.learn((here[0][i], here[1][i]), t.action[i], t.reward[i], following)
        if t.task_ended[i]:
            learner.end_task()
        expected.append(np.hstack([learner.theta, learner.w]))
    actual = np.concatenate([weights["theta"], weights["w"]], axis=2)
    np.testing.assert_allclose(actual, expected, atol=5e-5)
    assert weights["w"].any() and (weights["theta"].any() or method.startswith("td"))
    return t.task_ended.sum()


@pytest.mark.parametrize("method", ["td", "td-reset", "pt-shared", "pt-separate"])
@pytest.mark.parametrize("recipe", [linear_prediction, linear_control])
def test_agents_match_the_numpy_loop_step_for_step(recipe, method):
    assert follow_numpy(problem(recipe, 8), method, 2000) >= 5


def test_a_very_long_task_loses_no_visit():
    assert follow_numpy(problem(linear_prediction, 3000), "pt-separate", 60_000) == 1


def test_periodic_consolidation_of_linear_parts_nears_exact_values_as_the_decay_slows():
    grid = ptq.envs.gridworld()
    tables = grid.transitions[0], grid.rewards[0], np.arange(25)[:, None], grid.start[0]
    env = ptq.envs.FiniteTasks(*tables, 1, terminal=grid.terminal).under()

    def make(decay):
        return ptq.PTQ(
            ptq.LinearPermanent(ptq.OneHotFeatures(25)),
            ptq.LinearTransient(ptq.OneHotFeatures(25)),
            ptq.Consolidation(optax.sgd(0.5), period=16, minibatches=1, decay=decay),
            transient_lr=0.02,
            gamma=0.9,
        )

    decays = {"decay": [0.9, 0.99]}
    runs = ptq.sweep(make, env, decays, seeds=range(8), episodes=15_000, measure=linear.weights)
    theta = runs.episodes["theta"][:, :, 12_000:, 0].mean(axis=(1, 2))
    fast, slow = abs(theta - ptq.theory.exact_values(*env.matrices(), 0.9)).max(axis=1)
    assert slow < 0.01 < fast < 0.05


def test_a_sweep_equals_training_each_run_alone_and_training_resumes(tmp_path):
    task = problem(linear_control, 5)
    make = functools.partial(task.agent, "pt-separate", permanent_lr=0.01)
    runs = ptq.sweep(make, task.env, {"transient_lr": [0.5, 0.1]}, seeds=[3, 4], episodes=30)
    steps = int(runs.episodes["length"][1, 1].sum())
    for until in (steps // 2, steps):
        ptq.train(make(0.1), task.env, steps=until, seed=4, out=tmp_path, resume=True)
    alone = np.genfromtxt(tmp_path / "episodes.csv", delimiter=",", names=True, excludelist=[])
    for name in ("length", "task"):
        np.testing.assert_array_equal(runs.episodes[name][1, 1], alone[name])
    assert (runs.episodes["length"][0, 1] != runs.episodes["length"][1, 1]).any()


def test_misuse_is_named(tmp_path):
    task = problem(linear_control, 5)
    make = functools.partial(task.agent, "td")
    with pytest.raises(ptq.ConfigError, match="num_envs"):
        ptq.train(make(0.1), task.env, steps=10, num_envs=2, out=tmp_path)
    with pytest.raises(ptq.ConfigError, match="transient_lr"):
        ptq.sweep(make, task.env, {"transient_lr": [0.1, -1]}, seeds=[0], episodes=1)
    with pytest.raises(ptq.RunError, match="max_steps"):
        ptq.sweep(make, task.env, {"transient_lr": [0.1]}, seeds=[0], episodes=999, max_steps=99)
    other = make_agent("slots", Walk())
    with pytest.raises(ptq.ConfigError, match="PermanentMLP"):
        ptq.PTQ(other.permanent, other.transient, ptq.BoundaryConsolidation(0.1), 0.1)
