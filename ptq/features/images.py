"""Tokens for images: from their pixels, or from an encoder's features."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped, UInt32

from ptq._core.checks import Size, as_rate, as_size, as_table, check_shape
from ptq._core.errors import ConfigError
from ptq._core.kernel import only_if
from ptq.features.layout import Layout
from ptq.features.minhash import mix
from ptq.features.tokens import AbstractTokenizer

_LUMA = np.array([299, 587, 114], np.int32)  # Thousandths, as in ITU-R BT.601.
_RESOLUTION = 255 * 16


class PixelTokens(AbstractTokenizer):
    """A token for each position and its quantised grey level. The image's values lie in [0, 1]."""

    shape: tuple[int, int, int] = eqx.field(static=True)
    levels: int = eqx.field(static=True)

    def __init__(self, layout: Layout, levels: Size = 64) -> None:
        if layout.extras or layout.grid_shape[2] not in (1, 3):
            raise ConfigError("PixelTokens needs the layout of a grey or an RGB image")
        self.shape, self.levels = layout.grid_shape, min(as_size("levels", levels), 256)

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (int(np.prod(self.shape)),))
        pixels = jnp.round(255 * jnp.clip(jnp.asarray(obs, jnp.float32), 0, 1)).astype(jnp.int32)
        grey = pixels if self.shape[2] == 1 else (pixels.reshape(-1, 3) @ _LUMA + 500) // 1000
        tokens = self.levels * jnp.arange(len(grey)) + grey * self.levels // 256
        return tokens.astype(jnp.uint32), jnp.ones(len(grey), bool)


class EncoderTokens(AbstractTokenizer):
    """A token for each of an encoder's features: its index, and whether it is above its median.

    The medians are taken over `examples`, whose bits are kept, so a task that shows only those
    never runs the encoder. Observations within 1/8000 of an example in every value may count as it.

    Args:
        encoder: A JAX function from one observation to a vector. The arrays of an Equinox module
            are saved with the agent. With `None`, other observations have no tokens.
        examples: Observations, as `[examples, obs]`.
        features: The examples' features, if they are known. Any library may have computed them.
        active: If given, a feature's threshold is the level that this share of the examples exceed,
            and only features above it are tokens. Unrelated observations then share few tokens,
            where with a token for every bit they share half.
    """

    encoder: Callable[[Array], Array] | None
    thresholds: Float[Array, " features"]
    prints: UInt32[Array, "2 examples"]
    bits: Bool[Array, "examples features"]
    sparse: bool = eqx.field(static=True)

    def __init__(
        self,
        encoder: Callable[[Array], Array] | None,
        examples: Any,
        features: Any = None,
        *,
        active: ArrayLike | None = None,
    ) -> None:
        self.encoder, examples = encoder, jnp.asarray(examples, jnp.float32)
        if examples.ndim != 2 or not len(examples):
            raise ConfigError(f"examples has shape {examples.shape}, expected (examples, obs)")
        if features is not None:
            features = jnp.asarray(as_table("features", features), jnp.float32)
        elif encoder is None:
            raise ConfigError("EncoderTokens needs an encoder, or the examples' features")
        else:
            features = jax.lax.map(lambda obs: encoder(obs), examples, batch_size=250)
        if features.ndim != 2 or len(features) != len(examples) or not features.size:
            raise ConfigError(
                f"the features have shape {features.shape}, expected ({len(examples)}, features)"
            )
        self.sparse = active is not None
        share = as_rate("active", 0.5 if active is None else active, high=1)
        self.thresholds = jnp.quantile(features.astype(jnp.float32), 1 - share, axis=0)
        self.prints = jax.jit(jax.vmap(_fingerprint, out_axes=1))(examples)
        self.bits = features > self.thresholds

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        obs = jnp.asarray(obs, jnp.float32)
        words = _fingerprint(obs)
        same = (self.prints[0] == words[0]) & (self.prints[1] == words[1])
        row = jnp.where(same, jnp.arange(len(same)), -1).max()
        bits, known = self.bits[row], row >= 0
        if self.encoder is not None:
            arrays, static = eqx.partition(self.encoder, eqx.is_array)

            def encode(arrays: Any, thresholds: Array, obs: Array) -> Array:
                return eqx.combine(arrays, static)(obs) > thresholds

            bits, known = only_if(~known, encode, (arrays, self.thresholds, obs), bits), True
        tokens = 2 * jnp.arange(len(bits), dtype=jnp.uint32) + bits.astype(jnp.uint32)
        return tokens, (bits | (not self.sparse)) & known


def _fingerprint(obs: Float[Array, " obs"]) -> UInt32[Array, "2"]:
    """Rounded first, since x / 255 may differ in its last bit from one program to another."""
    levels = jnp.round(obs * _RESOLUTION).astype(jnp.int32).astype(jnp.uint32)
    salts = mix(jnp.arange(1, 2 * len(obs) + 1, dtype=jnp.uint32)).reshape(2, -1)
    return mix(levels ^ salts).sum(axis=1, dtype=jnp.uint32)
