"""Checks on constructor arguments, and on shapes that depend on a module's fields."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ptq._errors import ConfigError

Size = int | np.integer


def check_shape(name: str, value: Any, expected: tuple[int, ...]) -> None:
    """jaxtyping links arguments to each other, but not to the sizes that a module holds."""
    if jnp.shape(value) != expected:
        raise ValueError(f"`{name}` has shape {jnp.shape(value)}, expected {expected}")


def as_size(name: str, value: Any, low: int = 1) -> int:
    """A whole number of at least `low`. `1e6` counts as whole."""
    if not (isinstance(value, numbers.Real) and float(value).is_integer() and not value < low):
        raise ConfigError(f"{name} must be a whole number of at least {low}, got {value!r}")
    return int(value)  # pyright: ignore[reportArgumentType]


def as_rate(name: str, value: ArrayLike, high: float | int = math.inf) -> Float[Array, ""]:
    """A finite scalar in [0, high], as an array leaf. A traced value cannot be range-checked."""
    check_shape(name, value, ())
    if not isinstance(value, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        number = float(np.asarray(value))
        if not (0 <= number <= min(high, float(np.finfo(np.float32).max))):
            span = "at least 0" if high == math.inf else f"in [0, {high:g}]"
            raise ConfigError(f"{name} must be finite and {span}, got {number:g}")
    return jnp.asarray(value, jnp.float32)
