"""Refusing an array that could not fit, before it is allocated and the machine starts to swap."""

import math

import psutil

from ptq._core.deferred import jax
from ptq._core.errors import ConfigError

COPIES_HELD = 3  # A run holds an array as built, in training and being saved.
_GIB = 2**30


def require_room(name: str, shape: tuple[int, ...], itemsize: int = 4) -> None:
    """An accelerator's allocator refuses at once by itself, so this is only for the CPU."""
    needed = COPIES_HELD * math.prod(shape) * itemsize
    if needed < _GIB or jax.default_backend() != "cpu":
        return
    total = psutil.virtual_memory().total
    if needed > total:
        raise ConfigError(
            f"too large for memory: {name} of shape {shape} would need about "
            f"{needed / _GIB:,.1f} GiB, and the machine has {total / _GIB:,.1f} GiB"
        )
