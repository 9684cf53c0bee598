"""Tokens for vectors of continuous values."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Shaped, UInt32

from ptq._core.checks import Size, as_size, check_shape, one_observation
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, Scalar
from ptq.features.tokens import AbstractTokenizer


class TileTokens(AbstractTokenizer):
    """Tile coding: for each value and each of several tilings, a token for the tile that it is in.

    The tilings are evenly shifted, so two values a share f of a tile apart have 1 − f of their
    tokens in common. A MinHash band then joins tiles of several values, as tile coding does. Tiles
    go on past a value's range. A one-hot field counts as one value, whose levels share no token.

    Args:
        layout: The environment's description of its observation, which must have no grid.
        tiles: Tiles across the range that the layout gives each value.
        tilings: Number of tilings.

    Example:
        ```python
        env = ptq.envs.make("MountainCar-v0")
        tokenizer = ptq.TileTokens(env.layout, tiles=8, tilings=4)
        ```
    """

    layout: Layout = eqx.field(static=True)
    tiles: int = eqx.field(static=True)
    tilings: int = eqx.field(static=True)

    def __init__(self, layout: Layout, tiles: Size = 8, tilings: Size = 4) -> None:
        if np.prod(layout.grid_shape) or not layout.extras:
            raise ConfigError("TileTokens needs a layout of values without a grid: see GridTokens")
        self.layout = layout
        self.tiles = as_size("tiles", tiles, high=2**20)
        self.tilings = as_size("tilings", tilings, high=4096)

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (self.layout.size,))
        obs = jnp.asarray(obs, jnp.float32)
        positions = []  # Of each field, in tiles.
        start = 0
        for field in self.layout.extras:
            if isinstance(field, Scalar):
                span = field.step * max(field.levels - 1, 1)
                position = (obs[start] - field.low) * (self.tiles / span)
            else:
                is_set = obs[start : start + field.size] > 0.5
                # Tile 0 stands for no level, and tile k + 1 for level k.
                position = jnp.argmax(jnp.pad(is_set, (1, 0)))
            positions.append(position)
            start += field.size

        shifts = np.arange(self.tilings, dtype=np.float32) / self.tilings
        shifted = jnp.array(positions, jnp.float32)[:, None] + shifts
        tiles = jnp.floor(shifted).astype(jnp.int32).ravel()
        # Each tiling of each field has a range of tokens to itself, in which its tiles wrap round.
        range_size = np.uint32(2**31 // len(tiles))
        first_tokens = range_size * np.arange(len(tiles), dtype=np.uint32)
        tokens = tiles.astype(jnp.uint32) % range_size + first_tokens
        return tokens, jnp.ones(len(tokens), bool)
