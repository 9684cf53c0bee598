"""What holds for every transient learner, and what is particular to the IHT and the memory."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from tests.toys import TRANSIENTS, Walk, assert_close, make_transient

OBS = jax.nn.one_hot(jnp.array([0, 3, 0, 5, 3, 6]), 7)


@pytest.mark.parametrize("kind", TRANSIENTS)
def test_batched_forms_equal_a_loop(kind):
    start = make_transient(kind, Walk(), bins=2)
    mask = np.array([True, True, True, False, True, True])
    actions, steps = np.array([0, 1, 0, 1, 0, 1]), np.float32([1, 2, 3, 4, 5, 6])

    def batched(transient):
        addresses = jax.vmap(transient.address)(OBS)
        return transient.put_batch(addresses, mask).update_batch(addresses, actions, steps)

    looped, addresses = start, [start.address(obs) for obs in OBS]
    for index in np.flatnonzero(mask):
        looped = looped.put(addresses[index])
    for update in zip(addresses, actions, steps, strict=True):
        looped = looped.update(*update)
    assert_close(eqx.filter_jit(batched)(start), looped)


@pytest.mark.parametrize("kind", TRANSIENTS)
def test_a_lone_observation_moves_by_the_step_and_decays(kind):
    transient = make_transient(kind, Walk())
    address = transient.address(OBS[0])
    transient = transient.put(address).update(address, 1, 3.0)
    np.testing.assert_allclose(transient.get(address), [0, 3])
    np.testing.assert_allclose(transient.decay(0.5).get(address), [0, 1.5])
    np.testing.assert_allclose(transient.decay(0).update(address, 0, 1.0).get(address), [1, 0])


def test_iht_rows_are_shared_by_whatever_collides():
    a, b = ptq.Address(bins=[0, 1], tag=1), ptq.Address(bins=[0, 2], tag=2)
    table = ptq.IndexHashTable(2, 3, 2).update(a, 1, 4.0)
    assert (table.get(a).tolist(), table.get(b).tolist()) == ([0, 4], [0, 2])


@pytest.mark.parametrize("band", [1, 4])
def test_sets_share_a_bin_with_probability_jaccard_to_the_band(band):
    layout = ptq.envs.Layout(1, 10, (ptq.envs.OneHot("on", 1),))
    memory = ptq.HashedMemory(
        ptq.GridTokens(layout),
        ptq.MinHash(2000 * band, key=jax.random.key(0)),
        ptq.IndexHashTable(2000, 512, 1),
    )
    a, b = memory.address(np.arange(10) < 9), memory.address(np.arange(10) > 0)
    assert np.mean(a.bins == b.bins) == pytest.approx(0.8**band, abs=0.04)
    assert len(set(a.bins.tolist())) > 480  # 2000 uniform draws reach about 502 of 512 bins.


def test_bands_must_be_equal():
    memory = make_transient("slots", Walk())
    with pytest.raises(ptq.ConfigError, match="7 hashes"):
        ptq.HashedMemory(memory.tokenizer, ptq.MinHash(7, key=jax.random.key(0)), memory.tables)


def test_a_network_takes_one_semi_gradient_step_and_decays_its_parameters():
    linear = ptq.PermanentMLP(7, 2, depth=0, input_norm="none", key=jax.random.key(0))
    before = ptq.NetworkTransient(linear, optax.sgd(0.5))
    after = before.update_batch(OBS[:2], np.array([1, 0]), np.float32([4, -2]))
    # Half of each step, averaged over two environments, goes to a weight and to a bias.
    np.testing.assert_allclose(after.get(OBS[0]) - before.get(OBS[0]), [-0.5, 2], atol=1e-6)
    assert_close(before.update(OBS[0], 1, 4.0).get(OBS[0]), before.get(OBS[0]) + np.array([0, 4]))
    assert_close(after.decay(0.5).network.head.weight, after.network.head.weight / 2)
