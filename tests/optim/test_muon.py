import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq

KEY = jax.random.key(0)
NETWORK = ptq.PermanentMLP(4, 2, width=4, depth=1, input_norm="none", key=KEY)


def test_muon_evens_out_a_hidden_matrix_and_leaves_the_head_to_adam():
    # The hidden gradient mixes its rows, and has singular values from 1 to 10.
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))
    gradient = rotation @ np.diag([1.0, 2, 5, 10])

    def loss(network):
        hidden = (gradient * network.layers[0].weight).sum()
        head = (gradient[:, :2] * network.head.weight).sum()
        return hidden + head, (network, {})

    optimizer = ptq.Optimizer(ptq.muon(), lr=0.5).init(NETWORK)
    _, moved, _ = eqx.filter_jit(optimizer.step)(NETWORK, loss, 0)
    hidden_step = np.asarray(NETWORK.layers[0].weight - moved.layers[0].weight)
    # An orthogonal 4x4 matrix with a root mean square of 0.2 has singular values of 0.4.
    np.testing.assert_allclose(rotation.T @ hidden_step / 0.5, 0.4 * np.eye(4), atol=0.13)

    head_step = np.asarray(NETWORK.head.weight - moved.head.weight)
    np.testing.assert_allclose(head_step / np.abs(head_step).max(), np.sign(gradient[:, :2]), 1e-4)


def test_continual_backprop_refuses_muon():
    regularizer = ptq.ContinualBackprop(key=KEY)
    optimizer = ptq.Optimizer(ptq.muon(), lr=0.1, regularizer=regularizer).init(NETWORK)
    with pytest.raises(ptq.ConfigError, match="as Muon does"):
        optimizer.step(NETWORK, lambda network: (jnp.float32(0), (network, {})), 0)
