"""Tokens for images that are made of tiles."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Shaped, UInt32

from ptq._core.checks import Size, as_size, check_shape, one_observation
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout
from ptq.features.minhash import mix
from ptq.features.tokens import AbstractTokenizer


class PatchTokens(AbstractTokenizer):
    """A token for each square patch of an image: its place, and a hash of its pattern.

    The pattern says which of the patch's pixels are brighter than its mean. So a sprite has one
    token wherever the light is even, and needs no label and no training. Noise changes the token,
    and all patches of one flat colour share theirs.

    Args:
        layout: That of an image, whose values lie in [0, 1].
        side: Of a patch, in pixels. It must divide the image's height and width.
        patches: The numbers of the patches to keep, counted row by row. By default all.

    Example:
        ```python
        env = ptq.envs.make("craftax-classic-pixels")
        tokenizer = ptq.PatchTokens(env.layout, env.tile, env.tiles_around_player(3))
        ```
    """

    shape: tuple[int, int, int] = eqx.field(static=True)
    side: int = eqx.field(static=True)
    patches: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, layout: Layout, side: Size, patches: Sequence[Size] | None = None) -> None:
        self.shape = layout.grid_shape
        self.side = as_size("side", side)
        if layout.extras or not layout.cell:
            raise ConfigError("PatchTokens needs the layout of an image")
        if layout.rows % self.side or layout.columns % self.side:
            raise ConfigError(
                f"patches of side {side} do not fill a {layout.rows}x{layout.columns} image"
            )
        count = layout.rows * layout.columns // self.side**2
        chosen = range(count) if patches is None else patches
        as_size("the number of patches", len(chosen))
        numbers = {as_size("a patch", number, low=0, high=count - 1) for number in chosen}
        self.patches = tuple(sorted(numbers))

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        rows, columns, channels = self.shape
        check_shape("obs", obs, (rows * columns * channels,))
        # In whole numbers, so that every device compares a pixel with the mean alike.
        levels = jnp.round(255 * jnp.asarray(obs, jnp.float32)).astype(jnp.int32)
        brightness = levels.reshape(self.shape).sum(axis=-1)
        area = self.side**2
        blocks = brightness.reshape(rows // self.side, self.side, -1, self.side).swapaxes(1, 2)
        patches = blocks.reshape(-1, area)[np.array(self.patches)]
        is_bright = area * patches > patches.sum(axis=1, keepdims=True)

        salts = mix(jnp.arange(1, area + 1, dtype=jnp.uint32))
        patterns = jnp.where(is_bright, salts, 0).sum(axis=1, dtype=jnp.uint32)
        # Each place has a range of tokens to itself, so no token is in the set twice.
        count = len(self.patches)
        range_size = np.uint32(2**31 // count)
        tokens = patterns % range_size + range_size * np.arange(count, dtype=np.uint32)
        return tokens, jnp.ones(count, bool)
