"""Craftax and Craftax-Classic, seen as the images that the `craftax` package draws."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.kernel import outside_traces
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.craftax.games import Craftax, CraftaxClassic
from ptq.envs.craftax.shortcuts import calling
from ptq.envs.wrappers import _AbstractWrapper
from ptq.features.layout import Layout, image_layout

# For each game: the side of a tile in pixels, and the rows of tiles that show the inventory.
_SIZES = {"craftax_classic": (7, 2), "craftax": (10, 4)}


class CraftaxPixels(_AbstractWrapper):
    """A game of Craftax with its pixel observation: 63×63 in Classic, and 130×110 in the full game.

    The image is the package's own, rounded to 256 levels in [0, 1], so that a replay can store it
    as bytes. The map's tiles come first, and the inventory lies below them.

    Args:
        env: `CraftaxClassic` or `Craftax`.

    Example:
        ```python
        env = ptq.envs.make("craftax-classic-pixels")
        assert env.layout.grid_shape == (63, 63, 3)
        ```
    """

    env: AbstractEnvironment
    package: str = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment) -> None:
        if not isinstance(env, Craftax | CraftaxClassic):
            raise ConfigError(
                f"CraftaxPixels draws a game of Craftax, and this is a {type(env).__name__}: "
                "put other wrappers around it"
            )
        self.env = env
        self.package = env.package

    @property
    def tile(self) -> int:
        """The side of a tile, in pixels."""
        side, _ = _SIZES[self.package]
        return side

    @property
    def layout(self) -> Layout:
        side, inventory_rows = _SIZES[self.package]
        view = self.env.layout
        rows = side * (view.rows + inventory_rows)
        return image_layout(rows=rows, columns=side * view.columns, channels=3)

    def tiles_around_player(self, crop: Size) -> list[int]:
        """The numbers, row by row, of the central square of that side and of the inventory."""
        view = self.env.layout
        reach = as_size("crop", crop, high=view.rows) // 2
        if crop % 2 == 0:
            raise ConfigError(f"crop {crop} cannot be centred on the player: it must be odd")
        tiles = []
        for row in range(self.layout.rows // self.tile):
            for column in range(view.columns):
                distance = max(abs(row - view.rows // 2), abs(column - view.columns // 2))
                if distance <= reach or row >= view.rows:
                    tiles.append(row * view.columns + column)
        return tiles

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        state, _ = self.env.reset(key)
        return state, self._draw(state)

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        state, _ = self.env.next_episode(state, key)
        return state, self._draw(state)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state, outcome = self.env.step(state, action, key)
        return state, replace(outcome, obs=self._draw(state))

    def _draw(self, state: Any) -> Float[Array, " obs"]:
        pixels = _renderer(self.package, self.tile)(state)
        levels = jnp.clip(jnp.round(pixels), 0, 255)
        return levels.astype(jnp.float32).ravel() / 255


@functools.cache
def _renderer(package: str, tile: int) -> Callable[[Any], Array]:
    """The package's renderer, with textures that are made in memory.

    Left alone, it would make them at three sizes, and write a pickle into its own installation.
    """
    with outside_traces():
        constants = importlib.import_module(f"craftax.{package}.constants")
        renderer = importlib.import_module(f"craftax.{package}.renderer")
        load = getattr(constants, "load_all_textures_given_size", None)
        own_make = getattr(renderer, "make_craftax_pixel_renderer", None)
        if load is None or own_make is None or not hasattr(renderer, "load_all_textures"):
            raise ConfigError(
                "this installation of craftax lacks the renderer that ptq draws pixels with: "
                "install craftax==1.6.1"
            )
        textures = {tile: load(tile)}
        make = calling(own_make, {"load_all_textures": lambda: textures})
        return make(tile)
