"""Tokens for images: from their pixels, or from an encoder's features."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped, UInt32

from ptq._core.branches import only_if
from ptq._core.checks import Size, as_rate, as_size, as_table, check_shape, one_observation
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout
from ptq.features.minhash import mix
from ptq.features.tokens import AbstractTokenizer

_LUMA = np.array([299, 587, 114], np.int32)  # Thousandths, as in ITU-R BT.601.
_RESOLUTION = 255 * 16  # Levels in [0, 1] that a fingerprint tells apart.


class PixelTokens(AbstractTokenizer):
    """A token for each position and its quantised grey level. The image's values lie in [0, 1].

    Args:
        layout: That of a grey or an RGB image.
        levels: Grey levels to tell apart. More than 256 count as 256.
    """

    shape: tuple[int, int, int] = eqx.field(static=True)
    levels: int = eqx.field(static=True)

    def __init__(self, layout: Layout, levels: Size = 64) -> None:
        if layout.extras or layout.grid_shape[2] not in (1, 3):
            raise ConfigError("PixelTokens needs the layout of a grey or an RGB image")
        self.shape = layout.grid_shape
        self.levels = min(as_size("levels", levels), 256)

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (int(np.prod(self.shape)),))
        values = jnp.clip(jnp.asarray(obs, jnp.float32), 0, 1)
        pixels = jnp.round(255 * values).astype(jnp.int32)
        # In whole numbers, so that every device rounds a pixel to the same level.
        grey = pixels
        if self.shape[2] == 3:
            grey = (pixels.reshape(-1, 3) @ _LUMA + 500) // 1000
        first_tokens = self.levels * jnp.arange(len(grey))
        tokens = first_tokens + grey * self.levels // 256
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
    prints: UInt32[Array, "2 examples"]  # Each example's fingerprint.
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
        self.encoder = encoder
        examples = jnp.asarray(examples, jnp.float32)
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

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        obs = jnp.asarray(obs, jnp.float32)
        fingerprint = _fingerprint(obs)
        matches = (self.prints[0] == fingerprint[0]) & (self.prints[1] == fingerprint[1])
        row = jnp.where(matches, jnp.arange(len(matches)), -1).max()  # −1 if none does.
        bits = self.bits[row]
        known = row >= 0
        encoder = self.encoder
        if encoder is not None:
            bits = only_if(~known, lambda: encoder(obs) > self.thresholds, known=bits)
            known = True
        # Feature i has the token 2i + 1 if it is above its threshold, and otherwise 2i.
        tokens = 2 * jnp.arange(len(bits), dtype=jnp.uint32) + bits.astype(jnp.uint32)
        mask = bits if self.sparse else jnp.ones_like(bits)
        return tokens, mask & known


def _fingerprint(obs: Float[Array, " obs"]) -> UInt32[Array, "2"]:
    """Two hashes of an observation.

    It is rounded first, since x / 255 may differ in its last bit from one program to another.
    """
    levels = jnp.round(obs * _RESOLUTION).astype(jnp.int32).astype(jnp.uint32)
    # A salt for each position, so that the sum depends on the values' order.
    salts = mix(jnp.arange(1, 2 * len(obs) + 1, dtype=jnp.uint32)).reshape(2, -1)
    return mix(levels ^ salts).sum(axis=1, dtype=jnp.uint32)
