"""Checks on constructor arguments, and on shapes that depend on a module's fields."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ptq._core.errors import ConfigError

Size = int | np.integer
F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def check_shape(name: str, value: Any, expected: tuple[int, ...]) -> None:
    """jaxtyping links arguments to each other, but not to the sizes that a module holds."""
    if jnp.shape(value) != expected:
        raise ValueError(f"`{name}` has shape {jnp.shape(value)}, expected {expected}")


def one_observation(method: F) -> F:
    """Give a method of one flat observation a clear error for a batch of them."""

    @functools.wraps(method)
    def checked(self: Any, obs: Any) -> Any:
        if np.ndim(obs) > 1:
            raise TypeError(
                f"{type(self).__name__} takes one flat observation, and `obs` has shape "
                f"{np.shape(obs)}: for a batch, use jax.vmap"
            )
        return method(self, obs)

    return cast(F, checked)


def as_size(name: str, value: Any, low: int = 1, high: float | int = math.inf) -> int:
    """A whole number from `low` to `high`. `1e6` counts as whole."""
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    if not (whole and low <= value <= high):  # pyright: ignore[reportOperatorIssue]
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ConfigError(f"{name} must be a whole number {span}, got {value!r}")
    return int(value)  # pyright: ignore[reportArgumentType]


def as_index_groups(
    name: str, entries: Sequence[Size | Sequence[Size]], size: int
) -> tuple[tuple[int, ...], ...]:
    """Lists of indices into `size` values. A single index stands for a list of one."""
    groups = [entry if isinstance(entry, Sequence) else [entry] for entry in entries]
    return tuple(
        tuple(as_size(name, index, low=0, high=size - 1) for index in group) for group in groups
    )


def optional_size(name: str, value: Any, low: int = 1, high: float | int = math.inf) -> int | None:
    return None if value is None else as_size(name, value, low, high)


def as_rate(name: str, value: ArrayLike, high: float | int = math.inf) -> Float[Array, ""]:
    """A finite scalar in [0, high], as an array leaf. A traced value cannot be range-checked."""
    check_shape(name, value, ())
    if not isinstance(value, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        number = float(np.asarray(value))
        if not (0 <= number <= min(high, _LARGEST_FLOAT32)):  # A NaN fails this too.
            span = "at least 0" if high == math.inf else f"in [0, {high:g}]"
            raise ConfigError(f"{name} must be finite and {span}, got {number:g}")
    return jnp.asarray(value, jnp.float32)


def check_actions(actions: Any, num_actions: int) -> None:
    """Refuse an action that does not exist, which indexing would silently drop or clip."""
    if isinstance(actions, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return
    numbers = np.asarray(actions)
    if ((numbers < 0) | (numbers >= num_actions)).any():
        raise ConfigError(f"an action must be from 0 to {num_actions - 1}, got {numbers.tolist()}")


def as_table(name: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Finite numbers in double precision, broadcast to `shape` if one is given."""
    try:
        table = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} is not an array of numbers: {error}") from error
    if not np.isfinite(table).all():
        raise ConfigError(f"{name} holds a NaN or an infinity")
    if shape is None:
        return table
    try:
        return np.broadcast_to(table, shape)
    except ValueError:
        raise ConfigError(f"{name} has shape {table.shape}, expected {shape}") from None


def as_probabilities(name: str, table: np.ndarray) -> np.ndarray:
    """The table, once each row along its last axis is known to be a distribution."""
    # Both tests allow for rounding.
    has_negative = table.min(axis=-1) < -1e-12
    sum_is_off = abs(table.sum(axis=-1) - 1) > 1e-5
    faulty = has_negative | sum_is_off
    if faulty.any():
        index = np.argwhere(faulty)[0].tolist()
        row = table[tuple(index)]
        label = f"{name}{index}" if index else name
        raise ConfigError(
            f"{label} is not a probability distribution: it sums to {row.sum():g}, "
            f"and its least entry is {row.min():g}"
        )
    return table
