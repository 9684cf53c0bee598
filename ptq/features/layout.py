"""How an environment describes its observation, so that tokenizers need not know the game."""

import math
from dataclasses import dataclass

from ptq._core.errors import ConfigError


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
        return (self.levels, self.step, self.power, self.low) == (256, 1 / 255, 1, 0)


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
        return self.rows, self.columns, sum(field.size for field in self.cell)

    @property
    def size(self) -> int:
        return math.prod(self.grid_shape) + sum(field.size for field in self.extras)


def image_layout(rows: int, columns: int, channels: int) -> Layout:
    """An image whose values are multiples of 1/255 in [0, 1]."""
    names = {1: ["grey"], 3: ["red", "green", "blue"]}.get(channels, map(str, range(channels)))
    return Layout(rows, columns, tuple(Scalar(name, 256, 1 / 255) for name in names))
