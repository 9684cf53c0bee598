"""What an agent in a grid has before it, and what a step visibly did."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ptq.features.centred import HEADINGS, check_centred, heading_start, scalar_levels, scalars_of
from ptq.features.layout import Layout


class Scene(NamedTuple):
    """An observation, read field by field.

    Attributes:
        terrain: The level of the terrain in each cell.
        heading: Which way the agent faces: left, right, up or down.
        is_faced: Marks the cell before it.
        faced: The channels of that cell.
        around: The channels that are on in any cell which touches the agent's.
        levels: Of the scalars after the grid.
        is_full: Marks those at their top level.
    """

    terrain: Int[Array, " cells"]
    heading: Bool[Array, "4"]
    is_faced: Bool[Array, " cells"]
    faced: Bool[Array, " channels"]
    around: Bool[Array, " channels"]
    levels: Int[Array, " scalars"]
    is_full: Bool[Array, " scalars"]


class Effect(NamedTuple):
    """What differs between two scenes, whether or not the action was the cause.

    Attributes:
        turned: The new heading, if it is new.
        rose: These scalars went up.
        fell: These went down.
        moved: The terrain changed beyond the faced cell.
        appeared: The faced cell's new terrain, if the agent stayed as it was.
    """

    turned: Bool[Array, "4"]
    rose: Bool[Array, " scalars"]
    fell: Bool[Array, " scalars"]
    moved: Bool[Array, "1"]
    appeared: Bool[Array, " levels"]


class Effects(eqx.Module):
    """Detects the visible effects of actions, in a grid that is centred on the player.

    Attributes:
        layout: The environment's.
        terrain: The one-hot field of the cells that says what the ground is.
        facing: The one-hot field that says whether the agent faces left, right, up or down. These
            two are as in Craftax.
    """

    layout: Layout = eqx.field(static=True)
    terrain: str = eqx.field(static=True, default="block")
    facing: str = eqx.field(static=True, default="direction")

    def __check_init__(self) -> None:
        check_centred(self.layout, self.facing)
        self.layout.channels_of(self.terrain)

    @property
    def terrain_channels(self) -> range:
        return self.layout.channels_of(self.terrain)

    @property
    def num_scalars(self) -> int:
        return len(scalars_of(self.layout))

    def scene(self, obs: Float[Array, " obs"]) -> Scene:
        """One observation's."""
        rows, columns, channels = self.layout.grid_shape
        grid = obs[: rows * columns * channels].reshape(rows * columns, channels)
        centre = rows * columns // 2
        own = self.terrain_channels
        terrain = grid[:, own.start : own.stop] @ jnp.arange(len(own), dtype=jnp.float32)

        start = heading_start(self.layout, self.facing)
        heading = obs[start : start + len(HEADINGS)] > 0.5
        neighbours = np.array([centre + down * columns + across for down, across in HEADINGS])
        faced_cell = jnp.where(heading, neighbours, 0).sum()
        steps = (-1, 0, 1)
        touching = [centre + down * columns + across for down in steps for across in steps]
        touching.remove(centre)
        levels = scalar_levels(self.layout, obs).astype(jnp.int32)
        top_levels = [field.levels - 1 for field in scalars_of(self.layout).values()]
        return Scene(
            terrain=jnp.round(terrain).astype(jnp.int32),
            heading=heading,
            is_faced=jnp.arange(rows * columns) == faced_cell,
            faced=grid[faced_cell] > 0.5,
            around=(grid[np.array(touching)] > 0.5).any(axis=0),
            levels=levels,
            is_full=levels >= np.array(top_levels, np.int32),
        )

    def between(self, before: Scene, after: Scene) -> Effect:
        """The effect of the step from one scene to the next."""
        changed = before.terrain != after.terrain
        turned = after.heading & ~before.heading
        moved = (changed & ~before.is_faced).any(keepdims=True)
        own = self.terrain_channels
        is_new = after.faced[own.start : own.stop] & ~before.faced[own.start : own.stop]
        return Effect(
            turned=turned,
            rose=after.levels > before.levels,
            fell=after.levels < before.levels,
            moved=moved,
            appeared=is_new & ~moved & ~turned.any(),
        )
