"""Reading an observation that is centred on an agent with a heading."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar, extras_by_start

HEADINGS = ((0, -1), (0, 1), (-1, 0), (1, 0))  # Left, right, up and down, as (row, column).


def has_centre(layout: Layout) -> bool:
    """Whether one cell lies in the middle of the grid."""
    return layout.rows % 2 == 1 and layout.columns % 2 == 1


def has_one_hot_cells(layout: Layout) -> bool:
    """Whether there is a grid, and every field of its cells is one-hot."""
    has_grid = math.prod(layout.grid_shape) > 0
    return has_grid and all(isinstance(field, OneHot) for field in layout.cell)


def check_centred(layout: Layout, facing: str) -> None:
    """Refuse a layout with no central cell to look from, or with no heading of that name."""
    if not has_centre(layout) or min(layout.rows, layout.columns) < 3 or not layout.cell:
        raise ConfigError(f"a {layout.rows}x{layout.columns} grid has no centre to look from")
    if OneHot(facing, len(HEADINGS)) not in layout.extras:
        raise ConfigError(f"the layout has no one-hot field of four levels named {facing!r}")


def as_moves(moves: Sequence[Size], num_actions: int) -> tuple[int, ...]:
    """The action that moves toward each of `HEADINGS`, checked."""
    actions = tuple(as_size("moves", move, low=0, high=num_actions - 1) for move in moves)
    if len(actions) != len(HEADINGS) or len(set(actions)) != len(HEADINGS):
        raise ConfigError(f"moves must be four different actions, got {actions}")
    return actions


def heading_start(layout: Layout, facing: str) -> int:
    """Where the heading's one-hot field starts in an observation."""
    heading = OneHot(facing, len(HEADINGS))
    return next(start for start, field in extras_by_start(layout).items() if field == heading)


def heading_of(layout: Layout, facing: str, obs: Shaped[Array, " obs"]) -> Int[Array, ""]:
    """Which of `HEADINGS` the agent faces."""
    start = heading_start(layout, facing)
    return jnp.argmax(obs[start : start + len(HEADINGS)])


def scalars_of(layout: Layout) -> dict[int, Scalar]:
    """The scalars after the grid, by their index in an observation."""
    extras = extras_by_start(layout)
    return {index: field for index, field in extras.items() if isinstance(field, Scalar)}


def scalar_levels(layout: Layout, obs: Float[Array, " obs"]) -> Float[Array, " scalars"]:
    """The level of each scalar after the grid: a whole number."""
    scalars = scalars_of(layout)
    lows = np.array([field.low for field in scalars.values()], np.float32)
    steps = np.array([field.step for field in scalars.values()], np.float32)
    powers = np.array([field.power for field in scalars.values()], np.float32)

    levels = (obs[np.array(list(scalars), int)] - lows) / steps
    if (powers != 1).any():  # A power is slow, and most layouts have none.
        levels = levels**powers
    return jnp.round(levels)
