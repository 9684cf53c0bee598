"""A count that passes 2³² without JAX's 64-bit mode."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, UInt32

from ptq._core.checks import as_size
from ptq._core.trees import replace

_WORD = 2**32


class Counter(eqx.Module):
    """An exact count, such as an agent's steps, that a module can hold as a field.

    JAX computes in 32 bits by default. An `int32` overflows after two billion steps, and a
    `float32` stops counting in ones after 2²⁴. So this keeps two unsigned words:

        count = high · 2³² + low

    Like every module, it never changes: `add` returns a new counter.

    Args:
        value: The first count.
        shape: The shape of a batch of counts, such as one for each environment.

    Example:
        ```python
        steps = ptq.Counter().add(1024)
        assert int(steps) == 1024
        assert steps.reached(1000)
        share_done = steps.to_float() / 1e6  # Unlike `int`, this works under `jit`.
        ```
    """

    high: UInt32[Array, "*batch"]
    low: UInt32[Array, "*batch"]

    def __init__(self, value: int = 0, shape: tuple[int, ...] = ()) -> None:
        high, low = _split_words(value)
        self.high = jnp.full(shape, high)
        self.low = jnp.full(shape, low)

    def add(self, amount: int) -> "Counter":
        """The counter with `amount` added to each count.

        Args:
            amount: A whole number from 0 to 2³² − 1, such as the number of environments. It is a
                Python number and not an array, so that it can be checked while JAX traces.

        Raises:
            ConfigError: `amount` is not such a number.
        """
        amount = as_size("amount", amount, low=0, high=_WORD - 1)
        low = self.low + np.uint32(amount)
        wrapped = low < self.low  # An unsigned sum falls only if it has overflowed.
        high = jnp.where(wrapped, self.high + np.uint32(1), self.high)
        return replace(self, high=high, low=low)

    def reached(self, count: int) -> Bool[Array, "*batch"] | bool:
        """Whether the count is at least this.

        For 0 the answer is Python's `True`, so that a caller can leave a branch out of its program.
        """
        if count == 0:
            return True
        high, low = _split_words(count)
        return (self.high > high) | ((self.high == high) & (self.low >= low))

    def to_float(self) -> Float[Array, "*batch"]:
        """The count in single precision, as a schedule takes it."""
        return self.high.astype(jnp.float32) * float(_WORD) + self.low.astype(jnp.float32)

    def __int__(self) -> int:
        """The exact count, on the host."""
        return int(join_words(self.high, self.low))


def join_words(high: ArrayLike, low: ArrayLike) -> np.ndarray:
    """A counter's words as 64-bit integers, on the host."""
    return np.asarray(np.asarray(high, np.int64) * _WORD + np.asarray(low, np.int64))


def _split_words(count: int) -> tuple[np.uint32, np.uint32]:
    high, low = divmod(count, _WORD)
    return np.uint32(high), np.uint32(low)
