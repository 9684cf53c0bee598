"""MinHash signatures of token sets."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, UInt32

from ptq._core.branches import on_cpu
from ptq._core.checks import Size, as_size

_LARGEST = np.uint32(2**32 - 1)
_BLOCK = 16  # Tokens that are hashed at a time.


def mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """A bijection of 32-bit words in which each input bit affects each output bit.

    The shifts and multipliers are those of MurmurHash3's finaliser.
    """
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class MinHash(eqx.Module):
    """MinHash locality-sensitive hashing: signature[k] = min over the tokens x of h_k(x).

    Two sets agree at an entry with probability equal to their Jaccard similarity (Broder, 1997).
    Each h_k(x) = a_k · mix(x ^ seed) + b_k mod 2³², with a_k odd, is a permutation. Affine maps
    alone are biased on regular tokens such as consecutive integers; mixing once per token removes
    that and leaves one multiplication per (token, hash).

    Example:
        ```python
        minhash = ptq.MinHash(256, key=jax.random.key(0))
        tokens = jnp.arange(30, dtype=jnp.uint32)
        first = minhash(tokens, mask=tokens < 20)
        second = minhash(tokens, mask=tokens >= 10)
        similarity = (first == second).mean()  # About 10 / 30.
        ```
    """

    multipliers: UInt32[Array, " hashes"]
    offsets: UInt32[Array, " hashes"]
    seeds: UInt32[Array, "2"]

    def __init__(self, num_hashes: Size, *, key: PRNGKeyArray) -> None:
        num_hashes = as_size("num_hashes", num_hashes)
        words = jax.random.bits(key, (2, num_hashes + 1), jnp.uint32)
        self.multipliers = words[0, 1:] | np.uint32(1)  # Odd, so that each h_k is a permutation.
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

        def take_minimum(signature: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            block_tokens, block_mask = block
            hashes = self.multipliers[:, None] * block_tokens + self.offsets[:, None]
            smallest = jnp.where(block_mask, hashes, _LARGEST).min(axis=1)
            return jnp.minimum(signature, smallest), None

        # In one piece, XLA's CPU backend writes out all tokens x hashes values: 7 times slower.
        # An accelerator pays for each kernel, and so takes one piece.
        size = _BLOCK if on_cpu() else max(len(mixed), 1)
        padding = (0, -len(mixed) % size)
        token_blocks = jnp.pad(mixed, padding).reshape(-1, size)
        mask_blocks = jnp.pad(mask, padding).reshape(-1, size)
        empty = jnp.full(self.num_hashes, _LARGEST)
        signature, _ = jax.lax.scan(take_minimum, empty, (token_blocks, mask_blocks))
        return signature

    def tag(
        self, tokens: UInt32[ArrayLike, " tokens"], mask: Bool[ArrayLike, " tokens"]
    ) -> UInt32[Array, ""]:
        """A hash of the whole set, whatever its order. No token may be in it twice."""
        mixed = mix(jnp.asarray(tokens) ^ self.seeds[1])
        hashes = mix(mixed + self.seeds[0])
        return jnp.where(mask, hashes, np.uint32(0)).sum(dtype=jnp.uint32)
