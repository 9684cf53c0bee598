import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq import theory


def problem(seed, tasks=3, states=7):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(states), (tasks, states))
    z = rng.normal(size=(states, 4))
    return {
        "phi": z[:, :2] + 0.5 * rng.normal(size=(states, 2)),
        "z": z,
        "transitions": transitions,
        "rewards": rng.normal(size=(tasks, states)),
        "state_weights": theory.stationary_distribution(transitions),
        "task_probs": rng.dirichlet(np.ones(tasks)),
        "gamma": 0.8,
    }


def td(p):
    return theory.td_fixed_point(
        p["z"], p["transitions"], p["rewards"], p["state_weights"], p["gamma"]
    )


@pytest.mark.parametrize("seed", range(5))
def test_expected_updates_reach_the_fixed_point(seed):
    p = problem(seed)
    phi, z, transitions, rewards, d, task_probs, gamma = p.values()
    theta, w = np.zeros(2), np.zeros((3, 4))
    for _ in range(30_000):
        values = phi @ theta + w @ z.T
        errors = rewards + gamma * np.einsum("nst,nt->ns", transitions, values) - values
        theta = theta + 0.01 * task_probs @ (d * (w @ z.T)) @ phi
        w = w + 0.2 * (d * errors) @ z
    fixed = theory.fixed_point(**p)
    np.testing.assert_allclose(theta, fixed.theta, atol=1e-6)
    np.testing.assert_allclose(w, fixed.w, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_corollary(seed):
    p = problem(seed)
    z = p["phi"] = p["z"]
    grams = np.einsum("n,ns,si,sj->nij", p["task_probs"], p["state_weights"], z, z)
    expected = np.linalg.solve(grams.sum(0), np.einsum("nij,nj->i", grams, td(p)))
    theta, w = theory.fixed_point(**p)
    np.testing.assert_allclose(theta, expected)
    np.testing.assert_allclose(w, td(p) - expected)

    single = problem(seed, tasks=1)
    theta, w = theory.fixed_point(**single | {"phi": single["z"]})
    np.testing.assert_allclose(theta, td(single)[0])
    np.testing.assert_allclose(w, 0, atol=1e-12)


def test_two_states_by_hand():
    p = [[0.5, 0.5], [1, 0]]
    np.testing.assert_allclose(theory.stationary_distribution(p), [2 / 3, 1 / 3])
    np.testing.assert_allclose(theory.exact_values(p, [1, 0], 0.5), [1.6, 0.8])
    np.testing.assert_allclose(
        theory.td_fixed_point(np.eye(2), p, [1, 0], [0.5] * 2, 0.5), [1.6, 0.8]
    )
    np.testing.assert_allclose(
        theory.td_fixed_point([[1], [1]], p, [1, 0], [0.75, 0.25], 0.5), [1.5]
    )


def test_visits_by_hand():
    p = [[0, 1, 0], [0, 0.75, 0.25], [0, 0, 1]]
    np.testing.assert_allclose(theory.visit_distribution(p, [1, 0, 0], [0, 0, 1]), [0.2, 0.8, 0])
    with pytest.raises(ptq.ConfigError, match="never reach"):
        theory.visit_distribution(np.eye(3), [1, 0, 0], [0, 0, 1])
    with pytest.raises(ptq.ConfigError, match="not unique"):
        theory.stationary_distribution(np.eye(3))


def test_optimal_values_satisfy_bellmans_equation():
    rng = np.random.default_rng(0)
    p, r = rng.dirichlet(np.full(5, 0.2), (2, 5, 3)), rng.normal(size=(2, 5, 3))
    q = theory.optimal_action_values(p, r, 0.95)
    np.testing.assert_allclose(q, r + 0.95 * np.einsum("nsat,nt->nsa", p, q.max(axis=-1)))


def test_units_and_array_types_do_not_matter():
    p = problem(0)
    theta, w = theory.fixed_point(**p)
    scaled = theory.fixed_point(**p | {"phi": p["phi"] * [1e-8, 1e8]})
    np.testing.assert_allclose(scaled.theta * [1e-8, 1e8], theta)
    single = theory.fixed_point(**{name: jnp.asarray(value) for name, value in p.items()})
    np.testing.assert_allclose(single.w, w, atol=1e-4)


P = problem(0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"phi": P["phi"][:, [0, 0]]}, "phi is rank-deficient"),
        ({"z": np.float32(P["z"] @ np.ones((4, 2)) * [1, 0.3])}, "z is rank-deficient"),
        ({"z": np.eye(7)[:, :4], "phi": np.eye(7)[:, [0, 6]]}, "invisible to the transient"),
        ({"z": P["z"][:5]}, r"z has shape \(5, 4\)"),
        ({"transitions": 0.9 * P["transitions"]}, r"transitions\[0, 0\] .* sums to 0.9"),
        ({"task_probs": [1.5, -0.5, 0]}, "task_probs is not a probability"),
        ({"state_weights": np.eye(7)[:3]}, "TD system of z is singular"),
        ({"rewards": P["rewards"] * np.nan}, "rewards holds a NaN"),
        ({"rewards": P["rewards"][:, :1]}, "rewards has shape"),
        ({"gamma": 1.0}, "gamma"),
    ],
)
def test_errors_name_their_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        theory.fixed_point(**P | change)
