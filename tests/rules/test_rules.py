import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq._core.counter import Counter
from ptq._core.trees import strongly_typed
from tests.toys import Table

KEY = jax.random.key(0)


class Frozen(ptq.NonTrainable):
    offset: jax.Array


class Tabular(ptq.AbstractPermanent):
    table: jax.Array
    frozen: Frozen

    def values(self, obs):
        return obs @ self.table + self.frozen.offset


def consolidate(optimizer, minibatches=1):
    """Two visits, to (state 0, action 1) and (state 1, action 0), with targets 1 + 2 and 5 + 4."""
    permanent = Tabular(jnp.zeros((2, 2)), Frozen(jnp.zeros(())))
    transient = Table(jnp.array([[0.0, 2.0], [4.0, 0.0]]), jnp.zeros(2), jnp.zeros(0))
    states = jnp.array([[0], [1]])
    visits = ptq.Visits(
        jax.nn.one_hot(states, 2), states, 1 - states, jnp.array([[1.0], [5.0]]), states < 0
    )
    rule = ptq.Consolidation(optimizer, period=2, minibatches=minibatches, decay=0.5)
    return rule.init(permanent, transient)(permanent, transient, visits, 50, KEY)[1:]


def test_consolidation_by_hand():
    permanent, transient, metrics = consolidate(optax.sgd(1.0))
    assert permanent.table.tolist() == [[0, 1.5], [4.5, 0]]
    assert permanent.frozen.offset == 0
    assert transient.values.tolist() == [[0, 1], [2, 0]]
    assert metrics == {"loss": (9 + 81) / 4, "q_permanent": 3, "q_transient": 3}


def test_each_visit_is_used_once_at_the_scheduled_rate():
    optimizer = ptq.Optimizer(optax.sgd(1.0), ptq.LinearSchedule(1, 0, 100))
    assert consolidate(optimizer, minibatches=2)[0].table.tolist() == [[0, 1.5], [4.5, 0]]


@pytest.mark.parametrize("max_grad_norm", [1.0, 100.0])
def test_clipping_equals_optax(max_grad_norm):
    ours = consolidate(ptq.Optimizer(optax.sgd(1.0), max_grad_norm=max_grad_norm))
    theirs = consolidate(optax.chain(optax.clip_by_global_norm(max_grad_norm), optax.sgd(1.0)))
    np.testing.assert_allclose(ours[0].table, theirs[0].table, rtol=1e-6)


def test_minibatches_must_divide_the_rollout():
    with pytest.raises(ptq.ConfigError, match=r"minibatches \(3\)"):
        consolidate(optax.sgd(1.0), minibatches=3)


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 0.8), (50, 0.4), (1000, 0)])
def test_epsilon_greedy_follows_its_schedule_and_shares_ties(steps, epsilon):
    policy = ptq.EpsilonGreedy(ptq.LinearSchedule(0.8, 0, 100))
    values = jnp.array([1.0, 0.0, 1.0, -1.0])
    actions = jax.vmap(lambda key: policy(values, steps, key))(jax.random.split(KEY, 20_000))
    expected = epsilon / 4 + (1 - epsilon) * np.array([0.5, 0, 0.5, 0])
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / 20_000, expected, atol=0.012)


@pytest.mark.parametrize("start", [2**31 - 1, 2**32 - 1, 2**40])
def test_counters_and_schedules_pass_32_bits(start):
    counter = eqx.filter_jit(Counter.add)(Counter(start), 1024)
    assert int(counter) == start + 1024
    assert ptq.LinearSchedule(1, 0, 2 * start)(counter.to_float()) == pytest.approx(0.5)


def test_epsilon_is_a_probability():
    with pytest.raises(ptq.ConfigError, match="epsilon"):
        ptq.EpsilonGreedy(ptq.LinearSchedule(2, 0, 10))


def test_q_lambda_by_hand():
    # A time limit at step 1, a terminal at step 3, and a newest step that is not marked.
    returns = ptq.q_lambda_returns(
        np.array([1, 2, 3, 4, 5]),
        np.array([0.5, 0.5, 0.5, 0, 0.5]),
        np.array([8, 4, 2, np.nan, 6]),
        np.array([False, True, False, True, False]),
        0.25,
    )
    assert returns.tolist() == [1 + (6 + 1) / 2, 4, 3 + (1.5 + 1) / 2, 4, 8]


@pytest.mark.parametrize("lambda_", [0, 0.6, 1])
def test_q_lambda_is_the_mixture_of_n_step_returns(lambda_):
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, 40))
    last = np.append(rng.random(39) < 0.2, True)
    discounts = np.where(last & (rng.random(40) < 0.5), 0, 0.9)
    expected = np.zeros(40)
    for t in range(40):
        total, discount, end = 0, 1, t + np.argmax(last[t:])
        for u in range(t, end + 1):
            total, discount = total + discount * rewards[u], discount * discounts[u]
            weight = lambda_ ** (u - t) * (1 if u == end else 1 - lambda_)
            expected[t] += weight * (total + discount * values[u])
    returns = ptq.q_lambda_returns(rewards, discounts, values, last, lambda_)
    np.testing.assert_allclose(returns, expected, atol=1e-5)


def test_dropping_weak_types_leaves_keys_alone():
    key, number = strongly_typed((jax.random.key(3), jnp.asarray(1.0)))
    assert key == jax.random.key(3) and not number.weak_type
