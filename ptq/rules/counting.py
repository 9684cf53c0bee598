"""Counting events in a float32, where 2²⁴ + 1 is 2²⁴."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt32

from ptq.features.minhash import mix

_EXACT_BITS = 21  # Every event counts below 2²¹. Sums kept beside the count then keep 3 more bits.


def increment(count: Float[Array, ""], tick: UInt32[ArrayLike, ""]) -> Float[Array, ""]:
    """How much an event adds to `count`: 1 at first, and later 1 on average.

    From 2²¹ on, one event in two counts twice, from 2²² one in four counts four times, and so on.
    The hash of `tick`, which must differ from event to event, picks them, so that no cycle in the
    events can bias a weighted mean.
    """
    _, count_bits = jnp.frexp(count)
    excess_bits = jnp.clip(count_bits - _EXACT_BITS, 0, 31).astype(jnp.uint32)
    stride = np.uint32(1) << excess_bits
    remainder = mix(jnp.asarray(tick)) & (stride - np.uint32(1))  # The hash modulo the stride.
    return jnp.where(remainder == 0, stride.astype(jnp.float32), 0.0)
