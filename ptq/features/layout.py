"""How an environment describes its observation, so that tokenizers need not know the game."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ptq._core.errors import ConfigError

_IS_LEGAL = "action {} is legal"


@dataclass(frozen=True)
class Scalar:
    """One value, quantised to the nearest of `low, low + step, ..., low + (levels - 1) * step`.

    With a `power`, the number of steps is raised to it: 2 recovers a count from its square root.
    """

    name: str
    levels: int
    step: float | int = 1.0
    power: int = 1
    low: float | int = 0.0

    @property
    def size(self) -> int:
        return 1

    @property
    def is_byte(self) -> bool:
        """The value is a multiple of 1/255 in [0, 1], as a pixel's is."""
        return self.levels == 256 and self.step == 1 / 255 and self.power == 1 and self.low == 0


@dataclass(frozen=True)
class OneHot:
    """`levels` values, of which at most one is set."""

    name: str
    levels: int

    @property
    def size(self) -> int:
        return self.levels


@dataclass(frozen=True)
class Layout:
    """A flat observation: a `(rows, columns, channels)` grid in C order, then other values.

    Attributes:
        rows: Height of the grid.
        columns: Width of the grid.
        cell: The channels of a cell, in order. A binary channel is a `OneHot` of one level.
        extras: The values that follow the grid, in order.

    Example:
        ```python
        layout = ptq.envs.Layout(
            rows=5,
            columns=5,
            cell=(ptq.envs.OneHot("terrain", 3), ptq.envs.OneHot("player", 1)),
            extras=(ptq.envs.Scalar("health", levels=11, step=0.1),),
        )
        assert layout.size == 5 * 5 * 4 + 1
        ```
    """

    rows: int = 0
    columns: int = 0
    cell: tuple[Scalar | OneHot, ...] = ()
    extras: tuple[Scalar | OneHot, ...] = ()

    def __post_init__(self) -> None:
        for field in self.cell + self.extras:
            if field.levels < 1 or (isinstance(field, Scalar) and not field.step > 0):
                raise ConfigError(f"{field} needs at least one level and a positive step")

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        channels = sum(field.size for field in self.cell)
        return self.rows, self.columns, channels

    @property
    def size(self) -> int:
        return math.prod(self.grid_shape) + sum(field.size for field in self.extras)

    @property
    def action_mask(self) -> tuple[int, ...]:
        """For each action, the index of the value that says whether it is legal. Usually empty."""
        starts = {field.name: start for start, field in extras_by_start(self).items()}
        names = map(_IS_LEGAL.format, itertools.count())
        return tuple(starts[name] for name in itertools.takewhile(starts.__contains__, names))

    def with_action_mask(self, num_actions: int) -> "Layout":
        """The layout of observations that end with an action mask: 1 for each legal action."""
        return replace(self, extras=(*self.extras, *mask_fields(num_actions)))

    def channels_of(self, name: str) -> range:
        """The channels of the cells' one-hot field of that name, which has several levels."""
        start = 0
        for field in self.cell:
            if isinstance(field, OneHot) and field.name == name and field.levels > 1:
                return range(start, start + field.levels)
            start += field.size
        raise ConfigError(
            f"the layout's cells have no one-hot field of several levels named {name!r}"
        )


def mask_fields(num_actions: int) -> tuple[OneHot, ...]:
    return tuple(OneHot(_IS_LEGAL.format(action), 1) for action in range(num_actions))


def with_mask_at(layout: Layout, indices: Sequence[int]) -> Layout:
    """The layout in which the single values at these indices are the action mask."""
    renamed = dict(zip(indices, mask_fields(len(indices)), strict=True))
    return replace(layout, extras=tuple((extras_by_start(layout) | renamed).values()))


def extras_by_start(layout: Layout) -> dict[int, Scalar | OneHot]:
    """The fields after the grid, by where they start in an observation."""
    fields = {}
    start = math.prod(layout.grid_shape)
    for field in layout.extras:
        fields[start] = field
        start += field.size
    return fields


def image_layout(rows: int, columns: int, channels: int) -> Layout:
    """An image whose values are multiples of 1/255 in [0, 1]."""
    if channels == 1:
        names = ["grey"]
    elif channels == 3:
        names = ["red", "green", "blue"]
    else:
        names = [str(channel) for channel in range(channels)]
    cell = tuple(Scalar(name, levels=256, step=1 / 255) for name in names)
    return Layout(rows=rows, columns=columns, cell=cell)


def with_bytes(layout: Layout, name: str, count: int) -> Layout:
    """The layout with so many more values, each a multiple of 1/255 in [0, 1]."""
    added = [Scalar(f"{name} {index}", levels=256, step=1 / 255) for index in range(count)]
    return replace(layout, extras=(*layout.extras, *added))
