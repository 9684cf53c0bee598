import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from benchmarks.planning_table import table_returns
from ptq.rules.replay import ReplayBatch

add = eqx.filter_jit(ptq.Replay.add)
KEY = jax.random.key(0)


def bootstrap(obs, key=None):
    return jnp.stack([obs.sum(axis=-1), obs[:, -1] * 7 % 5])


@eqx.filter_jit
def read(replay):
    places = jnp.arange(len(replay.filled))
    plans = [p(replay, bootstrap, 0.5, KEY) for p in (ptq.Planner(), ptq.Planner(2, floor=True))]
    return replay.filled, replay.get(places), plans, replay.look_ahead(places, 3, 0.5)


@pytest.mark.parametrize("frames", [1, 3])
def test_it_holds_plans_and_samples_the_newest_true_steps(frames):
    """Two environments go several times round the ring. A step's action is its name."""
    random, replay = np.random.default_rng(0), ptq.Replay(frames, 14, 2, frames=frames)

    def following(stack):
        return np.hstack([stack[:, 1:], random.integers(1, 9, (2, 1))]).astype(np.float32)

    obs, truth = following(np.zeros((2, frames))), []
    for step in range(60):
        reached, fresh = following(obs), following(0 * obs)
        terminated, truncated = np.eye(10, dtype=bool)[:2, random.integers(10, size=2)]
        rewards, names = random.integers(-4, 4, 2).astype(np.float32), 2 * step + np.arange(2)
        steps = ReplayBatch(*map(jnp.asarray, (obs, names, rewards, terminated, reached)))
        replay = add(replay, steps, jnp.asarray(truncated))
        if interrupted := step % 17 == 16:
            replay = replay.interrupt().interrupt()
        ended = terminated | truncated | interrupted
        truth += zip(obs, rewards, terminated, reached, ended, strict=True)
        obs = np.where(ended[:, None], fresh, reached)

        filled, held, (plan, short_plan), ahead = jax.device_get(read(replay))
        assert {*names} <= {*held.action[filled]} and held.action[filled].min() > 2 * step - 16
        for place in np.flatnonzero(filled):
            first, r, dead, second, last = map(np.array, zip(*truth[held.action[place] :: 2]))  # noqa: B905
            assert (held.obs[place] == first[0]).all() and held.terminated[place] == dead[0]
            assert dead[0] or (held.reached_obs[place] == second[0]).all()
            stream = r, 0.5 * ~dead, np.stack([second.sum(axis=1), second[:, -1] * 7 % 5]), last
            np.testing.assert_allclose(plan[:, place], table_returns(*stream)[:, 0], rtol=1e-6)
            floored = np.maximum(table_returns(*stream, 2), table_returns(*stream, 1))
            np.testing.assert_allclose(short_plan[:, place], floored[:, 0], rtol=1e-6)
            n = min(3, len(r), 1 + np.flatnonzero(last).min(initial=3))
            assert ahead[0][place] == r[:n] @ 0.5 ** np.arange(n)
            assert ahead[1][place] == (not dead[n - 1]) * 0.5**n
            assert dead[n - 1] or (ahead[2][place] == second[n - 1]).all()

    drawn = collections.Counter(replay.actions[replay.sample((20_000,), KEY)].tolist())
    assert {*drawn} == {*held.action[filled]} and max(drawn.values()) < 1.15 * min(drawn.values())


@pytest.mark.parametrize("horizon", [1, 6, 13, 1000])
def test_n_step_returns_do_not_depend_on_how_many_are_asked_for(horizon):
    """One place is summed step by step, and many are found by doubling."""
    random, replay = np.random.default_rng(0), ptq.Replay(1, 60, 2)
    obs = jnp.zeros((2, 1))
    for _ in range(70):
        terminated, truncated = jnp.asarray(random.random((2, 2)) < 0.04)
        rewards = jnp.asarray(random.normal(size=2), jnp.float32)
        steps = ReplayBatch(obs, jnp.zeros(2, int), rewards, terminated, obs)
        replay = add(replay, steps, truncated & ~terminated)

    places = jnp.tile(jnp.flatnonzero(replay.filled), 2)
    together = replay.n_step(places, horizon, 0.9)
    one_by_one = jax.vmap(lambda place: replay.n_step(place, horizon, 0.9))(places)
    for found, expected in zip(together, one_by_one, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_networks_run_only_on_the_chunks_in_use():
    replay, obs = ptq.Replay(1, 3000, 300), jnp.arange(1.0, 301)[:, None]
    no = jnp.zeros(300, bool)
    replay = add(replay, ReplayBatch(0 * obs, jnp.zeros(300, int), jnp.zeros(300), no, obs), no)
    values = replay.map_reached(lambda obs, key: 1 + obs.T, KEY)[0]
    np.testing.assert_array_equal(values[replay.filled], 1 + obs[:, 0])
    assert (values != 0).sum() == 512


def test_bytes_give_pixels_back_and_another_number_of_environments_is_refused():
    pixels, no = jnp.arange(256.0)[None] / 255, jnp.zeros(1, bool)
    steps = ReplayBatch(pixels, jnp.zeros(1, int), jnp.full(1, 7.0), no, pixels)
    replay = ptq.Replay(256, 4, as_bytes=True, clip_rewards=True).add(steps, no)
    held = replay.get(jnp.zeros(1, int))
    assert replay.obs.dtype == jnp.uint8 and held.reward == 1
    np.testing.assert_allclose(held.reached_obs, pixels, atol=1e-7)
    with pytest.raises(ptq.ConfigError, match="built for num_envs=2, not 1"):
        ptq.Replay(256, 4, 2).add(steps, no)
