"""What an agent makes of its observations before any part learns from them."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar

_FACINGS = (0, -1), (0, 1), (-1, 0), (1, 0)  # Left, right, up and down, as (row, column).
_SIDES = (1, 0), (-1, 0), (0, 1), (0, -1)  # Ahead, behind, right and left, as (ahead, right).
_THRESHOLDS = 1, 2, 4
_FADE = 0.75


class Symmetry(NamedTuple):
    """A change that leaves a task as it was: `x[features]` for x, and `actions[a]` for a."""

    features: tuple[int, ...]
    actions: tuple[int, ...]


class AbstractPerception(eqx.Module):
    """Turns observations into features, and may keep a memory of the episode to do so.

    It learns nothing, and is given only what the agent saw, did and earned.
    """

    @property
    @abc.abstractmethod
    def layout(self) -> Layout:
        """Describes the features."""

    @abc.abstractmethod
    def __call__(self, obs: Shaped[ArrayLike, "..."], memory: Any) -> Float[Array, " features"]:
        """The features of one observation."""

    @abc.abstractmethod
    def actions(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, " actions"]:
        """The environment's number for each of the learner's actions: a permutation."""

    def mirror(self) -> Symmetry:
        """How the features and the learner's actions change when left and right are swapped."""
        raise ConfigError(f"{type(self).__name__} has no mirror image")

    def blank(self) -> Any:
        """The memory at the start of an episode. By default there is none."""
        return None

    def remember(
        self,
        memory: Any,
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Any:
        """The memory after the learner took `action` on `features`."""
        return memory


class EgocentricView(AbstractPerception):
    """A grid as seen by the agent in its centre: turned so that it faces ahead, and sharp nearby.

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
    """

    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    radius: int = eqx.field(static=True)
    facing: str = eqx.field(static=True)
    moves: tuple[int, ...] = eqx.field(static=True)
    turn: bool = eqx.field(static=True)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        radius: Size = 2,
        *,
        facing: str = "direction",
        moves: Sequence[Size] = (1, 2, 3, 4),
        turn: bool = True,
    ) -> None:
        if not layout.rows % 2 == layout.columns % 2 == 1 or not layout.cell:
            raise ConfigError(f"a {layout.rows}x{layout.columns} grid has no centre to look from")
        if not all(isinstance(field, OneHot) for field in layout.cell):
            raise ConfigError("an egocentric view needs a grid whose cells are one-hot")
        if OneHot(facing, 4) not in layout.extras:
            raise ConfigError(f"the layout has no one-hot field of four levels named {facing!r}")
        self.source, self.facing, self.turn = layout, facing, turn
        self.num_actions = as_size("num_actions", num_actions)
        self.radius = as_size("radius", radius, high=min(layout.rows, layout.columns) // 2)
        self.moves = tuple(as_size("moves", move, 0, self.num_actions - 1) for move in moves)
        if len(self.moves) != 4 or len(set(self.moves)) != 4:
            raise ConfigError(f"moves must be four different actions, got {self.moves}")

    @property
    def layout(self) -> Layout:
        size = self._grid_size + (len(_THRESHOLDS) + 1) * len(self._scalars) + len(self._flags)
        return _byte_layout(size)

    @property
    def near(self) -> range:
        """The features of the cells that are told apart."""
        return range(len(self._places) * self.source.grid_shape[2])

    @property
    def faced(self) -> range:
        """The features of the cell ahead."""
        return range(self.source.grid_shape[2])

    @property
    def around(self) -> list[list[int]]:
        """For each channel, its features in the cells that touch the agent's."""
        touching = [i for i, place in enumerate(self._places) if max(map(abs, place)) == 1]
        return [[i * len(self.faced) + channel for i in touching] for channel in self.faced]

    def at_least(self, level: int) -> range:
        """The features that say which scalars have reached a level: 1, 2 or 4."""
        if level not in _THRESHOLDS:
            raise ConfigError(f"level must be 1, 2 or 4, got {level}")
        start = self._grid_size + _THRESHOLDS.index(level) * len(self._scalars)
        return range(start, start + len(self._scalars))

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: Any) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        obs, shape = jnp.asarray(obs, jnp.float32), self.source.grid_shape
        grid = obs[: math.prod(shape)].reshape(-1, shape[2])
        cells, nearness = (jnp.asarray(table)[self._heading(obs)] for table in self._frames())
        halves = _most(nearness.T[:, :, None] * grid[:, None])

        def column(name: str) -> np.ndarray:
            return np.array([getattr(field, name) for field in self._scalars.values()], np.float32)

        steps = (obs[np.array([*self._scalars], int)] - column("low")) / column("step")
        levels = jnp.round(steps ** column("power"))
        shares = jnp.clip(levels / np.maximum(column("levels") - 1, 1), 0, 1)
        codes = [(levels >= level).astype(jnp.float32) for level in _THRESHOLDS]
        flags = obs[np.array(self._flags, int)]
        parts = grid[cells].ravel(), halves.ravel(), *codes, shares, flags
        return jnp.round(jnp.concatenate(parts) * 255) / 255

    def actions(self, obs: Shaped[ArrayLike, " obs"]) -> Int[Array, " actions"]:
        table = np.tile(np.arange(self.num_actions, dtype=np.int32), (len(_FACINGS), 1))
        for row, (down, across) in zip(table, _FACINGS, strict=True):
            steps = [(a * down + r * across, a * across - r * down) for a, r in _SIDES]
            row[[*self.moves]] = [self.moves[_FACINGS.index(step)] for step in steps]
        return jnp.asarray(table)[self._heading(jnp.asarray(obs))]

    def mirror(self) -> Symmetry:
        features, channels = np.arange(self.layout.size), self.source.grid_shape[2]
        order = [self._places.index((ahead, -right)) for ahead, right in self._places]
        order += [len(order) + _SIDES.index((ahead, -right)) for ahead, right in _SIDES]
        features[: self._grid_size] = (channels * np.c_[order] + np.arange(channels)).ravel()
        if not self.turn:  # The first two levels of `facing` are left and right.
            left = len(features) - len(self._flags) + self._flags.index(self._facing_start)
            features[[left, left + 1]] = left + 1, left
        actions = np.arange(self.num_actions)
        actions[[*self.moves[2:]]] = self.moves[:1:-1]
        return Symmetry(tuple(features.tolist()), tuple(actions.tolist()))

    def _heading(self, obs: Shaped[Array, " obs"]) -> Int[Array, ""]:
        if not self.turn:
            return jnp.int32(_FACINGS.index((-1, 0)))
        return jnp.argmax(obs[self._facing_start :][:4])

    @property
    def _facing_start(self) -> int:
        return next(i for i, field in self._extras.items() if field == OneHot(self.facing, 4))

    def _frames(self) -> tuple[np.ndarray, np.ndarray]:
        """For each heading: the cell at each near place, and each cell's nearness on each side."""
        centre = np.array([self.source.rows, self.source.columns]) // 2
        offsets = np.argwhere(np.ones(2 * centre + 1)) - centre
        fading = _FADE ** (np.abs(offsets).sum(axis=1) - 1.0)
        cells, nearness = [], []
        for down, across in _FACINGS:
            turned = offsets @ np.array([[down, across], [across, -down]])
            cells.append([turned.tolist().index([*place]) for place in self._places])
            nearness.append([fading * (turned @ side > 0) for side in _SIDES])
        return np.array(cells, np.int32), np.array(nearness, np.float32)

    @property
    def _places(self) -> list[tuple[int, int]]:
        span = range(-self.radius, self.radius + 1)
        places = [(a, r) for a in span for r in span if 0 < abs(a) + abs(r) <= self.radius]
        return sorted(places, key=lambda place: (abs(place[0]) + abs(place[1]), -place[0]))

    @property
    def _grid_size(self) -> int:
        return (len(self._places) + len(_SIDES)) * self.source.grid_shape[2]

    @property
    def _extras(self) -> dict[int, Scalar | OneHot]:
        """The fields after the grid, by where they start in an observation."""
        sizes = [math.prod(self.source.grid_shape), *(field.size for field in self.source.extras)]
        return dict(zip(np.cumsum(sizes).tolist(), self.source.extras, strict=False))

    @property
    def _scalars(self) -> dict[int, Scalar]:
        return {i: field for i, field in self._extras.items() if isinstance(field, Scalar)}

    @property
    def _flags(self) -> list[int]:
        return [
            start + level
            for start, field in self._extras.items()
            if isinstance(field, OneHot) and not (self.turn and field.name == self.facing)
            for level in range(field.levels)
        ]


def _most(x: Float[Array, "rows *shape"]) -> Float[Array, "*shape"]:
    """`x.max(axis=0)`, by halves. XLA's CPU reduction is ten times slower at this size."""
    while len(x) > 1:
        x = jnp.maximum(x[: (len(x) + 1) // 2], x[len(x) // 2 :])
    return x[0]


def _byte_layout(size: int) -> Layout:
    """So many features, each a multiple of 1/255 in [0, 1]."""
    return Layout(extras=tuple(Scalar(str(index), 256, 1 / 255) for index in range(size)))
