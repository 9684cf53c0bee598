"""Task sequences, wrappers and the image MDP."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import AbstractEnvironment, Layout, OneHot, Outcome, Scalar, TaskSequence
from tests.toys import Walk

KEY = jax.random.key(0)


class Echo(AbstractEnvironment):
    """It shows ones, and pays its action. `age` counts the episode's steps."""

    layout: Layout = eqx.field(static=True, default=Layout(1, 1, (OneHot("a", 1),)))
    num_actions: int = eqx.field(static=True, default=4)

    def reset(self, key):
        return jnp.int32(0), jnp.ones(self.obs_size)

    def step(self, state, action, key):
        return state + 1, Outcome(jnp.ones(self.obs_size), action, info={"age": state + 1})


@eqx.filter_jit
def play(env, steps, policy=lambda obs, step, key: 3, num_envs=2):
    def step(carry, x):
        states, obs = carry
        keys = jax.random.split(x[1], num_envs + 1)
        actions = jax.vmap(lambda obs, key: jnp.int32(policy(obs, x[0], key)))(obs, keys[1:])
        states, t, info = env.step_batch(states, actions, keys[0])
        return (states, t.next_obs), vars(t) | info

    xs = jnp.arange(steps), jax.random.split(KEY, steps)
    return jax.lax.scan(step, env.reset_batch(num_envs, KEY), xs)[1]


def test_unlike_tasks_are_padded_and_a_change_truncates_the_episode():
    wide = Echo(Layout(1, 2, (OneHot("a", 1), OneHot("b", 1)), (Scalar("x", 2),)), 2)
    env = TaskSequence([Echo(), wide], 2, order=[0, 1, 1], announced=True)
    seen = jax.tree.map(lambda x: x[:, 1].tolist(), play(env, 7))
    assert (env.layout, env.num_actions) == (wide.layout, 4)
    assert seen["task"] == [0, 0, 1, 1, 1, 1, 0] and seen["age"] == [1, 2, 1, 2, 3, 4, 1]
    assert seen["truncated"] == seen["task_ended"] == [0, 1, 0, 0, 0, 1, 0]
    assert seen["reward"] == [3, 3, 0, 0, 0, 0, 3]
    assert (seen["reached_obs"][1], seen["next_obs"][1]) == ([1, 0, 0, 0, 0], [1] * 5)


def test_without_restart_the_episode_goes_on_and_a_random_order_is_shared():
    seen = play(TaskSequence([Echo()] * 3, 1, order="random", restart=False, key=KEY), 600)
    tasks = np.asarray(seen["task"])
    assert (tasks[:, 0] == tasks[:, 1]).all() and np.bincount(tasks[:, 0]).min() > 170
    assert (np.diff(tasks[:, 0]) == 0).any() and seen["age"][-1, 0] == 600
    assert not seen["truncated"].any() and not seen["task_ended"].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": [0, 2]}, "from 0 to 1, got 2"),
        ({"order": "random"}, "with a key"),
        ({"restart": False}, "same structure"),
    ],
)
def test_a_bad_sequence_is_refused(options, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        TaskSequence([Echo(), ptq.envs.TimeLimit(Echo(), 3)], 5, **options)


def test_a_sticky_action_repeats_the_one_taken_until_the_episode_ends():
    env = ptq.envs.TimeLimit(ptq.envs.StickyActions(Echo(), 0.25), 3)
    taken = np.asarray(play(env, 3, lambda obs, step, key: step + 1, 4000)["reward"], int)
    np.testing.assert_allclose(np.bincount(taken[1]) / 4000, [1 / 16, 3 / 16, 3 / 4], atol=0.02)
    always = play(ptq.envs.TimeLimit(ptq.envs.StickyActions(Echo(), 1.0), 3), 6)
    assert not always["reward"].any() and always["truncated"][:, 0].tolist() == [0, 0, 1] * 2


def test_the_image_mdp_pays_its_analytic_rewards_in_every_task():
    # An image's first pixel is its state, and its second its place in the pool.
    images = np.stack(np.indices((5, 7), np.uint8), axis=-1).reshape(5, 7, 1, 2, 1)
    env = ptq.envs.ImageMDP(images, steps_per_task=500)

    def exploring(epsilon):
        def policy(obs, step, key):
            right = (jnp.round(255 * obs[0]).astype(int) + step // 500 % 3) % 5
            return ptq.EpsilonGreedy(epsilon)(jax.nn.one_hot(right, 5), 0, key)

        return jax.device_get(play(env, 2000, policy, 100))

    best, random = exploring(0.2), exploring(1.0)
    np.testing.assert_allclose(best["reward"].reshape(4, -1).mean(axis=1), 0.792, atol=0.006)
    np.testing.assert_allclose(random["reward"].reshape(4, -1).mean(axis=1), -0.04, atol=0.007)
    states, shown = np.round(255 * random["next_obs"]).astype(int).transpose(2, 0, 1)
    moves, right = np.diff(states, axis=0) % 5, random["reward"][1:] > 0
    np.testing.assert_allclose([moves[right].mean(), moves[~right].mean()], [0.8, 0.2], atol=0.01)
    assert random["reward"][1:][right].std() == pytest.approx(0.01, rel=0.02)
    assert np.ptp(np.bincount(shown.ravel())) < 1000 and shown.max() == 6
    assert not (random["terminated"] | random["truncated"] | random["task_ended"]).any()


class Scored(Walk):
    goals: tuple = ("won",)
    most: float | None = 1.0

    @property
    def achievements(self):
        return self.goals

    @property
    def max_return(self):
        return self.most

    def score(self, means):
        return {"wins": 100 * means["won"], "share": means["return"] / (self.most or 1)}

    def pool_size(self, num_envs):
        return len(self.goals)


def test_a_sequence_has_the_figures_that_its_tasks_share():
    def figures(*tasks):
        env = ptq.envs.TaskSequence(tasks, 10)
        score = env.score({"return": 0.5, "won": 0.25})
        return env.achievements, env.max_return, score, env.pool_size(64)

    assert figures(Scored(), Scored()) == (("won",), 1, {"wins": 25, "share": 0.5}, 1)
    richer = Scored(goals=("fed", "won"), most=2.0)
    assert figures(Scored(), richer) == (("won",), 2, {"wins": 25}, 2)
    assert figures(Scored(), Walk()) == ((), None, {}, 1)
