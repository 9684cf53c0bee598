import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq._core.trees import split_trainable

KEY = jax.random.key(0)


def test_the_papers_network_has_its_number_of_parameters():
    def parameters():
        return split_trainable(ptq.PermanentMLP(1345, 17, width=1024, depth=4, key=KEY))[0]

    assert sum(x.size for x in jax.tree.leaves(eqx.filter_eval_shape(parameters))) == 4_555_411


def test_values_and_initial_weights():
    network = ptq.PermanentMLP(400, 3, 64, 2, input_norm="none", key=KEY)
    obs = x = np.random.default_rng(0).normal(size=400).astype(np.float32)
    for layer in network.layers:
        x = x @ np.asarray(layer.weight)  # Biases start at zero.
        x = np.maximum((x - x.mean()) / np.sqrt(x.var() + 1e-6), 0)
    np.testing.assert_allclose(network.values(obs), x @ network.head.weight, atol=1e-5)
    assert network.layers[0].weight.std() == pytest.approx(400**-0.5, rel=0.02)
    assert abs(network.layers[0].weight).max() < 2.3 * 400**-0.5


@pytest.mark.parametrize("form", ["ioffe", "purejaxql"])
def test_batch_renorm_through_and_after_its_warm_up(form):
    norm = ptq.BatchRenorm(3, momentum=0.9, warmup=2, form=form)
    mean, variance = np.zeros(3), np.ones(3)
    rng = np.random.default_rng(0)
    for call in range(4):
        # The first feature is within the clips, the second clips r, and the third clips d.
        x = (rng.normal(size=(8, 3)) * [1, 0.01, 1] + [0, 0, 30]).astype(np.float32)
        batch_sigma, sigma = np.sqrt(x.var(0) + 1e-3), np.sqrt(variance + 1e-3)
        np.testing.assert_allclose(norm(x[0]), (x[0] - mean) / sigma, rtol=1e-4, atol=1e-5)
        expected = (x - x.mean(0)) / batch_sigma
        if call >= 2:
            r = np.clip(batch_sigma / sigma, 1 / 3, 3)
            d = np.clip((x.mean(0) - mean) / sigma, -5, 5)
            expected = expected * r + d
            if form == "purejaxql":  # Plain batch normalisation, by corrected moments.
                expected = (x - (x.mean(0) - d * x.std(0) / r)) / np.sqrt(x.var(0) / r**2 + 1e-3)
        norm, actual = norm.train(x)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        mean, variance = 0.9 * mean + 0.1 * x.mean(0), 0.9 * variance + 0.1 * x.var(0)


def test_batch_renorm_corrections_carry_no_gradient():
    norm, x = ptq.BatchRenorm(2, warmup=0, form="ioffe"), jax.random.normal(KEY, (8, 2))
    np.testing.assert_allclose(jax.grad(lambda x: norm.train(x)[1].sum())(x), 0, atol=1e-5)


def test_running_norm_standardises_a_stream_of_single_inputs_the_same_in_both_modes():
    xs = 3 + 2 * jax.random.normal(KEY, (5000, 1, 1))
    norm, outputs = jax.lax.scan(lambda n, x: n.train(x), ptq.RunningNorm(1, momentum=0.99), xs)
    assert (outputs[1000:].mean(), outputs[1000:].std()) == pytest.approx((0, 1), abs=0.05)
    np.testing.assert_allclose(norm.train(xs[0])[1][0], norm(xs[0, 0]))


def test_a_wrong_shape_names_the_argument_and_both_shapes():
    with pytest.raises(ValueError, match=r"`obs` has shape \(3,\), expected \(4,\)"):
        ptq.PermanentMLP(4, 2, 8, 1, key=KEY).values(np.zeros(3))
