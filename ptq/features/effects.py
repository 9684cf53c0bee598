"""What an agent in a grid has before it, and what a step visibly did."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar, extras_by_start

_HEADINGS = ((0, -1), (0, 1), (-1, 0), (1, 0))  # Left, right, up and down, as (row, column).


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
    """Reads scenes and effects from observations that are centred on an agent with a heading.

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
        layout = self.layout
        if min(layout.rows, layout.columns) < 3 or layout.rows % 2 == 0 or layout.columns % 2 == 0:
            raise ConfigError(f"a {layout.rows}x{layout.columns} grid has no centre to look from")
        layout.channels_of(self.terrain)
        if OneHot(self.facing, len(_HEADINGS)) not in layout.extras:
            raise ConfigError(
                f"the layout has no one-hot field of four levels named {self.facing!r}"
            )

    @property
    def terrain_channels(self) -> range:
        return self.layout.channels_of(self.terrain)

    @property
    def num_scalars(self) -> int:
        return len(self._scalars)

    def scene(self, obs: Float[Array, " obs"]) -> Scene:
        """One observation's."""
        rows, columns, channels = self.layout.grid_shape
        grid = obs[: rows * columns * channels].reshape(rows * columns, channels)
        centre = rows * columns // 2
        own = self.terrain_channels
        terrain = grid[:, own.start : own.stop] @ jnp.arange(len(own), dtype=jnp.float32)

        start = self._starts[OneHot(self.facing, len(_HEADINGS))]
        heading = obs[start : start + len(_HEADINGS)] > 0.5
        neighbours = np.array([centre + down * columns + across for down, across in _HEADINGS])
        faced_cell = jnp.where(heading, neighbours, 0).sum()
        steps = (-1, 0, 1)
        touching = [centre + down * columns + across for down in steps for across in steps]
        touching.remove(centre)
        levels = self._levels(obs)
        return Scene(
            terrain=jnp.round(terrain).astype(jnp.int32),
            heading=heading,
            is_faced=jnp.arange(rows * columns) == faced_cell,
            faced=grid[faced_cell] > 0.5,
            around=(grid[np.array(touching)] > 0.5).any(axis=0),
            levels=levels,
            is_full=levels >= np.array([field.levels - 1 for field in self._scalars], np.int32),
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

    def _levels(self, obs: Float[Array, " obs"]) -> Int[Array, " scalars"]:
        fields = self._scalars
        values = obs[np.array([self._starts[field] for field in fields], int)]
        lows = np.array([field.low for field in fields], np.float32)
        steps = np.array([field.step for field in fields], np.float32)
        levels = (values - lows) / steps
        if any(field.power != 1 for field in fields):
            levels = levels ** np.array([field.power for field in fields], np.float32)
        return jnp.round(levels).astype(jnp.int32)

    @property
    def _scalars(self) -> list[Scalar]:
        return [field for field in self.layout.extras if isinstance(field, Scalar)]

    @property
    def _starts(self) -> dict[Scalar | OneHot, int]:
        """Where each field after the grid starts in an observation."""
        return {field: start for start, field in extras_by_start(self.layout).items()}
