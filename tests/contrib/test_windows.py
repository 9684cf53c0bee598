import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot

KEY = jax.random.key(0)
LAYOUT = Layout(rows=3, columns=5, cell=(OneHot("thing", 2),), extras=(OneHot("flag", 1),))


def new_network(embedding):
    return ptq.PermanentWindows(
        LAYOUT, 2, windows=3, width=16, depth=1, embedding=embedding, layer_norm=False, key=KEY
    )


@pytest.mark.parametrize("embedding", [None, 4])
def test_values_agree_with_a_loop_over_windows_and_cells(embedding):
    network = new_network(embedding)
    obs = np.random.default_rng(0).normal(size=LAYOUT.size).astype(np.float32)

    grid = obs[:-1].reshape(3, 5, 2)
    summaries = []
    if embedding is not None:
        grid = np.maximum(6 * (grid - 0.5) @ np.asarray(network.embedding.encoder.weight), 0)
        summaries = (grid @ np.asarray(network.embedding.summariser.weight)).ravel()
    centres = network.windows.centres.reshape(2, 3).T
    widths = np.exp(network.windows.log_widths).reshape(2, 3).T
    inputs = []
    for centre, width in zip(np.asarray(centres), widths, strict=True):
        weights = np.zeros((3, 5))
        for cell in np.ndindex(3, 5):
            offset = np.subtract(cell, (1, 2)) - centre
            weights[cell] = np.exp(-0.5 * np.square(offset / width).sum())
        average = np.tensordot(weights / weights.sum(), grid, axes=2)
        inputs += list(np.sign(average) * (np.sqrt(np.abs(average) + 0.01) - 0.1))
    inputs = np.array([*inputs, *summaries, obs[-1]])
    hidden = np.maximum(inputs @ np.asarray(network.layers[0].weight), 0)
    assert hidden.any()

    values = eqx.filter_jit(ptq.PermanentWindows.values)(network, obs)
    np.testing.assert_allclose(values, hidden @ np.asarray(network.head.weight), atol=1e-4)


def test_a_redrawn_network_forgets_where_it_looked_and_its_codes():
    network = new_network(embedding=4)
    moved = jax.tree.map(lambda leaf: leaf + 1, network)
    redrawn = moved.redrawn(jax.random.key(1))
    assert jax.tree.structure(redrawn) == jax.tree.structure(network)
    assert not redrawn.embedding.encoder.bias.any()
    np.testing.assert_array_equal(redrawn.windows.log_widths, network.windows.log_widths)


def test_an_observation_without_a_grid_is_refused():
    with pytest.raises(ptq.ConfigError, match="with a grid"):
        ptq.PermanentWindows(Layout(extras=LAYOUT.extras), 2, key=KEY)
