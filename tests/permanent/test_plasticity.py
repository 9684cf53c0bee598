"""CReLU, L2-init and the Huber loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq.rules.targets import huber_loss
from tests.grove import LAYOUT

KEY = jax.random.key(0)
SIZE = LAYOUT.size
OPTIONS = {"crelu": True, "input_norm": "none", "key": KEY}


def test_a_crelu_network_by_hand():
    network = ptq.PermanentMLP(3, 2, 4, 2, layer_norm=False, **OPTIONS)
    x = obs = np.array([1.0, -2.0, 0.5], np.float32)
    for layer in network.layers:
        z = x @ layer.weight
        x = np.r_[np.maximum(z, 0), np.maximum(-z, 0)]
    np.testing.assert_allclose(network.values(obs), x @ network.head.weight, rtol=1e-5)


@pytest.mark.parametrize("kind", [ptq.PermanentGRU, ptq.PermanentRTU])
def test_a_recurrent_network_takes_crelu(kind):
    network = kind(3, 2, 4, **OPTIONS)
    assert len(network.encoder.head.weight) == len(network.decoder.head.weight) == 8
    assert jax.eval_shape(lambda obs: network.values(obs), jnp.ones(3)).shape == (2,)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ptq.PermanentMLP(SIZE, 2, 4, 2, layer_norm=False, **OPTIONS),
        lambda: ptq.PermanentConv(LAYOUT, 2, (3, 4), 4, 2, layer_norm=False, **OPTIONS),
    ],
)
def test_neither_output_of_a_replaced_crelu_unit_is_read(make):
    @jax.jit
    def values(network, obs):
        chosen = [jnp.arange(len(layer.bias)) == 1 for layer in network.layers]
        sources = [network.redrawn(key) for key in jax.random.split(KEY)]
        return [network.with_units_of(source, chosen).values(obs) for source in sources]

    first, second = values(make(), jax.random.normal(KEY, (SIZE,)))
    assert first.any()
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_l2_init_pulls_toward_the_first_weights():
    first = ptq.PermanentMLP(3, 2, depth=0, input_norm="none", key=KEY)
    optimizer = ptq.Optimizer(optax.sgd(1.0), 0.5, regularizer=ptq.L2Init(0.2)).init(first)
    moved = ptq.replace(first, head=jax.tree.map(lambda leaf: leaf + 1, first.head))
    _, pulled, _ = optimizer.step(moved, lambda network: (jnp.float32(0), (network, {})), 0)
    np.testing.assert_allclose(pulled.head.weight, first.head.weight + 0.9, atol=1e-6)


def test_the_huber_loss_is_linear_beyond_one():
    minibatch = jnp.zeros((2, 1)), jnp.array([0, 1]), jnp.array([0.5, -3.0])
    loss, (_, metrics) = huber_loss(ptq.ZeroPermanent(2), minibatch)
    assert loss == metrics["loss"] == pytest.approx((0.125 + 2.5) / 2)
