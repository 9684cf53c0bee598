"""The best return along stored trajectories: the planner of Generalizable Episodic Memory."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

from ptq._core.branches import most_in_batch, on_cpu
from ptq._core.checks import Size, as_size
from ptq.rules.replay import Replay
from ptq.rules.targets import one_step_return

# Up to this horizon, the passes are cheaper than finding out whether they are needed.
_SHORT_HORIZON = 8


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
    only_twin = jnp.asarray(next_values)[None]  # One alone is its own other.
    returns = _plan(
        rewards=rewards,
        discounts=discounts,
        next_values=only_twin,
        last=last,
        horizon=_as_horizon(max_horizon),
    )
    return returns[0]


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
    return _plan(
        rewards=rewards,
        discounts=discounts,
        next_values=next_values,
        last=last,
        horizon=_as_horizon(max_horizon),
    )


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
        self.max_horizon = _as_horizon(max_horizon)
        self.floor = floor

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
        next_values = replay.map_reached(bootstrap, key)
        discounts = jnp.where(replay.terminated, 0.0, jnp.asarray(gamma, jnp.float32))
        # All environments form one stream. The newest step of each is `last`, which parts them.
        order = replay.oldest_first()
        planned = twin_planned_returns(
            rewards=replay.rewards[order],
            discounts=discounts[order],
            next_values=next_values[:, order],
            last=replay.last[order],
            max_horizon=self.max_horizon,
        )
        # `order` is a permutation. Told so, XLA need not guard against writes that collide.
        targets = jnp.zeros_like(planned).at[:, order].set(planned, unique_indices=True)
        if not self.floor:
            return targets
        one_step = one_step_return(
            reward=replay.rewards, discount=discounts, next_value=next_values[::-1]
        )
        return jnp.maximum(targets, one_step)


class _Steps(NamedTuple):
    """A stream of steps, or one of them."""

    reward: Float[Array, "*time"]
    discount: Float[Array, "*time"]
    next_value: Float[Array, "twins *time"]
    last: Bool[Array, "*time"]


class _Plans(NamedTuple):
    """Each twin's best return from a step, and what the other twin makes of the same horizon."""

    best: Float[Array, "twins *time"]
    crossed: Float[Array, "twins *time"]


def _as_horizon(max_horizon: Size | None) -> int | None:
    if max_horizon is None:
        return None
    return as_size("max_horizon", max_horizon)


@eqx.filter_jit  # A caller outside `jit` would otherwise compile the loops anew with every call.
def _plan(
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_values: ArrayLike,
    last: ArrayLike,
    horizon: int | None,
) -> Float[Array, "twins time"]:
    """Each twin's targets, by the cheapest way that respects the horizon."""
    dtype = jnp.result_type(rewards, discounts, next_values, jnp.float32)
    steps = _Steps(
        reward=jnp.asarray(rewards, dtype),
        discount=jnp.asarray(discounts, dtype),
        next_value=jnp.asarray(next_values, dtype),
        last=jnp.asarray(last).at[-1:].set(True),  # A slice, since the stream may be empty.
    )
    if horizon is None or horizon >= len(steps.last):
        return _plan_without_limit(steps)
    if horizon <= _SHORT_HORIZON:
        return _plan_within(steps, horizon)

    # The limit matters only if some `horizon` steps in a row hold no episode's end.
    ends_before = jnp.pad(jnp.cumsum(steps.last), (1, 0))
    limit_binds = (ends_before[horizon:] == ends_before[:-horizon]).any()
    # Where the limit does not bind, both ways give the same. So seeds under `vmap` can share one.
    return jax.lax.cond(
        most_in_batch(limit_binds),
        lambda: _plan_within(steps, horizon),
        lambda: _plan_without_limit(steps),
    )


def _extend(later: _Plans, step: _Steps) -> _Plans:
    """The plans from a step, given those from the next one.

    x ↦ r + d·x never falls, so the best plan from t stops, or joins the best one from t + 1.
    """
    stop = step.last | (step.next_value >= later.best)
    best = jnp.where(stop, step.next_value, later.best)
    crossed = jnp.where(stop, step.next_value[::-1], later.crossed)
    return _Plans(
        best=one_step_return(reward=step.reward, discount=step.discount, next_value=best),
        crossed=one_step_return(reward=step.reward, discount=step.discount, next_value=crossed),
    )


def _plan_without_limit(steps: _Steps) -> Float[Array, "twins time"]:
    """One pass, from the newest step to the oldest."""
    if not on_cpu():
        return _plan_in_parallel(steps)

    def step_back(later: _Plans, step: _Steps) -> tuple[_Plans, Array]:
        plans = _extend(later, step)
        return plans, plans.crossed

    unused = jnp.zeros(len(steps.next_value), steps.next_value.dtype)  # The newest step is last.
    time_first = steps._replace(next_value=steps.next_value.T)
    _, targets = jax.lax.scan(
        step_back, _Plans(best=unused, crossed=unused), time_first, reverse=True
    )
    return targets.T


class _Chain(NamedTuple):
    """What some steps in a row make of the return x that follows them: max(floor, gain + d·x)."""

    floor: Float[Array, "twins time"]
    gain: Float[Array, "twins time"]
    discount: Float[Array, "twins time"]


def _chain(later: _Chain, earlier: _Chain) -> _Chain:
    """Two such functions make one of the same form, which lets a scan join them in any order."""
    back = functools.partial(one_step_return, reward=earlier.gain, discount=earlier.discount)
    return _Chain(
        floor=jnp.maximum(earlier.floor, back(next_value=later.floor)),
        gain=back(next_value=later.gain),
        discount=earlier.discount * later.discount,
    )


def _plan_in_parallel(steps: _Steps) -> Float[Array, "twins time"]:
    """The same plans in 2·log₂(time) passes, since an accelerator pays for each turn of a loop."""
    stopping = one_step_return(
        reward=steps.reward, discount=steps.discount, next_value=steps.next_value
    )

    def returns(stop: Array, stopped: Array, floor: Array) -> Array:
        """From each step, given where a plan must stop, and what it is worth there."""
        links = _Chain(
            floor=floor,
            gain=jnp.where(stop, stopped, steps.reward),
            discount=jnp.broadcast_to(jnp.where(stop, 0, steps.discount), stopped.shape),
        )
        whole = jax.lax.associative_scan(_chain, links, reverse=True, axis=1)
        return jnp.maximum(whole.floor, whole.gain)

    best = returns(steps.last, stopping, floor=stopping)
    stop = steps.last | (steps.next_value >= jnp.roll(best, -1, axis=1))
    # The other twin's values are taken where this one stops, and it has no say: hence no floor.
    return returns(stop, stopping[::-1], floor=jnp.full_like(stopping, -jnp.inf))


def _plan_within(steps: _Steps, horizon: int) -> Float[Array, "twins time"]:
    """`horizon` passes over all steps at once, each of which looks one step further."""

    def look_further(_: Array, plans: _Plans) -> _Plans:
        # What rolls round to the newest step is never used, since that step is last.
        later = jax.tree.map(lambda returns: jnp.roll(returns, -1, axis=1), plans)
        return _extend(later, steps)

    one_step = one_step_return(
        reward=steps.reward, discount=steps.discount, next_value=steps.next_value
    )
    plans = _Plans(best=one_step, crossed=one_step[::-1])
    return jax.lax.fori_loop(1, horizon, look_further, plans).crossed
