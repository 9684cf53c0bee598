"""Stepping and resetting many environments at once."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ptq._core.kernel import one_kernel
from tests.toys import Walk, assert_close

KEY = jax.random.key(0)


class Pooled(Walk):
    """Each new episode starts with a random number, which stands for its world."""

    pool: int = eqx.field(static=True, default=1)

    def pool_size(self, num_envs):
        return self.pool

    def next_episode(self, state, key):
        return (jnp.int32(0), jax.random.randint(key, (), -(10**8), 0)), jnp.zeros(7)


@pytest.mark.parametrize("pool", [3, 16, 100])
def test_a_pool_of_any_size_gives_each_ended_episode_its_own_world(pool):
    ending = np.arange(50) % 3 > 0
    states = jnp.ones(50, int), jnp.where(ending, 11, 0)
    pooled, one_by_one = (
        eqx.filter_jit(Pooled(pool=size).step_batch)(states, jnp.zeros(50, int), KEY)
        for size in (pool, 1)
    )
    assert_close(pooled, one_by_one, 0)
    worlds = np.asarray(pooled[0][1])
    assert len(set(worlds[ending])) == ending.sum() and (worlds[~ending] == 1).all()
    assert_close(Pooled(pool=pool).reset_batch(50, KEY), Pooled().reset_batch(50, KEY), 0)


@pytest.mark.parametrize("size", [3, 40])
def test_a_kernel_batches_as_its_function_does(size):
    def function(table, index, amount):
        return table.at[index].add(amount), {"twice": 2 * amount}

    def batched(function):
        over_rows = jax.vmap(function, (None, 0, None))
        over_seeds = jax.vmap(over_rows, (0, None, None))
        return jax.jit(over_seeds)(jnp.eye(2, 4), jnp.arange(size) % 4, 0.5)

    assert_close(batched(one_kernel(function)), batched(function))


class Costly(Walk):
    def next_episode(self, state, key):
        return (jnp.sort(jax.random.randint(key, (9,), 0, 3))[4], jnp.int32(0)), jnp.zeros(7)


@pytest.mark.parametrize("num_envs", [1, 2])
def test_no_world_is_built_unless_an_episode_ends(num_envs):
    zeros = jnp.zeros(num_envs, int)
    step = jax.jit(lambda *args: Costly().step_batch(*args))
    branches, always = step.lower((zeros, zeros), zeros, KEY).compile().as_text().split("ENTRY")
    assert "jit(sort)" in branches and "jit(sort)" not in always
