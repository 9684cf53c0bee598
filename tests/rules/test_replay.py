import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.rules.replay import Steps

add = eqx.filter_jit(ptq.Replay.add)


def test_it_holds_the_newest_true_transitions_and_samples_them_evenly():
    random, replay = np.random.default_rng(0), ptq.Replay(1, 14, 2)
    obs, truth = random.random((2, 1), np.float32), {}
    for step in range(40):
        reached, fresh = random.random((2, 2, 1), np.float32)
        terminated, truncated = np.eye(4, dtype=bool)[:2, random.integers(4, size=2)]
        rewards = 2.0 * step + jnp.arange(2)  # Each step's name.
        steps = Steps(
            *map(jnp.asarray, (obs, jnp.array([step, step]), rewards, terminated, reached))
        )
        replay = add(replay, steps, jnp.asarray(truncated))
        truth |= {2 * step + env: (obs[env], terminated[env], reached[env]) for env in range(2)}
        obs = np.where((terminated | truncated)[:, None], fresh, reached)
        if step == 37:
            replay, obs = replay.interrupt(), fresh

        held = jax.device_get(replay.get(jnp.flatnonzero(replay.filled)))
        assert {2 * step, 2 * step + 1} <= set(held.reward) and held.action.min() > step - 8
        for row, name in enumerate(held.reward):
            first, ended, second = truth[name]
            assert (held.obs[row], held.terminated[row]) == (first, ended)
            assert ended or held.reached_obs[row] == second

    drawn = collections.Counter(
        replay.rewards[replay.sample((20_000,), jax.random.key(0))].tolist()
    )
    assert set(drawn) == set(held.reward) and max(drawn.values()) < 1.15 * min(drawn.values())


def test_bytes_give_pixels_back_and_another_number_of_environments_is_refused():
    pixels, no = jnp.arange(256.0)[None] / 255, jnp.zeros(1, bool)
    steps = Steps(pixels, jnp.zeros(1, int), jnp.zeros(1), no, pixels)
    replay = ptq.Replay(256, 4, as_bytes=True).add(steps, no)
    assert replay.obs.dtype == jnp.uint8
    np.testing.assert_allclose(replay.get(jnp.zeros(1, int)).reached_obs, pixels, atol=1e-7)
    with pytest.raises(ptq.ConfigError, match="built for num_envs=2, not 1"):
        ptq.Replay(256, 4, 2).add(steps, no)
