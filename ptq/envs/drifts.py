"""The paths along which `Drifting` moves a parameter."""

import abc
import math
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_size, as_table
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words

MOST_STEPS = 2**31 - 1  # A drift's clock is an int32.


class AbstractDrift(eqx.Module):
    """A number that changes a little with each step of an environment.

    A subclass writes `ends`, `first` and `next`.
    """

    @abc.abstractmethod
    def ends(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The least and the greatest value that it takes."""

    @abc.abstractmethod
    def first(self) -> Float[Array, ""]:
        """Its value before any step."""

    @abc.abstractmethod
    def next(self, value: Float[Array, ""], steps: Int[Array, ""]) -> Float[Array, ""]:
        """Its value after so many steps, if it was `value` one step before."""


class Ramp(AbstractDrift):
    """A schedule: straight lines between points. It is level before the first and after the last.

    Args:
        points: The value at each of some numbers of steps.

    Example:
        ```python
        path = ptq.envs.Ramp({0: 9.8, 50_000: 20.0, 80_000: 5.0})
        ```
    """

    steps: tuple[int, ...] = eqx.field(static=True)
    values: tuple[Float[Array, ""], ...]  # Scalars, so that a run's description holds each.

    def __init__(self, points: Mapping[Size | float, float | int]) -> None:
        as_size("the number of points", len(points))
        ordered = sorted(points)
        self.steps = tuple(as_size("steps", step, low=0, high=MOST_STEPS) for step in ordered)
        self.values = tuple(_as_number("a point's value", points[step]) for step in ordered)

    def ends(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        values = jnp.stack(self.values)
        return values.min(), values.max()

    def first(self) -> Float[Array, ""]:
        return self.values[0]

    def next(self, value: Float[Array, ""], steps: Int[Array, ""]) -> Float[Array, ""]:
        known_steps = jnp.array(self.steps, jnp.float32)
        return jnp.interp(steps.astype(jnp.float32), known_steps, jnp.stack(self.values))


class _AbstractBetween(AbstractDrift):
    """It begins at `start`, and stays between that and `end`."""

    start: eqx.AbstractVar[Float[Array, ""]]
    end: eqx.AbstractVar[Float[Array, ""]]

    def ends(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return jnp.minimum(self.start, self.end), jnp.maximum(self.start, self.end)

    def first(self) -> Float[Array, ""]:
        return self.start


class Wave(_AbstractBetween):
    """start + (end − start) · (1 − cos(2π · steps / period)) / 2.

    Args:
        start: Where it begins, and is again after each period.
        end: Where it turns.
        period: Steps there and back.
    """

    start: Float[Array, ""]
    end: Float[Array, ""]
    period: int = eqx.field(static=True)

    def __init__(self, start: float | int, end: float | int, period: Size | float) -> None:
        self.start = _as_number("start", start)
        self.end = _as_number("end", end)
        self.period = as_size("period", period, high=MOST_STEPS)

    def next(self, value: Float[Array, ""], steps: Int[Array, ""]) -> Float[Array, ""]:
        # The remainder comes first, since float32 could not hold a long run's steps.
        angle = (steps % self.period).astype(jnp.float32) * (2 * math.pi / self.period)
        return self.start + (self.end - self.start) * (1 - jnp.cos(angle)) / 2


class RandomWalk(_AbstractBetween):
    """Gaussian steps of σ = |end − start| / √crossing, reflected at both ends.

    Args:
        start: One end, where it begins.
        end: The other.
        crossing: The steps that it takes on average to reach the other end.
        key: Alone decides the walk, so parallel environments and other agents meet the same one.
    """

    start: Float[Array, ""]
    end: Float[Array, ""]
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)
    crossing: int = eqx.field(static=True)

    def __init__(
        self, start: float | int, end: float | int, crossing: Size | float, *, key: PRNGKeyArray
    ) -> None:
        self.start = _as_number("start", start)
        self.end = _as_number("end", end)
        self.key = to_words(key)
        self.crossing = as_size("crossing", crossing, high=MOST_STEPS)

    def next(self, value: Float[Array, ""], steps: Int[Array, ""]) -> Float[Array, ""]:
        low, high = self.ends()
        draw = jax.random.normal(jax.random.fold_in(to_key(self.key), steps), dtype=jnp.float32)
        moved = value + draw * (high - low) / math.sqrt(self.crossing)
        moved = jnp.where(moved < low, 2 * low - moved, moved)
        moved = jnp.where(moved > high, 2 * high - moved, moved)
        return jnp.clip(moved, low, high)  # A step may be longer than the range.


def _as_number(name: str, value: float | int) -> Float[Array, ""]:
    return jnp.asarray(as_table(name, value, ()), jnp.float32)
