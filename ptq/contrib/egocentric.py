"""Hand-made egocentric features of a grid."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq.features.centred import (
    HEADINGS,
    as_moves,
    check_centred,
    has_one_hot_cells,
    heading_of,
    heading_start,
    scalar_levels,
    scalars_of,
)
from ptq.features.layout import Layout, OneHot, Scalar, extras_by_start
from ptq.features.perception import AbstractPerception, Symmetry

# A heading or a step in the grid is (row, column). One as the agent sees it is (ahead, right).
_UP = (-1, 0)
_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))  # Ahead, behind, right and left.
_THRESHOLDS = (1, 2, 4)
_FADE = 0.75  # Of a cell's nearness, with each step away.


class EgocentricView(AbstractPerception):
    """Hand-made egocentric features of a grid: rotated with the player, and detailed nearby.

    The features, all multiples of 1/255 in [0, 1], are in order:

    - Each channel of each cell within `radius` steps, the faced cell first.
    - For ahead, behind, right and left, how near each channel is in that half of the grid: the
      most of 0.75^(steps − 1) over the cells that have it.
    - For each scalar after the grid, whether its level is at least 1, 2 and 4, and its share of
      the top level. Then the other one-hot fields, as they are.

    The four moves become ahead, behind, right and left. Other actions keep their numbers.

    Args:
        layout: The environment's. Its cells must be one-hot.
        num_actions: The environment's.
        radius: How many steps away cells are still told apart.
        facing: The one-hot field that says whether the agent faces left, right, up or down.
        moves: The actions that move left, right, up and down. These two are as in Craftax.
        turn: If false, ahead is always up, and `facing` is a feature.
        own_cell: Also tell apart the cell that the agent stands on, after the others.

    Example:
        ```python
        env = ptq.envs.CraftaxClassic()
        view = ptq.EgocentricView(env.layout, env.num_actions)
        _, obs = env.reset(jax.random.key(0))
        features = view(obs, view.blank())  # As `view.layout` describes them.
        ```
    """

    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    radius: int = eqx.field(static=True)
    facing: str = eqx.field(static=True)
    moves: tuple[int, ...] = eqx.field(static=True)
    turn: bool = eqx.field(static=True)
    own_cell: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        radius: Size = 2,
        *,
        facing: str = "direction",
        moves: Sequence[Size] = (1, 2, 3, 4),
        turn: bool = True,
        own_cell: bool = False,
    ) -> None:
        check_centred(layout, facing)
        if not has_one_hot_cells(layout):
            raise ConfigError("an egocentric view needs a grid whose cells are one-hot")
        self.source = layout
        self.facing = facing
        self.turn = turn
        self.own_cell = own_cell
        self.num_actions = as_size("num_actions", num_actions)
        self.radius = as_size("radius", radius, high=min(layout.rows, layout.columns) // 2)
        self.moves = as_moves(moves, self.num_actions)

    @property
    def layout(self) -> Layout:
        per_scalar = len(_THRESHOLDS) + 1
        size = self._grid_size + per_scalar * len(self._scalars) + len(self._flags)
        fields = tuple(Scalar(str(index), levels=256, step=1 / 255) for index in range(size))
        return Layout(extras=fields)

    @property
    def near(self) -> range:
        """The features of the cells that are told apart."""
        return range(len(self._near_cells) * self._channels)

    @property
    def faced(self) -> range:
        """The features of the cell ahead."""
        return range(self._channels)

    @property
    def underfoot(self) -> range:
        """The features of the agent's own cell. There are none without `own_cell`."""
        end = self.near.stop
        return range(end - self._channels if self.own_cell else end, end)

    @property
    def around(self) -> list[list[int]]:
        """For each channel, its features in the cells that touch the agent's."""
        touching = [
            cell
            for cell, (ahead, right) in enumerate(self._near_cells)
            if max(abs(ahead), abs(right)) == 1
        ]
        channels = self._channels
        return [[cell * channels + channel for cell in touching] for channel in range(channels)]

    def at_least(self, level: int) -> range:
        """The features that say which scalars have reached a level: 1, 2 or 4."""
        if level not in _THRESHOLDS:
            raise ConfigError(f"level must be 1, 2 or 4, got {level}")
        start = self._grid_size + _THRESHOLDS.index(level) * len(self._scalars)
        return range(start, start + len(self._scalars))

    def share(self, name: str) -> int:
        """The feature that gives the scalar of this name as a share of its top level."""
        return self._grid_size + len(_THRESHOLDS) * len(self._scalars) + self._number_of(name)

    def has(self, name: str) -> int:
        """The feature that says whether the scalar of this name has reached level 1."""
        return self.at_least(1)[self._number_of(name)]

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: Any) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        obs = jnp.asarray(obs, jnp.float32)
        flags = obs[np.array(self._flags, int)]
        features = jnp.concatenate([self._grid_features(obs), self._scalar_features(obs), flags])
        # Multiples of 1/255 lose nothing in a replay that stores bytes.
        return jnp.round(features * 255) / 255

    def actions(self, obs: Shaped[ArrayLike, " obs"]) -> Int[Array, " actions"]:
        table = np.tile(np.arange(self.num_actions, dtype=np.int32), (len(HEADINGS), 1))
        for heading, (down, across) in enumerate(HEADINGS):
            for move, (ahead, right) in zip(self.moves, _SIDES, strict=True):
                step = (ahead * down + right * across, ahead * across - right * down)
                table[heading, move] = self.moves[HEADINGS.index(step)]
        return jnp.asarray(table)[self._heading(jnp.asarray(obs))]

    def mirror(self) -> Symmetry:
        # The grid's features come in blocks of channels: one for each near cell, then each side.
        cells = self._near_cells
        blocks = [cells.index((ahead, -right)) for ahead, right in cells]
        blocks += [len(cells) + _SIDES.index((ahead, -right)) for ahead, right in _SIDES]
        block_starts = self._channels * np.array(blocks)
        features = np.arange(self.layout.size)
        features[: self._grid_size] = (block_starts[:, None] + np.arange(self._channels)).ravel()
        if not self.turn:  # The first two levels of `facing` are left and right.
            first_flag = len(features) - len(self._flags)
            faces_left = first_flag + self._flags.index(heading_start(self.source, self.facing))
            faces_right = faces_left + 1
            features[faces_left] = faces_right
            features[faces_right] = faces_left

        _, _, move_right, move_left = self.moves  # For the learner they are in `_SIDES`' order.
        actions = np.arange(self.num_actions)
        actions[move_right] = move_left
        actions[move_left] = move_right
        return Symmetry(features=tuple(features.tolist()), actions=tuple(actions.tolist()))

    def _number_of(self, name: str) -> int:
        """Which of the scalars has this name."""
        names = [field.name for field in self._scalars.values()]
        if name not in names:
            raise ConfigError(f"the layout has no scalar named {name!r}, only {', '.join(names)}")
        return names.index(name)

    def _grid_features(self, obs: Float[Array, " obs"]) -> Float[Array, " features"]:
        """The near cells' channels, and then each channel's nearness on each side."""
        grid = obs[: math.prod(self.source.grid_shape)].reshape(-1, self._channels)
        # The grid is never rotated: the heading picks a row of tables that are made while tracing.
        heading = self._heading(obs)
        cell_table, nearness_table = self._tables_by_heading()
        near_cells = jnp.asarray(cell_table)[heading]
        nearness = jnp.asarray(nearness_table)[heading]
        weighted = nearness.T[:, :, None] * grid[:, None]  # [cells, sides, channels]
        nearest = _max_over_rows(weighted)
        return jnp.concatenate([grid[near_cells].ravel(), nearest.ravel()])

    def _scalar_features(self, obs: Float[Array, " obs"]) -> Float[Array, " features"]:
        """Whether each scalar has reached each threshold, and then its share of its top level."""
        fields = self._scalars.values()
        top_levels = np.array([max(field.levels - 1, 1) for field in fields], np.float32)
        levels = scalar_levels(self.source, obs)
        features = [(levels >= threshold).astype(jnp.float32) for threshold in _THRESHOLDS]
        features.append(jnp.clip(levels / top_levels, 0, 1))
        return jnp.concatenate(features)

    def _heading(self, obs: Shaped[Array, " obs"]) -> Int[Array, ""]:
        """Which of `HEADINGS` counts as ahead."""
        if not self.turn:
            return jnp.int32(HEADINGS.index(_UP))
        return heading_of(self.source, self.facing, obs)

    def _tables_by_heading(
        self,
    ) -> tuple[Int[np.ndarray, "headings near"], Float[np.ndarray, "headings sides cells"]]:
        """Each near cell's index in the grid, and each grid cell's nearness on each side."""
        grid_shape = (self.source.rows, self.source.columns)
        centre = np.array(grid_shape) // 2
        offsets = np.array(list(np.ndindex(grid_shape))) - centre
        distances = np.abs(offsets).sum(axis=1)
        fading = _FADE ** (distances - 1.0)
        indices = []
        nearness = []
        for down, across in HEADINGS:
            rotation = np.array([[down, across], [across, -down]])
            turned = offsets @ rotation  # Each cell as (ahead, right).
            indices.append([turned.tolist().index(list(cell)) for cell in self._near_cells])
            nearness.append([np.where(turned @ side > 0, fading, 0.0) for side in _SIDES])
        return np.array(indices, np.int32), np.array(nearness, np.float32)

    @property
    def _near_cells(self) -> list[tuple[int, int]]:
        """The cells within `radius`, as (ahead, right): nearest first, then furthest ahead."""

        def rank(cell: tuple[int, int]) -> tuple[int, int]:
            ahead, right = cell
            return abs(ahead) + abs(right), -ahead

        span = range(-self.radius, self.radius + 1)
        cells = [
            (ahead, right)
            for ahead in span
            for right in span
            if 0 < abs(ahead) + abs(right) <= self.radius
        ]
        own = [(0, 0)] if self.own_cell else []
        return sorted(cells, key=rank) + own

    @property
    def _channels(self) -> int:
        return self.source.grid_shape[2]

    @property
    def _grid_size(self) -> int:
        """How many features come from the grid."""
        return (len(self._near_cells) + len(_SIDES)) * self._channels

    @property
    def _scalars(self) -> dict[int, Scalar]:
        return scalars_of(self.source)

    @property
    def _flags(self) -> list[int]:
        """The indices in an observation of the one-hot values that are passed on as they are."""
        indices = []
        for start, field in extras_by_start(self.source).items():
            used_for_turning = self.turn and field.name == self.facing
            if isinstance(field, OneHot) and not used_for_turning:
                indices += range(start, start + field.levels)
        return indices


def _max_over_rows(x: Float[Array, "rows *shape"]) -> Float[Array, "*shape"]:
    """`x.max(axis=0)`, by halves. XLA's CPU reduction is ten times slower at this size."""
    while len(x) > 1:
        # Of an odd number of rows, both halves hold the middle one.
        first_half = x[: (len(x) + 1) // 2]
        second_half = x[len(x) // 2 :]
        x = jnp.maximum(first_half, second_half)
    return x[0]
