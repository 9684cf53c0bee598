"""A count that passes 2³² without JAX's 64-bit mode."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, UInt32


class Counter(eqx.Module):
    """An unsigned 64-bit count in two words."""

    high: UInt32[Array, "*batch"]
    low: UInt32[Array, "*batch"]

    def __init__(self, value: int = 0, shape: tuple[int, ...] = ()) -> None:
        self.high, self.low = (jnp.full(shape, np.uint32(word)) for word in divmod(value, 2**32))

    def add(self, amount: int) -> "Counter":
        low = self.low + np.uint32(amount)
        high = self.high + (low < self.low).astype(jnp.uint32)
        return eqx.tree_at(lambda counter: (counter.high, counter.low), self, (high, low))

    def reached(self, count: int) -> Bool[Array, "*batch"] | bool:
        """Whether the count is at least this. For 0, that is known while tracing."""
        high, low = map(np.uint32, divmod(count, 2**32))
        return count == 0 or (self.high > high) | ((self.high == high) & (self.low >= low))

    def to_float(self) -> Float[Array, "*batch"]:
        return self.high.astype(jnp.float32) * 2.0**32 + self.low.astype(jnp.float32)

    def __int__(self) -> int:
        return int(join_words(self.high, self.low))


def join_words(high: ArrayLike, low: ArrayLike) -> np.ndarray:
    """A counter's words as 64-bit integers, on the host."""
    return np.asarray(np.asarray(high, np.int64) * 2**32 + np.asarray(low, np.int64))
