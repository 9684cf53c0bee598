"""Gym's spaces in ptq's terms. gymnax and Gymnasium spell them alike, so one reader serves both.

What runs at every step is marked `no_type_check`, since the checks would cost more than the work.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, no_type_check

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq.envs.grids import Declared, is_grid, read_grid
from ptq.features.layout import Layout, OneHot, Scalar

_TYPICAL = 3.0  # The range assumed on each side of 0 for a value without bounds.
_MOST_ACTIONS = 4096


class Observations(eqx.Module):
    """Flattens an observation as its `layout` says.

    A discrete value becomes one-hot. The first bounded box of two to four axes is the grid, as
    `read_grid` reads it. Other boxes stay as they are.

    Args:
        space: The observation space.
        sample: Given a leaf's place, returns its values in some random play. It is called only if
            the space leaves the grid's reading open.
        declared: What the user says of the grid.
    """

    layout: Layout = eqx.field(static=True)
    # For each leaf: its number of levels or 0, and what to subtract and divide by.
    leaves: tuple[tuple[int, float, float], ...] = eqx.field(static=True)
    grid: int | None = eqx.field(static=True)
    # As in a `Reading`.
    grid_shape: tuple[int, ...] = eqx.field(static=True, default=())
    grid_order: tuple[int, ...] = eqx.field(static=True, default=())
    grid_codes: tuple[int, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        space: Any,
        sample: Callable[[int], np.ndarray | None] = lambda place: None,
        declared: Declared | None = None,
    ) -> None:
        declared = declared or Declared()
        self.grid = None
        grid = Layout()
        extras = []
        leaves = []
        for name, leaf in named_leaves(space):
            if is_discrete(leaf):
                extras.append(OneHot(name, int(leaf.n)))
                leaves.append((int(leaf.n), float(getattr(leaf, "start", 0)), 1.0))
                continue
            low, high = bounds(leaf)
            if self.grid is None and is_grid(low, high, declared):
                self.grid = len(leaves)
                own_sample = functools.cache(functools.partial(sample, self.grid))
                reading = read_grid(low, high, is_whole(leaf), declared, own_sample)
                grid = reading.layout
                self.grid_shape = reading.shape
                self.grid_order = reading.order
                self.grid_codes = reading.codes
                leaves.append((0, reading.low, reading.span))
                continue
            for index, (least, most) in enumerate(zip(low.ravel(), high.ravel(), strict=True)):
                extras.append(_scalar(f"{name}{index}", low=float(least), high=float(most)))
            leaves.append((0, 0.0, 1.0))
        self.layout = Layout(
            rows=grid.rows, columns=grid.columns, cell=grid.cell, extras=tuple(extras)
        )
        self.leaves = tuple(leaves)
        if self.grid is None and declared not in (Declared(), Declared(axes="none")):
            raise ConfigError("grid_axes and grid_values are for a bounded box of two to four axes")

    @property
    def whole_limits(self) -> np.ndarray | None:
        """If the grid is read as whole numbers, the greatest in each channel, from 0."""
        if self.grid is None or any(_is_pixel(field) for field in self.layout.cell):
            return None
        if self.grid_codes:
            return np.array(self.grid_codes) - 1
        return np.array([self.leaves[self.grid][2]])

    def cells(self, values: Any) -> Any:
        """The grid's flat values, from NumPy or JAX, as `[cells, channels]`."""
        if self.grid_order:
            values = values.reshape(self.grid_shape).transpose(self.grid_order)
        return values.reshape(self.layout.rows * self.layout.columns, -1)

    def __call__(self, obs: Any) -> Float[Array, " obs"]:
        values = value_leaves(obs)
        if len(self.leaves) == 1 and isinstance(obs, list | tuple):
            values = [obs]  # One box, given as a list of numbers.
        if len(values) != len(self.leaves):
            raise ConfigError(
                f"an observation has {len(values)} parts, and its space has {len(self.leaves)}"
            )
        parts = []
        for value, (levels, low, span) in zip(values, self.leaves, strict=True):
            x = (jnp.asarray(value, jnp.float32).ravel() - low) / span
            if levels and x.size != 1:
                raise ConfigError(f"an observation has {x.size} values for a Discrete space")
            parts.append(jax.nn.one_hot(x[0].astype(jnp.int32), levels) if levels else x)
        if self.grid is not None:
            parts.insert(0, self._as_grid(parts.pop(self.grid)))  # A layout has its grid first.
        flat = jnp.concatenate(parts)
        if flat.size != self.layout.size:
            raise ConfigError(
                f"an observation has {flat.size} values, and its space has {self.layout.size}"
            )
        return flat

    def _as_grid(self, values: Float[Array, " values"]) -> Float[Array, " grid"]:
        if not (self.grid_order or self.grid_codes):
            return values
        cells = self.cells(values)
        if self.grid_codes:
            channels = zip(cells.T.astype(jnp.int32), self.grid_codes, strict=True)
            cells = jnp.hstack([jax.nn.one_hot(codes, count) for codes, count in channels])
        return cells.ravel()


class Actions(eqx.Module):
    """Turns an agent's action into the numbers of a space's own.

    A space of whole numbers offers each value once. Any other box is cut into `levels` values along
    each axis. Without `levels` a box is continuous, and [−1, 1] is stretched over each axis. The
    parts of a Tuple or a Dict lie side by side in one vector, which `assemble` takes apart.
    """

    # What each number stands for. If continuous: the box's middle, and half its sides.
    table: tuple[Any, ...] = eqx.field(static=True)
    continuous: bool = eqx.field(static=True)

    def __init__(self, space: Any, levels: Size | None) -> None:
        leaves = [leaf for _, leaf in named_leaves(space)]
        self.continuous = levels is None and all(hasattr(leaf, "low") for leaf in leaves)
        if self.continuous:
            low, high = np.concatenate([_finite_bounds(leaf) for leaf in leaves], axis=1)
            table = np.array([high + low, high - low]) / 2
        else:
            table = _choices(leaves, 2 if levels is None else levels)
        if not is_composite(space):
            table = table.reshape(-1, *space.shape)
        self.table = _nested(table.tolist())

    @property
    def size(self) -> int:
        return int(np.size(self.table[0])) if self.continuous else len(self.table)

    @property
    def names(self) -> tuple[str, ...]:
        labels = range(self.size) if self.continuous else self.table
        return tuple(str(label) for label in labels)

    def __call__(self, action: Any) -> Shaped[Array, "..."]:
        table = jnp.array(self.table)
        if not self.continuous:
            return table[action]
        check_shape("action", action, (self.size,))
        stretched = table[0] + table[1] * jnp.clip(action, -1, 1).reshape(table.shape[1:])
        # In float32, the middle plus half a side can round to just beyond the end.
        middle, half = np.array(self.table)
        return jnp.clip(stretched, np.float32(middle - half), np.float32(middle + half))


@no_type_check
def is_composite(space: Any) -> bool:
    """It is a Tuple or a Dict. Gymnasium's OneOf also has `spaces`, but holds only one of them."""
    return hasattr(space, "spaces") and type(space).__name__ != "OneOf"


@no_type_check
def is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and space.shape == ()


@no_type_check
def is_whole(space: Any) -> bool:
    """Its values are whole numbers by their type."""
    return not jnp.issubdtype(getattr(space, "dtype", float), jnp.floating)


def named_leaves(space: Any, name: str = "x") -> list[tuple[str, Any]]:
    """The simple spaces in a space. A Dict's come in the order of their keys."""
    if not is_composite(space):
        if not any(hasattr(space, mark) for mark in ("n", "nvec", "low")):
            raise ConfigError(f"a {type(space).__name__} space cannot be read as numbers")
        return [(name, space)]
    children = space.spaces
    if not len(children):
        raise ConfigError(f"an empty {type(space).__name__} space cannot be read as numbers")
    keys = sorted(children) if isinstance(children, Mapping) else range(len(children))
    return [leaf for key in keys for leaf in named_leaves(children[key], f"{name}.{key}.")]


def value_leaves(value: Any) -> list[Any]:
    """The arrays in a value, in the order of `named_leaves`."""

    def is_mapping(node: Any) -> bool:
        return isinstance(node, Mapping)

    leaves = []
    # JAX would sort a dict's keys, but keep an OrderedDict's as they came.
    for node in jax.tree.leaves(value, is_leaf=is_mapping):
        if is_mapping(node):
            leaves += value_leaves([node[key] for key in sorted(node)])
        else:
            leaves.append(node)
    return leaves


@no_type_check
def assemble(space: Any, numbers: Any, convert: Callable[[Any, Any], Any]) -> Any:
    """A value of the space from a vector. Each simple part is `convert(its space, its array)`."""
    if not is_composite(space):
        return convert(space, numbers.reshape(space.shape))
    children = space.spaces
    named = isinstance(children, Mapping)
    parts = {}
    start = 0
    keys = sorted(children) if named else range(len(children))
    for key in keys:
        stop = start + sum(math.prod(leaf.shape) for _, leaf in named_leaves(children[key]))
        parts[key] = assemble(children[key], numbers[start:stop], convert)
        start = stop
    return {key: parts[key] for key in children} if named else tuple(parts.values())


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value along each axis of a simple space."""
    if hasattr(space, "low"):
        low = space.low
        high = space.high
    elif hasattr(space, "nvec"):
        low = space.start
        high = space.start + space.nvec - 1
    elif is_discrete(space):
        low = int(getattr(space, "start", 0))
        high = low + int(space.n) - 1
    else:  # MultiBinary.
        low = 0
        high = 1
    low = np.broadcast_to(np.asarray(low, np.float64), space.shape)
    high = np.broadcast_to(np.asarray(high, np.float64), space.shape)
    # Some spaces give the largest float32 for "no bound".
    low = np.where(low < -1e30, -np.inf, low)
    high = np.where(high > 1e30, np.inf, high)
    return low, high


def _is_pixel(field: OneHot | Scalar) -> bool:
    return isinstance(field, Scalar) and field.is_byte


def _nested(table: Any) -> Any:
    """Nested lists as nested tuples, since a static field must have a hash."""
    return tuple(map(_nested, table)) if isinstance(table, list) else table


def _finite_bounds(space: Any) -> Float[np.ndarray, "2 axes"]:
    ends = np.reshape(bounds(space), (2, -1))
    if not np.isfinite(ends).all():
        raise ConfigError("continuous actions need finite bounds")
    if is_whole(space) and np.abs(ends).max() >= 2**31:
        raise ConfigError("whole-number actions need bounds that fit in 32 bits")
    return ends


def _choices(leaves: list[Any], levels: Size) -> Shaped[np.ndarray, "choices axes"]:
    """Every combination of the axes' values."""
    if len(leaves) == 1 and is_discrete(leaves[0]):
        start = int(getattr(leaves[0], "start", 0))
        return start + np.arange(int(leaves[0].n), dtype=np.int32)[:, None]
    # A box with too many whole numbers to offer them all is cut as any other box is.
    for most in (_MOST_ACTIONS, 0):
        axes = [axis for leaf in leaves for axis in _axes(leaf, levels, most)]
        if math.prod(len(axis) for axis in axes) <= _MOST_ACTIONS:
            return np.array(list(itertools.product(*axes)))
    raise ConfigError(f"the axes of the actions make more than {_MOST_ACTIONS} choices")


def _axes(space: Any, levels: Size, most: int) -> list[Any]:
    """The values along each axis. A box of whole numbers keeps all, if there are at most `most`."""
    ends = _finite_bounds(space).T
    if is_discrete(space) or hasattr(space, "nvec"):
        return [range(int(low), int(high) + 1) for low, high in ends]
    levels = as_size("action_levels", levels, low=2)
    if not is_whole(space):
        return list(np.linspace(ends[:, 0], ends[:, 1], levels, dtype=np.float32).T)
    axes = []
    for low, high in ends:
        if high - low < max(most, levels):
            axes.append(np.arange(low, high + 1))
        else:
            axes.append(np.floor(np.linspace(low, high, levels)))
    return axes


def _scalar(name: str, low: float, high: float) -> Scalar:
    """A value in a hundred steps between its bounds, or over a typical range if it lacks one."""
    if low == -np.inf:
        low = -_TYPICAL if high == np.inf else high - 2 * _TYPICAL
    span = 2 * _TYPICAL if high == np.inf else high - low
    return Scalar(name, levels=101, step=(span or 1.0) / 100, low=low)
