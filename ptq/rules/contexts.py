"""Sorting observations into contexts, for whatever counts them."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from ptq.features.minhash import mix


def context_bins(
    tokens: UInt32[Array, "*batch tokens"], mask: Bool[Array, "*batch tokens"], num_bins: int
) -> Int[Array, "*batch"]:
    """A bin for each set of tokens. Different sets seldom share one, if there are many."""
    # The hash of 0 is 0, so without the 1 that token would count as absent.
    hashes = jnp.where(mask, mix(tokens + np.uint32(1)), np.uint32(0))
    set_hash = mix(hashes.sum(axis=-1, dtype=jnp.uint32))  # A sum ignores the tokens' order.
    return (set_hash % np.uint32(num_bins)).astype(jnp.int32)
