import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq._core.trees import replace
from ptq.optim.regularizers import GradientPass
from ptq.permanent.network import Activity
from ptq.rules.targets import regression_loss
from ptq.run import loop
from tests.toys import SGD, assert_close, make_agent, switching

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
ADAM = optax.adam(1.0)
BATCH = jnp.array([[[1.0, 0.0], [0.0, 2.0]]]), jnp.zeros((1, 2), int), jnp.array([[1.0, 3.0]])


@eqx.filter_jit
def fit(optimizer, model, ended=False):
    return optimizer.fit(model, regression_loss, BATCH, 0, ended)[:2]


def small():
    return ptq.PermanentMLP(2, 1, 4, 1, input_norm="none", key=jax.random.key(5))


def test_ewc_by_hand():
    model = ptq.LinearPermanent(ptq.ColumnFeatures([0, 1]))
    optimizer = ptq.Optimizer(SGD, 0.1, regularizer=ptq.EWC(2.0, tau=0.5)).init(model)
    optimizer, model = fit(optimizer, model)
    np.testing.assert_allclose(model.weights, [[0.05, 0.3]], 1e-6)
    # The examples' gradients are now (−0.95, 0) and (0, −4.8), squared before they are averaged.
    importance = 0.5 * np.array([0.95**2, 4.8**2]) / 2
    np.testing.assert_allclose(optimizer.regularizer.importance[0], [importance], 1e-5)
    pull = 2.0 * importance * (np.array([0.05, 0.3]) - [0.025, 0.15])
    expected = [0.05, 0.3] + 0.1 * (np.array([0.95, 4.8]) / 2 - pull)
    np.testing.assert_allclose(fit(optimizer, model)[1].weights, [expected], 1e-5)


def test_continual_backprop_replaces_the_least_useful_mature_unit_when_one_is_due():
    model = replace(small(), activity=Activity((jnp.array([0.0, 1, 50, 9]),)))
    model = eqx.tree_at(lambda m: m.head.weight, model, jnp.array([[1], [1], [1e-3], [1.0]]))
    rule = ptq.ContinualBackprop(0.2, maturity=10, key=KEY)
    optimizer = ptq.Optimizer(ADAM, 0.0, regularizer=rule).init(model)
    optimizer = eqx.tree_at(
        lambda o: o.regularizer.ages[0], optimizer, jnp.array([0, 999, 999, 999])
    )
    optimizer, after = fit(optimizer, model)  # 0.6 of a unit is due.
    assert_close(after.layers, model.layers)
    optimizer, after = fit(optimizer, after)
    changed = (after.layers[0].weight != model.layers[0].weight).any(axis=0)
    assert changed.tolist() == (after.head.weight[:, 0] == 0).tolist() == [0, 0, 1, 0]
    assert optimizer.regularizer.ages[0].tolist() == [2, 1001, 0, 1001]
    assert optimizer.regularizer.due == pytest.approx(0.2)
    moments = optimizer.state[0].nu.layers[0].bias
    assert (moments == 0).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("layers", ["head", "all"])
def test_a_reset_draws_new_weights_and_clears_the_optimiser_only_at_a_boundary(layers):
    model = small()
    optimizer = ptq.Optimizer(ADAM, 0.0, regularizer=ptq.Reset(layers, key=KEY)).init(model)
    optimizer, same = fit(optimizer, model, jnp.array(False))
    assert (same.head.weight == model.head.weight).all() and optimizer.state[0].count == 1
    optimizer, new = fit(optimizer, same, jnp.array(True))
    assert (new.head.weight != model.head.weight).all() and optimizer.state[0].count == 0
    assert (new.layers[0].weight != model.layers[0].weight).all() == (layers == "all")
    assert (fit(optimizer, new, jnp.array(True))[1].head.weight != new.head.weight).all()


@pytest.mark.parametrize("kind", ["pqn", "custom", "dqn"])
def test_agents_tell_their_regularizer_of_a_boundary(kind):
    env = switching(12, announced=True)
    state = loop.initial_state(make_agent(f"{kind}+reset", env, lr=0), env, 2, KEY)
    heads, rollout = [state.agent.permanent.head.weight], eqx.filter_jit(loop.rollout)
    for _ in range(4):  # Rollouts of 8 steps.
        state = rollout(state, env)[0]
        heads.append(state.agent.permanent.head.weight)
    assert np.diff(heads, axis=0).any(axis=(1, 2)).tolist() == [False, True, True, False]


def test_a_regularizer_that_could_not_act_is_refused():
    linear = ptq.LinearPermanent(ptq.ColumnFeatures([0]))
    with pytest.raises(ptq.ConfigError, match="not a LinearPermanent"):
        ptq.PQN(linear, ptq.Optimizer(SGD, regularizer=ptq.Reset(key=KEY)))
    with pytest.raises(ptq.ConfigError, match="give it to the permanent"):
        ptq.NetworkTransient(small(), ptq.Optimizer(SGD, regularizer=ptq.EWC()))


@pytest.mark.parametrize("convolutional", [False, True])
def test_a_replaced_units_mean_output_moves_into_the_next_bias(convolutional):
    layout = ptq.envs.Layout(4, 4, (ptq.envs.OneHot("on", 1),), (ptq.envs.OneHot("extra", 1),))
    if convolutional:
        model = ptq.PermanentConv(layout, 1, (2,), 3, layer_norm=False, key=KEY)
    else:
        model = ptq.PermanentMLP(17, 1, (2, 3), input_norm="none", layer_norm=False, key=KEY)
    # The first unit always gives 0.01, so its loss should change no value.
    first = model.layers[0]
    constant = first.weight.at[:, 0].set(0), jnp.array([0.01, 1.0])
    model = eqx.tree_at(lambda m: (m.layers[0].weight, m.layers[0].bias), model, constant)
    model = eqx.tree_at(lambda m: m.layers[1].bias, model, jnp.full(3, 5.0))
    model = replace(model, activity=Activity((jnp.array([0.01, 1.0]), jnp.ones(3))))
    rule = ptq.ContinualBackprop(0.0, 10, key=KEY).init(model)
    rule = replace(rule, ages=[age + 10_000 for age in rule.ages], due=jnp.array([1.0, 0.0]))
    done = GradientPass(None, jnp.zeros((1, 1)), jnp.array(False), None)
    rule, after, _ = eqx.filter_jit(rule)(model, (), done)
    assert rule.ages[0].tolist() == [0, 10_001]
    assert (after.layers[1].bias != 5).all()
    np.testing.assert_allclose(after.values(jnp.ones(17)), model.values(jnp.ones(17)), 1e-6)


@pytest.mark.parametrize("adam", [ADAM, optax.adam(1.0, b1=0.5, b2=0.9)])
def test_a_new_unit_steps_as_under_a_new_adam(adam):
    def loss(model, _):
        leaves = jax.tree.leaves((model.layers, model.head.weight))
        return sum(leaf.sum() for leaf in leaves), (model, {})

    model = small()
    rule = ptq.ContinualBackprop(0.0, key=KEY)
    optimizer = ptq.Optimizer(adam, 0.1, regularizer=rule).init(model)
    ages = jnp.array([0, 0, 0, 0])
    optimizer = eqx.tree_at(
        lambda o: (o.state[0].count, o.regularizer.ages[0]), optimizer, (jnp.int32(5000), ages)
    )
    _, after, _ = eqx.filter_jit(optimizer.fit)(model, loss, jnp.zeros((3, 1)), 0)
    # Under a constant gradient, each of a new Adam's steps is the learning rate.
    np.testing.assert_allclose(model.layers[0].weight - after.layers[0].weight, 0.3, 1e-3)
    np.testing.assert_allclose(model.layers[0].bias - after.layers[0].bias, 0.3, 1e-3)
    np.testing.assert_allclose(model.head.weight - after.head.weight, 0.3, 1e-3)
