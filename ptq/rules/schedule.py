"""Rates that change with the number of environment steps."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from ptq._checks import as_rate


class LinearSchedule(eqx.Module):
    """Goes from `start` to `end` over `horizon` environment steps, then stays at `end`.

    The horizon is its own setting, so a run that is extended equals one that was started long.
    """

    start: Float[Array, ""]
    end: Float[Array, ""]
    horizon: Float[Array, ""]

    def __init__(self, start: ArrayLike, end: ArrayLike, horizon: ArrayLike) -> None:
        self.start = as_rate("start", start)
        self.end = as_rate("end", end)
        self.horizon = as_rate("horizon", horizon)

    def __call__(self, steps: Real[ArrayLike, ""]) -> Float[Array, ""]:
        steps = jnp.asarray(steps, jnp.float32)
        ramp = self.start + (self.end - self.start) * steps / jnp.maximum(self.horizon, 1)
        return jnp.where(steps < self.horizon, ramp, self.end)


def as_schedule(
    name: str, rate: ArrayLike | LinearSchedule, high: float = math.inf
) -> LinearSchedule:
    """A schedule as it is, or a number as a constant schedule, checked to lie in [0, high]."""
    ends = (rate.start, rate.end) if isinstance(rate, LinearSchedule) else (rate, rate)
    start, end = (as_rate(name, value, high) for value in ends)
    return rate if isinstance(rate, LinearSchedule) else LinearSchedule(start, end, 0)
