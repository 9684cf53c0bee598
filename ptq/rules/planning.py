"""The best return along stored trajectories: the planner of Generalizable Episodic Memory."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

from ptq._core.checks import Size, as_size
from ptq.rules.replay import Replay

_FEW = 8  # Up to this horizon, the passes are cheaper than finding out whether they are needed.


def planned_returns(
    rewards: Real[ArrayLike, " time"],
    discounts: Real[ArrayLike, " time"],
    next_values: Real[ArrayLike, " time"],
    last: Bool[ArrayLike, " time"],
    max_horizon: Size | None = None,
) -> Float[Array, " time"]:
    """The best n-step return from each step of a stream, which may hold many episodes.

        V_{t,1} = r_t + d_t · b_t      V_{t,h} = r_t + d_t · V_{t+1,h−1}      R_t = max_h V_{t,h}

    A maximum of noisy values is too high on average. `twin_planned_returns` avoids that.

    Args:
        rewards: r_t.
        discounts: d_t, which is γ, or 0 where the step terminated its episode.
        next_values: b_t, the value of the observation that step t led to.
        last: The step terminated or was truncated, so no horizon reaches past it. The newest step
            always counts as last.
        max_horizon: The largest h. The cost is O(T) without one, and at most O(T·h) with one.
    """
    return _plan(rewards, discounts, jnp.asarray(next_values)[None], last, _horizon(max_horizon))[0]


def twin_planned_returns(
    rewards: Real[ArrayLike, " time"],
    discounts: Real[ArrayLike, " time"],
    next_values: Real[ArrayLike, "2 time"],
    last: Bool[ArrayLike, " time"],
    max_horizon: Size | None = None,
) -> Float[Array, "2 time"]:
    """`planned_returns` with two estimators, of which one chooses and the other evaluates.

        R_t^k = V_{t,h*}^other        h* = argmax_h V_{t,h}^k, the shortest if several tie

    Row k of the result is twin k's target.
    """
    return _plan(rewards, discounts, next_values, last, _horizon(max_horizon))


class Planner(eqx.Module):
    """Makes a `Replay` an episodic memory, by planning twin targets for all that it holds.

    A plan keeps to one episode of one environment, follows it round the ring, and bootstraps at a
    time limit or at the newest step.

    Args:
        max_horizon: The most steps that a target looks ahead.
        floor: No target falls below its one-step value, as in the authors' code. That brings some
            overestimation back.
    """

    max_horizon: int | None = eqx.field(static=True)
    floor: bool = eqx.field(static=True)

    def __init__(self, max_horizon: Size | None = None, *, floor: bool = False) -> None:
        self.max_horizon, self.floor = _horizon(max_horizon), floor

    def __call__(
        self,
        replay: Replay,
        bootstrap: Callable[[Array, PRNGKeyArray], Array],
        gamma: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> Float[Array, "2 places"]:
        """Each twin's target at each of the replay's places that is `filled`.

        `bootstrap(obs, key)` gives both twins' values of a batch of observations, as `[2, batch]`.
        """
        values = replay.map_reached(bootstrap, key)
        discounts = jnp.where(replay.terminated, 0.0, jnp.asarray(gamma, jnp.float32))
        order = replay.oldest_first()
        stream = replay.rewards[order], discounts[order], values[:, order], replay.last[order]
        planned = twin_planned_returns(*stream, self.max_horizon)
        targets = jnp.zeros_like(planned).at[:, order].set(planned, unique_indices=True)
        if self.floor:
            return jnp.maximum(targets, _back(replay.rewards, discounts, values[::-1]))
        return targets


def _horizon(max_horizon: Size | None) -> int | None:
    return None if max_horizon is None else as_size("max_horizon", max_horizon)


def _back(reward: Array, discount: Array, ahead: Array) -> Array:
    return reward + jnp.where(discount == 0, 0, discount * ahead)  # Even if `ahead` is NaN.


@eqx.filter_jit
def _plan(
    rewards: ArrayLike,
    discounts: ArrayLike,
    values: ArrayLike,
    last: ArrayLike,
    horizon: int | None,
) -> Array:
    """x ↦ r + d·x never falls, so the best plan from t stops, or joins the best one from t + 1."""
    dtype = jnp.result_type(rewards, discounts, values, jnp.float32)
    rewards, discounts, values = (jnp.asarray(x, dtype) for x in (rewards, discounts, values))
    last = jnp.asarray(last).at[-1:].set(True)
    steps = rewards, discounts, values, last

    def extend(later: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[Array, Array]:
        """Each twin's best return, and what the other makes of the same horizon."""
        reward, discount, own, last = step
        stop = last | (own >= later[0])
        best, other = jnp.where(stop, own, later[0]), jnp.where(stop, own[::-1], later[1])
        return _back(reward, discount, best), _back(reward, discount, other)

    def unlimited() -> Array:
        def step(later: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple, Array]:
            return (now := extend(later, step)), now[1]

        start = jnp.zeros(len(values), dtype), jnp.zeros(len(values), dtype)
        return jax.lax.scan(step, start, (rewards, discounts, values.T, last), reverse=True)[1].T

    if horizon is None or horizon >= len(last):
        return unlimited()

    def limited() -> Array:
        def deepen(_: Array, plans: tuple[Array, Array]) -> tuple[Array, Array]:
            return extend(jax.tree.map(lambda x: jnp.roll(x, -1, axis=1), plans), steps)

        first = _back(rewards, discounts, values)
        return jax.lax.fori_loop(1, horizon, deepen, (first, first[::-1]))[1]

    if horizon <= _FEW:
        return limited()
    ends = jnp.pad(jnp.cumsum(last), (1, 0))
    binds = (ends[horizon:] == ends[:-horizon]).any()  # Some episode is longer than the horizon.
    return jax.lax.cond(binds, limited, unlimited)
