"""MinHash signatures of token sets."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, UInt32

from ptq._core.checks import Size, as_size

_LARGEST = np.uint32(2**32 - 1)
_BLOCK = 16


def mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection of 32-bit words in which each input bit affects each output bit.

    The shifts and multipliers are those of MurmurHash3's finaliser.
    """
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * np.uint32(multiplier)
    return x ^ (x >> 16)


class MinHash(eqx.Module):
    """signature[k] = min over the tokens x of h_k(x).

    Two sets agree at an entry with probability equal to their Jaccard similarity (Broder, 1997).
    Each h_k(x) = a_k · mix(x ^ seed) + b_k mod 2³², with a_k odd, is a permutation. Affine maps
    alone are biased on regular tokens such as consecutive integers; mixing once per token removes
    that and leaves one multiplication per (token, hash).
    """

    multipliers: UInt32[Array, " hashes"]
    offsets: UInt32[Array, " hashes"]
    seeds: UInt32[Array, "2"]

    def __init__(self, num_hashes: Size, *, key: PRNGKeyArray) -> None:
        num_hashes = as_size("num_hashes", num_hashes)
        words = jax.random.bits(key, (2, num_hashes + 1), jnp.uint32)
        self.multipliers = words[0, 1:] | np.uint32(1)
        self.offsets = words[1, 1:]
        self.seeds = words[:, 0]

    @property
    def num_hashes(self) -> int:
        return self.multipliers.shape[-1]

    def __call__(
        self, tokens: UInt32[ArrayLike, " tokens"], mask: Bool[ArrayLike, " tokens"]
    ) -> UInt32[Array, " hashes"]:
        """The signature of `tokens[mask]`. That of the empty set is 2³² − 1 throughout."""
        mixed = mix(jnp.asarray(tokens) ^ self.seeds[0])

        def lower(signature: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
            hashes = self.multipliers[:, None] * block[0] + self.offsets[:, None]
            return jnp.minimum(signature, jnp.where(block[1], hashes, _LARGEST).min(axis=1)), None

        # In one piece, XLA's CPU backend writes out all tokens x hashes values: 7 times slower.
        padding = 0, -len(mixed) % _BLOCK
        blocks = tuple(jnp.pad(x, padding).reshape(-1, _BLOCK) for x in (mixed, mask))
        empty = jnp.full(self.num_hashes, _LARGEST)
        return jax.lax.scan(lower, empty, blocks, unroll=jax.default_backend() != "cpu")[0]

    def tag(
        self, tokens: UInt32[ArrayLike, " tokens"], mask: Bool[ArrayLike, " tokens"]
    ) -> UInt32[Array, ""]:
        """A hash of the whole set, whatever its order. No token may be in it twice."""
        hashes = mix(mix(jnp.asarray(tokens) ^ self.seeds[1]) + self.seeds[0])
        return jnp.where(mask, hashes, np.uint32(0)).sum(dtype=jnp.uint32)
