import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from benchmarks.planning_table import table_returns
from ptq._core.branches import as_on_accelerator

REWARDS, VALUES = np.array([1, 0, 2, 1]), np.array([[2, 5, 1, 3], [4, 2, 3, 2]])
LAST = np.array([False, False, False, True])


@pytest.fixture(params=[contextlib.nullcontext, as_on_accelerator])
def each_device(request):
    """An accelerator plans by an associative scan, where a CPU makes one pass."""
    with request.param():
        yield


@pytest.mark.parametrize(
    ("final_discount", "horizon", "expected"),
    [
        (0, 4, [[2.62, 1.8, 4.7, 1], [3.349, 2.61, 2.9, 1]]),
        (0, 2, [[2.62, 1.8, 4.7, 1], [2.8, 2.61, 2.9, 1]]),
        (0.9, None, [[4.6612, 4.068, 4.52, 2.8], [3.349, 2.61, 2.9, 3.7]]),
    ],
)
def test_twin_returns_by_hand(final_discount, horizon, expected, each_device):
    discounts = np.array([0.9, 0.9, 0.9, final_discount])
    planned = ptq.twin_planned_returns(REWARDS, discounts, VALUES, LAST, horizon)
    np.testing.assert_allclose(planned, expected, rtol=1e-6)


@pytest.mark.parametrize("horizon", [None, 3])
def test_single_returns_by_hand_whatever_follows_a_terminal(horizon, each_device):
    values, discounts = np.array([2, 5, 1, np.nan]), np.array([0.9, 0.9, 0.9, 0])
    planned = ptq.planned_returns(REWARDS, discounts, values, LAST, horizon)
    np.testing.assert_allclose(planned, [5.05, 4.5, 2.9, 1], rtol=1e-6)


@pytest.mark.parametrize("horizon", [None, 1, 2, 9, 40])
def test_it_equals_the_table_on_buffers_with_ties_terminals_and_truncations(horizon, each_device):
    random = np.random.default_rng(0)
    for _ in range(100):
        # Small whole numbers, undiscounted or halved, tie often and exactly.
        rewards, *values = random.integers(-1, 2, (3, 30)).astype(np.float32)
        last = random.random(30) < random.choice([0, 0.1, 0.4])
        gamma = random.choice([1, 0.5] if horizon in (1, 2, 9) else [1])
        discounts = np.where(last & (random.random(30) < 0.5), 0, gamma).astype(np.float32)
        values = np.stack(values)
        np.testing.assert_array_equal(
            ptq.twin_planned_returns(rewards, discounts, values, last, horizon),
            table_returns(rewards, discounts, values, last, horizon),
        )
        np.testing.assert_array_equal(
            ptq.planned_returns(rewards, discounts, values[0], last, horizon),
            table_returns(rewards, discounts, values[:1], last, horizon)[0],
        )


def test_empty_buffers_pass_and_bad_arguments_do_not():
    empty = np.zeros(0)
    assert ptq.planned_returns(empty, empty, empty, empty > 0, 5).shape == (0,)
    with pytest.raises(ptq.ConfigError, match="max_horizon must be a whole number of at least 1"):
        ptq.planned_returns(REWARDS, REWARDS, REWARDS, LAST, 0)
    with pytest.raises(TypeError, match="next_values"):
        ptq.twin_planned_returns(REWARDS, REWARDS, VALUES.T, LAST)


def test_theorem_1_twins_do_not_overestimate_where_one_estimator_does():
    # A chain of 10 steps that each pay 1. Every horizon has the same true value.
    truth = np.cumsum(0.9 ** np.arange(10))[::-1]
    last, noise = jnp.arange(10) == 9, jax.random.normal(jax.random.key(0), (20_000, 2, 10))
    steps, estimates = (jnp.ones(10), jnp.where(last, 0, 0.9)), np.append(truth[1:], 0) + noise
    twin = jax.vmap(lambda b: ptq.twin_planned_returns(*steps, b, last))(estimates)
    single = jax.vmap(lambda b: ptq.planned_returns(*steps, b[0], last))(estimates)
    np.testing.assert_allclose(twin.mean(axis=0), [truth, truth], atol=0.025)
    assert (single.mean(axis=0) - truth)[:-1].min() > 0.3
