"""Gradual change, and environments that are held on one task."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import Drifting, Ramp, RandomWalk, Wave
from tests.toys import Probe, Walk, one_hot_layout, switching

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


class Tap(ptq.envs.AbstractEnvironment):
    """Pays `flow` at each step, in episodes of three."""

    flow: float = 1.0
    layout: ptq.envs.Layout = eqx.field(static=True, default=one_hot_layout(1))
    num_actions: int = eqx.field(static=True, default=2)

    def reset(self, key):
        return jnp.int32(0), jnp.ones(1)

    def step(self, time, action, key):
        return time + 1, ptq.envs.Outcome(jnp.ones(1), self.flow, terminated=time == 2)


@eqx.filter_jit
def play(env, steps):
    """The rewards, the observations and the `info` of two environments, as `[steps, 2]`."""

    def step(states, key):
        states, transition, info = env.step_batch(states, jnp.zeros(2, jnp.int32), key)
        return states, info | {"reward": transition.reward, "obs": transition.next_obs}

    states, _ = env.reset_batch(2, KEY)
    return jax.lax.scan(step, states, jax.random.split(KEY, steps))[1]


@pytest.mark.parametrize(
    ("path", "values"),
    [
        (Ramp({5: -2.0, 1: 2.0}), [2, 2, 1, 0, -1, -2, -2]),
        (Wave(5.0, 1.0, period=6), [5, 4, 2, 1, 2, 4, 5]),
        (ptq.LinearSchedule(0.0, 2.0, 4), [0, 0.5, 1, 1.5, 2, 2, 2]),
    ],
)
def test_a_parameter_follows_its_path_across_episodes(path, values):
    env = Drifting(Tap(), "flow", path)
    played = play(env, 7)
    np.testing.assert_allclose(played["reward"].T, [values, values], atol=1e-5)
    np.testing.assert_array_equal(played["drift"], played["reward"])
    levels = [float(play(task, 7)["reward"][-1, 0]) for task in env.held_tasks()]
    np.testing.assert_allclose(levels, np.linspace(min(values), max(values), 5))


def test_a_random_walk_is_its_keys_and_stays_in_its_range():
    walks = [
        np.asarray(play(Drifting(Tap(), "flow", RandomWalk(1.0, 3.0, 400, key=key)), 8000)["drift"])
        for key in jax.random.split(KEY)
    ]
    walk = walks[0][:, 0]
    assert np.array_equal(walk, walks[0][:, 1]) and not np.array_equal(walk, walks[1][:, 0])
    assert walk[0] == 1 and 1 < walk[1:].min() < 1.1 and 2.9 < walk.max() < 3
    assert np.diff(walk).std() == pytest.approx(2 / 20, rel=0.1)


def test_a_parameter_of_gymnax_drifts_as_if_it_had_been_given():
    # It was given as a whole number, which must not round the path.
    pole = ptq.envs.StickyActions(ptq.envs.make("CartPole-v1", gravity=9), 0.0)
    drifting = Drifting(pole, "gravity", Ramp({0: 30.5}))
    ptq.envs.check(drifting)
    given = ptq.envs.StickyActions(ptq.envs.make("CartPole-v1", gravity=30.5), 0.0)
    np.testing.assert_allclose(play(drifting, 7)["obs"], play(given, 7)["obs"], atol=1e-5)
    assert not np.allclose(play(drifting, 7)["obs"], play(pole, 7)["obs"], atol=1e-3)


def test_a_parameter_must_be_one_number_that_can_change():
    path = Ramp({0: 1.0})
    with pytest.raises(ptq.ConfigError, match=r"no number named flw .* it has flow"):
        Drifting(Tap(), "flw", path)
    with pytest.raises(ptq.ConfigError, match=r"tasks\.0\.flow or tasks\.1\.flow"):
        Drifting(ptq.envs.TaskSequence([Tap(), Tap()], 5), "flow", path)
    whole = Drifting(Probe([[0, 0]] * 2, np.ones((2, 2))), "limit", Ramp({0: 1.6}), whole=True)
    assert whole._at(jnp.float32(1.6)).limit == 2


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: ptq.envs.FrameStack(switching(2, order="random", key=KEY), 2), 2),
        (lambda: ptq.envs.ImageMDP(np.zeros((3, 1, 2, 2, 1), np.uint8), 2), 3),
        (lambda: ptq.envs.ChangingRules(Walk(), [], 3, (2, 3), key=KEY), 3),
        (lambda: ptq.envs.ChangingRules(Walk(), [], None, (2, 3), key=KEY), 8),
        (lambda: ptq.envs.FiniteTasks([[[[1.0]]]] * 2, 0, [[1.0]], [1], 1, time_limit=1), 2),
    ],
)
def test_a_held_task_never_switches(make, count):
    env = make()
    assert len(np.unique(play(env, 20)["task"])) > 1
    tasks = [np.unique(play(task, 20)["task"]).tolist() for task in env.held_tasks()]
    assert tasks == [[number] for number in range(count)]


def test_a_held_regime_has_that_regimes_rules():
    env = ptq.envs.ChangingRules(ptq.envs.maze(), [ptq.envs.ShuffledActions()], key=KEY)
    for regime, task in enumerate(env.held_tasks()):
        state, _ = task.reset(KEY)
        assert np.array_equal(state.rules[0], env.rules(regime)[0])
