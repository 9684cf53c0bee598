import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot

KEY = jax.random.key(0)
LAYOUT = Layout(rows=3, columns=5, cell=(OneHot("thing", 2),), extras=(OneHot("flag", 1),))


def new_network(key=KEY):
    return ptq.PermanentAttention(LAYOUT, 2, heads=3, width=4, depth=1, layer_norm=False, key=key)


def test_values_agree_with_a_loop_over_heads_and_cells():
    rng = np.random.default_rng(0)
    network = new_network()
    shifts = rng.normal(size=(LAYOUT.size, 6)).astype(np.float32)
    network = eqx.tree_at(lambda n: n.heads.shifts.weight, network, jax.numpy.asarray(shifts))
    obs = rng.normal(size=LAYOUT.size).astype(np.float32)

    grid = obs[:-1].reshape(3, 5, 2)
    centres = (network.heads.centres + 0.1 * obs @ shifts).reshape(2, 3).T
    widths = np.exp(network.heads.log_widths).reshape(2, 3).T
    inputs = []
    for centre, width in zip(np.asarray(centres), widths, strict=True):
        weights = np.zeros((3, 5))
        for cell in np.ndindex(3, 5):
            offset = np.subtract(cell, (1, 2)) - centre
            weights[cell] = np.exp(-0.5 * np.square(offset / width).sum())
        average = np.tensordot(weights / weights.sum(), grid, axes=2)
        inputs += list(np.sign(average) * (np.sqrt(np.abs(average) + 0.01) - 0.1))
    hidden = np.maximum(np.append(inputs, obs[-1]) @ np.asarray(network.layers[0].weight), 0)
    assert hidden.any()

    values = eqx.filter_jit(ptq.PermanentAttention.values)(network, obs)
    np.testing.assert_allclose(values, hidden @ np.asarray(network.head.weight), atol=1e-5)


def test_a_redrawn_network_forgets_where_it_looked():
    network = new_network()
    moved = ptq.replace(network, heads=jax.tree.map(lambda leaf: leaf + 1, network.heads))
    redrawn = moved.redrawn(jax.random.key(1))
    assert not redrawn.heads.shifts.weight.any()
    np.testing.assert_array_equal(redrawn.heads.log_widths, network.heads.log_widths)


def test_an_observation_without_a_grid_is_refused():
    with pytest.raises(ptq.ConfigError, match="with a grid"):
        ptq.PermanentAttention(Layout(extras=LAYOUT.extras), 2, key=KEY)
