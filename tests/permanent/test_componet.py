import equinox as eqx
import jax
import numpy as np

import ptq
from tests.toys import RADAM, switching

KEY = jax.random.key(0)


def componet(obs_size, num_actions):
    trunk = ptq.PermanentMLP(obs_size, num_actions, 8, 1, input_norm="none", key=KEY)
    return ptq.CompoNet(trunk, 4, key=jax.random.key(1))


def test_values_before_and_after_a_boundary():
    network = componet(2, 3)
    obs = np.float32([0.5, -1])
    np.testing.assert_allclose(network.values(obs), network.network.values(obs))

    features = network.network.features(obs)
    heads = np.stack([network.network.head(features), network.new_head(features)])
    positions = [[0, 1, 0], [np.sin(1), np.cos(1), np.sin(10_000 ** (-2 / 3))]]
    weights = np.exp((heads + positions) @ network.key_weight @ network.query(features) / 2)
    expected = network.refinement(features) + weights @ heads / weights.sum()
    composing = ptq.replace(network, composing=np.True_)
    np.testing.assert_allclose(composing.values(obs), expected, rtol=1e-5)

    gradients = eqx.filter_grad(lambda network: network.values(obs).sum())(composing)
    assert not gradients.network.head.weight.any() and gradients.network.layers[0].weight.any()


def test_it_composes_from_the_first_announced_switch():
    optimizer = ptq.Optimizer(RADAM, 0.01, regularizer=ptq.ComposeAtBoundary())
    agent = ptq.PQN(componet(7, 2), optimizer, period=8, minibatches=2)
    stepper = ptq.Stepper(agent, switching(16, announced=True), key=KEY)
    composing = []
    for _ in range(3):
        stepper.advance(1)
        composing.append(bool(stepper.agent.permanent.composing))
    assert composing == [False, True, True]
