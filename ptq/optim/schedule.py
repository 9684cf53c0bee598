"""Hyperparameters that change with the number of environment steps."""

import abc
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from ptq._core.checks import as_rate


class AbstractSchedule(eqx.Module):
    """A rate that moves steadily from `start` toward `end`."""

    start: eqx.AbstractVar[Float[Array, ""]]
    end: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def __call__(self, steps: Real[ArrayLike, ""]) -> Float[Array, ""]:
        """The rate after `steps` environment steps."""


class LinearSchedule(AbstractSchedule):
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
        horizon = jnp.maximum(self.horizon, 1)  # A constant schedule has a horizon of 0.
        ramp = self.start + (self.end - self.start) * steps / horizon
        return jnp.where(steps < self.horizon, ramp, self.end)


class PowerSchedule(AbstractSchedule):
    """start / (1 + steps / horizon)^power. Stochastic approximation asks for a power in (½, 1]."""

    start: Float[Array, ""]
    horizon: Float[Array, ""]
    power: Float[Array, ""]

    def __init__(self, start: ArrayLike, horizon: ArrayLike, power: ArrayLike) -> None:
        self.start = as_rate("start", start)
        self.horizon = as_rate("horizon", horizon)
        self.power = as_rate("power", power)

    @property
    def end(self) -> Float[Array, ""]:
        return jnp.zeros_like(self.start)

    def __call__(self, steps: Real[ArrayLike, ""]) -> Float[Array, ""]:
        elapsed = jnp.asarray(steps, jnp.float32) / jnp.maximum(self.horizon, 1)
        return self.start * (1 + elapsed) ** -self.power


def as_schedule(
    name: str, rate: ArrayLike | AbstractSchedule, high: float = math.inf
) -> AbstractSchedule:
    """A schedule as it is, or a number as a constant schedule, checked to lie in [0, high]."""
    if isinstance(rate, AbstractSchedule):
        as_rate(name, rate.start, high)
        as_rate(name, rate.end, high)
        return rate
    constant = as_rate(name, rate, high)
    return LinearSchedule(start=constant, end=constant, horizon=0)
