"""Closed forms for linear prediction on finite tasks, in NumPy and double precision.

A task is a Markov reward process: transitions P[s, s′] and expected rewards R[s] under a fixed
policy. Every function takes one task, or several along a leading axis. For an episodic task, make
the terminal states absorbing, with zero reward, zero features and zero weight.

Example:
    ```python
    transitions, rewards = ptq.envs.gridworld().matrices()
    values = ptq.theory.exact_values(transitions, rewards, gamma=0.9)  # [tasks, states]
    ```
"""

from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from beartype import beartype
from jaxtyping import Float, jaxtyped

from ptq._core.checks import as_probabilities, as_table
from ptq._core.errors import ConfigError

__all__ = [
    "FixedPoint",
    "best_case_action_values",
    "exact_values",
    "fixed_point",
    "optimal_action_values",
    "stationary_distribution",
    "td_fixed_point",
    "visit_distribution",
]

_checked = jaxtyped(typechecker=beartype)


class FixedPoint(NamedTuple):
    """The permanent weights θ*, and each task's transient weights w*."""

    theta: Float[np.ndarray, " d"]
    w: Float[np.ndarray, "tasks l"]


@_checked
def exact_values(
    transitions: Any, rewards: Any, gamma: SupportsFloat
) -> Float[np.ndarray, "*tasks states"]:
    """V = (I − γP)⁻¹ R."""
    bellman = _bellman(transitions, gamma)
    return _solve(bellman, _per_state("rewards", rewards, bellman))


@_checked
def optimal_action_values(
    transitions: Any, rewards: Any, gamma: SupportsFloat
) -> Float[np.ndarray, "*tasks states actions"]:
    """Q* by policy iteration, from P[s, a, s′] and expected rewards R[s, a]."""
    p = as_table("transitions", transitions)
    r = as_table("rewards", rewards)
    if p.ndim not in (3, 4) or p.shape[-1] != p.shape[-3] or r.shape != p.shape[:-1]:
        raise ConfigError(
            f"transitions and rewards have shapes {p.shape} and {r.shape}, expected "
            "([tasks,] states, actions, states) and ([tasks,] states, actions)"
        )
    as_probabilities("transitions", p)
    q = r
    greedy = q.argmax(axis=-1)
    tried = set()
    # Stop at any policy seen before, and not only the last, since rounding can make ties cycle.
    while greedy.tobytes() not in tried:
        tried.add(greedy.tobytes())
        policy = np.eye(r.shape[-1])[greedy]
        values = exact_values(
            transitions=(policy[..., None] * p).sum(axis=-2),
            rewards=(policy * r).sum(axis=-1),
            gamma=gamma,
        )
        q = r + float(gamma) * (p * values[..., None, None, :]).sum(axis=-1)
        greedy = q.argmax(axis=-1)
    return q


@_checked
def best_case_action_values(
    transitions: Any, rewards: Any, gamma: SupportsFloat
) -> Float[np.ndarray, "states actions"]:
    """Q_max: the return if every transition, too, were the best that can happen.

    It bounds what GEM converges to. `transitions` and `rewards` are both `[s, a, s′]`.
    """
    p = as_probabilities("transitions", as_table("transitions", transitions))
    if p.ndim != 3 or p.shape[0] != p.shape[2]:
        raise ConfigError(f"transitions has shape {p.shape}, expected (states, actions, states)")
    r = as_table("rewards", rewards, p.shape)
    states, actions, _ = p.shape
    # A deterministic task whose actions are the pairs (a, s′). Impossible ones repeat a likeliest.
    likeliest = p.argmax(axis=-1, keepdims=True)
    reached = np.where(p > 0, np.arange(states), likeliest)
    values = optimal_action_values(
        transitions=np.eye(states)[reached.reshape(states, -1)],
        rewards=np.take_along_axis(r, reached, axis=-1).reshape(states, -1),
        gamma=gamma,
    )
    return values.reshape(states, actions, states).max(axis=-1)


@_checked
def stationary_distribution(transitions: Any) -> Float[np.ndarray, "*tasks states"]:
    """The one distribution d with dP = d."""
    p = _transitions(transitions)
    # d (I − P + 11ᵀ) = 1ᵀ, and that matrix is singular exactly if d is not unique.
    system = np.swapaxes(np.eye(p.shape[-1]) - p + 1, -1, -2)
    if _is_singular(system, scale=1, tolerance=_tolerance(transitions)):
        raise ConfigError(
            "the stationary distribution is not unique: the chain has several closed classes "
            "(for an episodic task, use visit_distribution)"
        )
    return _normalised(_solve(system, np.ones(p.shape[:-1])))


@_checked
def visit_distribution(
    transitions: Any, start: Any, terminal: Any
) -> Float[np.ndarray, "*tasks states"]:
    """The share of an episode's steps that are taken from each state. Terminal states have none."""
    p = _transitions(transitions)
    continues = 1 - as_table("terminal", terminal, p.shape[:-1])
    start = as_probabilities("start", as_table("start", start, p.shape[:-1]))
    first_visits = continues * start
    # The expected visits n solve n = first_visits + nP, where P drops moves to terminal states.
    system = np.swapaxes(np.eye(p.shape[-1]) - p * continues[..., None, :], -1, -2)
    if not first_visits.any(axis=-1).all():
        raise ConfigError("every start state is terminal, so no step is taken")
    if _is_singular(system, scale=1, tolerance=_tolerance(transitions)):
        raise ConfigError("some states never reach a terminal one, so visits cannot be counted")
    return _normalised(_solve(system, first_visits))


@_checked
def td_fixed_point(
    features: Any, transitions: Any, rewards: Any, state_weights: Any, gamma: SupportsFloat
) -> Float[np.ndarray, "*tasks features"]:
    """Where linear TD(0) settles: w = (ZᵀD(I − γP)Z)⁻¹ ZᵀDR."""
    tolerance = _tolerance(features, transitions, state_weights)
    bellman = _bellman(transitions, gamma)
    z, unmix = _orthonormal("features", features, bellman, tolerance)
    d = as_probabilities("state_weights", _per_state("state_weights", state_weights, bellman))
    solver = _td_solver("features", z=z, bellman=bellman, d=d, tolerance=tolerance)
    r = _per_state("rewards", rewards, bellman)[..., None]
    return (unmix @ solver @ r)[..., 0]


@_checked
def fixed_point(
    phi: Any,
    z: Any,
    transitions: Any,
    rewards: Any,
    state_weights: Any,
    task_probs: Any,
    gamma: SupportsFloat,
) -> FixedPoint:
    """Theorem 1: where expected permanent and transient updates settle together.

    With K_τ = (ZᵀD_τ(I − γP_τ)Z)⁻¹ ZᵀD_τ, so that K_τ R_τ is task τ's TD fixed point,

        θ* = E_τ[ΦᵀD_τ Z K_τ (I − γP_τ) Φ]⁻¹ E_τ[ΦᵀD_τ Z K_τ R_τ]
        w*_τ = K_τ (R_τ − (I − γP_τ) Φ θ*)

    The paper prints the TD fixed point with a stray leading Z.

    Args:
        phi: Permanent features Φ, `[states, d]`.
        z: Transient features Z, `[states, l]`.
        transitions: `[tasks, states, states]`.
        rewards: `[tasks, states]`.
        state_weights: The diagonal of each D_τ, `[tasks, states]`. Usually the on-policy one.
        task_probs: `[tasks]`.
        gamma: The discount, below 1.

    Raises:
        ConfigError: The arguments are malformed, or the fixed point is not unique.
    """
    tolerance = _tolerance(phi, z, transitions, state_weights)
    bellman = _bellman(transitions, gamma)
    if bellman.ndim != 3:
        raise ConfigError(
            f"transitions has shape {bellman.shape}, expected (tasks, states, states)"
        )
    phi, unmix_phi = _orthonormal("phi", phi, bellman, tolerance)
    z, unmix_z = _orthonormal("z", z, bellman, tolerance)
    r = _per_state("rewards", rewards, bellman)[..., None]
    d = as_probabilities("state_weights", _per_state("state_weights", state_weights, bellman))
    task_probs = as_table("task_probs", task_probs, bellman.shape[:1])
    task_probs = as_probabilities("task_probs", task_probs)

    solver = _td_solver("z", z=z, bellman=bellman, d=d, tolerance=tolerance)  # K_τ
    weighted_phi = task_probs[:, None, None] * phi.T * d[:, None]  # p(τ) ΦᵀD_τ
    projection = weighted_phi @ z @ solver  # p(τ) ΦᵀD_τ Z K_τ
    system = (projection @ bellman @ phi).sum(axis=0)
    scale = np.linalg.norm((weighted_phi @ phi).sum(axis=0), ord=2)
    if _is_singular(system, scale=scale, tolerance=tolerance):
        raise ConfigError(
            "the system for θ* is singular: a direction of the permanent features phi is invisible "
            "to the transient features z, so nothing ever moves θ along it"
        )
    theta = np.linalg.solve(system, (projection @ r).sum(axis=0))
    w = solver @ (r - bellman @ phi @ theta)
    return FixedPoint(theta=(unmix_phi @ theta)[:, 0], w=(unmix_z @ w)[..., 0])


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """x with Ax = b for each task. NumPy would read a stack of vectors as one matrix."""
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _transitions(transitions: Any) -> np.ndarray:
    p = as_table("transitions", transitions)
    if p.ndim not in (2, 3) or p.shape[-1] != p.shape[-2] or not p.size:
        raise ConfigError(f"transitions has shape {p.shape}, expected ([tasks,] states, states)")
    return as_probabilities("transitions", p)


def _bellman(transitions: Any, gamma: SupportsFloat) -> np.ndarray:
    """I − γP."""
    if not 0 <= float(gamma) < 1:
        raise ConfigError(f"gamma must be in [0, 1), got {gamma}")
    p = _transitions(transitions)
    return np.eye(p.shape[-1]) - float(gamma) * p


def _per_state(name: str, value: Any, bellman: np.ndarray) -> np.ndarray:
    """A row for each task, or one row for all. Other shapes could broadcast by accident."""
    table = as_table(name, value)
    shape = bellman.shape[:-1]
    if table.shape not in (shape, shape[-1:]):
        raise ConfigError(f"{name} has shape {table.shape}, expected {shape}")
    return np.broadcast_to(table, shape)


def _orthonormal(
    name: str, features: Any, bellman: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the features' span, and the map from its weights back to theirs.

    Working in it keeps the tests for singularity free of the features' units.
    """
    table = as_table(name, features)
    states = bellman.shape[-1]
    if table.ndim != 2 or len(table) != states or not table.size:
        raise ConfigError(f"{name} has shape {table.shape}, expected ({states}, features)")
    lengths = np.linalg.norm(table, axis=0)
    unit_columns = table / np.where(lengths > 0, lengths, 1)
    rank = np.linalg.matrix_rank(unit_columns, tol=tolerance)
    if rank < table.shape[1]:
        raise ConfigError(
            f"{name} is rank-deficient: its {table.shape[1]} columns have rank {rank}, "
            "so some are linearly dependent"
        )
    basis, mixing = np.linalg.qr(table)
    return basis, np.linalg.inv(mixing)


def _td_solver(
    name: str, z: np.ndarray, bellman: np.ndarray, d: np.ndarray, tolerance: float
) -> np.ndarray:
    """(ZᵀD(I − γP)Z)⁻¹ ZᵀD."""
    weighted = z.T * d[..., None, :]
    system = weighted @ bellman @ z
    scale = np.linalg.norm(weighted @ z, ord=2, axis=(-2, -1))
    if _is_singular(system, scale=scale, tolerance=tolerance):
        raise ConfigError(
            f"the TD system of {name} is singular: its columns are dependent on the states that "
            "have weight, or state_weights is too far from the on-policy distribution"
        )
    return np.linalg.solve(system, weighted)


def _is_singular(matrices: np.ndarray, scale: Any, tolerance: float) -> bool:
    """Whether any has a singular value that is negligible beside `scale`."""
    smallest = np.linalg.svd(matrices, compute_uv=False)[..., -1]
    return bool((smallest <= tolerance * scale).any())


def _tolerance(*inputs: Any) -> float:
    """Single-precision inputs blur an exact singularity to about 1e-7."""
    return 1e-6 if any(getattr(x, "dtype", None) == np.float32 for x in inputs) else 1e-11


def _normalised(weights: np.ndarray) -> np.ndarray:
    weights = np.maximum(weights, 0)  # Rounding can leave a weight of 0 just below it.
    return weights / weights.sum(axis=-1, keepdims=True)
