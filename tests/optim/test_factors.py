"""Gradients that are kept as two factors give the steps that whole ones do."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq._core.branches import on_cpu
from ptq.optim import factors, rewrites
from tests.toys import assert_close

KEY = jax.random.key(0)
INPUTS = jax.random.normal(KEY, (2, 8, 200))


def loss(network, obs):
    network, values = network.training_values(obs)
    return jnp.square(values - 1).mean(), (network, {"mean": values.mean()})


def factored_leaves(function, parameters):
    gradients, _ = jax.eval_shape(lambda: factors.factored_grad(function, parameters))
    return list(map(factors.is_factors, jax.tree.leaves(gradients, is_leaf=factors.is_factors)))


@pytest.mark.parametrize(
    ("transformation", "max_grad_norm", "examples"),
    [
        (optax.sgd(1.0, momentum=0.5), 0.1, 8),
        (optax.sgd(1.0, momentum=0.5), 1e6, 8),
        (optax.radam(1.0), 0.1, 16),
    ],
)
def test_a_pass_equals_its_single_steps(transformation, max_grad_norm, examples):
    inputs = jax.random.normal(KEY, (2, examples, 200))
    network = ptq.PermanentMLP(200, 3, 200, 2, key=KEY)  # A square layer could be transposed.
    optimizer = ptq.Optimizer(transformation, 0.01, max_grad_norm).init(network)
    program = str(jax.make_jaxpr(lambda: optimizer.fit(network, loss, inputs, 0))())
    takes_norm_from_factors = f"f32[{examples},{examples}]" in program
    assert takes_norm_from_factors == ("_times_transposed" in program) == on_cpu()
    fitted = eqx.filter_jit(optimizer.fit)(network, loss, inputs, 0)

    @eqx.filter_jit
    def step(optimizer, network, obs):
        return optimizer.step(network, lambda network: loss(network, obs), 0)

    for obs in inputs:
        optimizer, network, _ = step(optimizer, network, obs)
    assert_close(fitted[:2], (optimizer, network), 1e-4)


def test_only_a_large_single_product_over_few_examples_is_factored():
    layer = eqx.nn.Linear(200, 300, use_bias=False, key=KEY)  # Its weights are [out, in].

    def once(layer, obs=INPUTS[0]):
        return jnp.sin(jax.vmap(layer)(obs)).sum(), {"name": "text"}

    assert factored_leaves(lambda layer: (once(layer)[0], None), layer) == [True]
    gradients, aux = factors.factored_grad(once, layer)
    whole = eqx.filter_grad(lambda layer: once(layer)[0])(layer).weight
    np.testing.assert_allclose(gradients.weight.matrix(), whole, atol=1e-4)
    np.testing.assert_allclose(gradients.weight.squared_norm(), jnp.vdot(whole, whole), rtol=1e-4)
    assert aux == {"name": "text"}

    many = jnp.ones((17, 200))
    assert factored_leaves(lambda layer: (once(layer, many)[0], None), layer) == [False]
    penalised = factored_leaves(lambda x: (once(x)[0] + jnp.square(x.weight).sum(), None), layer)
    assert penalised == [False]


def test_a_pass_can_be_swept_and_differentiated():
    network = ptq.PermanentMLP(200, 3, 200, 2, input_norm="none", key=KEY)

    def loss_after(lr):
        optimizer = ptq.Optimizer(optax.sgd(1.0), lr, 1.0).init(network)
        _, fitted, _ = optimizer.fit(network, loss, INPUTS[:1], 0)
        return loss(fitted, INPUTS[0])[0]

    rates = jnp.array([0.009, 0.01, 0.011])
    losses, slopes = jax.jit(jax.vmap(lambda lr: jax.jvp(loss_after, (lr,), (1.0,))))(rates)
    assert float(slopes[1]) == pytest.approx(float(losses[2] - losses[0]) / 0.002, rel=0.02)


LARGE = jax.random.normal(KEY, (300, 200))


def times_transposed(rows, matrix):
    return jax.lax.dot_general(rows, matrix, (((1,), (1,)), ((), ())))


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda: LARGE / 3, "_times_reciprocal"),
        (lambda: times_transposed(INPUTS[0], LARGE), "_times_transposed"),
        (lambda: 3 / LARGE, None),
        (lambda: LARGE[:10] / 3, None),
        (lambda: LARGE.astype(jnp.bfloat16) / 3, None),
        (lambda: jax.lax.div(jnp.arange(60_000).reshape(300, 200), 7), None),
        (lambda: times_transposed(LARGE[:17], LARGE), None),
        (lambda: INPUTS[0] @ LARGE[:200], None),
    ],
)
def test_a_rewritten_program_computes_the_same(function, form):
    program = str(jax.make_jaxpr(lambda: rewrites.call_rewritten(function))())
    assert (form in program) if form else ("_times" not in program)
    result = rewrites.call_rewritten(function)
    expected = function()
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(np.float32(result), np.float32(expected), rtol=1e-5, atol=1e-4)
