import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq._core.trees import replace
from ptq.envs import Layout, OneHot, Scalar
from ptq.permanent.network import Activity

KEY = jax.random.key(0)
LAYOUT = Layout(7, 8, (OneHot("a", 2),), (Scalar("x", 2), Scalar("y", 2), Scalar("z", 2)))
OBS = np.random.default_rng(0).random(LAYOUT.size, np.float32)


@pytest.mark.parametrize("stride", [1, 2])
def test_it_equals_xlas_own_convolution(stride):
    network = ptq.PermanentConv(LAYOUT, 2, (4, 3), 5, stride=stride, layer_norm=False, key=KEY)
    x = OBS[:-3].reshape(1, 7, 8, 2)
    for layer in network.layers[:2]:
        kernel = layer.weight.reshape(3, 3, x.shape[-1], -1)
        axes = "NHWC", "HWIO", "NHWC"
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=axes)
        x = np.maximum(x, 0)
    hidden = np.maximum(np.append(x, OBS[-3:]) @ network.layers[2].weight, 0)
    np.testing.assert_allclose(network.values(OBS), hidden @ network.head.weight, atol=1e-5)


def test_a_window_that_its_stride_divides_sees_the_same_places():
    network = ptq.PermanentConv(LAYOUT, 2, (1,), kernel=4, stride=2, layer_norm=False, key=KEY)
    sums = jax.tree.map(jnp.ones_like, network).hidden_outputs(jnp.asarray(OBS))[0][..., 0] - 1
    grid = OBS[:-3].reshape(7, 8, 2)
    expected = [[grid[i : i + 4, j : j + 4].sum() for j in (0, 2, 4)] for i in (0, 2)]
    np.testing.assert_allclose(sums, expected, rtol=1e-5)


def test_a_replaced_channel_is_read_by_nothing_and_the_rest_still_are():
    network = ptq.PermanentConv(LAYOUT, 2, (4, 3), 5, layer_norm=False, key=KEY)
    chosen = [jnp.arange(size) == 1 for size in (4, 3, 5)]
    one, other = (network.with_units_of(network.redrawn(k), chosen) for k in jax.random.split(KEY))
    assert (one.layers[0].weight != other.layers[0].weight).any(axis=0).tolist() == [0, 1, 0, 0]
    np.testing.assert_allclose(one.values(OBS), other.values(OBS), atol=1e-6)
    for sizes, mask in zip(one.outgoing_sizes(), chosen, strict=True):
        assert (sizes == 0).tolist() == mask.tolist()
    assert one.layers[2].weight[-3:].all()  # The values after the grid are no channel's.


def test_dormant_units_are_those_far_below_their_layers_mean():
    network = ptq.PermanentMLP(2, 2, 4, 2, input_norm="none", layer_norm=False, key=KEY)
    means = jnp.array([0, 0.02, 0.03, 3.95]), jnp.array([1e-4, 1e-4, 1e-4, 0])
    assert replace(network, activity=Activity(means)).report() == {"dormant": 3 / 8}
    obs = OBS[:20].reshape(10, 2)
    expected = 0.01 * jax.vmap(network.features)(obs).mean(axis=0)
    np.testing.assert_allclose(network.training_values(obs)[0].activity.means[1], expected, 1e-5)


def test_a_grid_that_is_too_small_is_refused():
    with pytest.raises(ptq.ConfigError, match="7x8 grid is too small for convolutions 3x3"):
        ptq.PermanentConv(LAYOUT, 2, (1, 1, 1, 1), key=KEY)
