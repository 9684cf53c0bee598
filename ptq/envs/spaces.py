"""Gym's spaces in ptq's terms. gymnax and Gymnasium spell them alike, so one reader serves both."""

import itertools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ptq._checks import Size, as_size, check_shape
from ptq._errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar

_TYPICAL = 3.0  # The range assumed on each side of 0 for a value without bounds.
_MOST_ACTIONS = 4096


class Observations(eqx.Module):
    """Flattens an observation as its `layout` says.

    A discrete value becomes one-hot. The first box of two or three axes with bounds is the grid,
    scaled to [0, 1]; if its bounds are 0 and 1, it is taken to be binary. Other boxes stay as
    they are.
    """

    layout: Layout = eqx.field(static=True)
    # For each leaf: its number of levels or 0, and what to subtract and divide by.
    leaves: tuple[tuple[int, float, float], ...] = eqx.field(static=True)
    grid: int | None = eqx.field(static=True)

    def __init__(self, space: Any) -> None:
        self.grid, grid, extras, leaves = None, Layout(), [], []
        for name, leaf in _leaves(space, "x"):
            if _is_discrete(leaf):
                extras.append(OneHot(name, int(leaf.n)))
                leaves.append((int(leaf.n), float(getattr(leaf, "start", 0)), 1.0))
                continue
            low, high = _bounds(leaf)
            if self.grid is None and low.ndim in (2, 3) and np.isfinite([low, high]).all():
                span = float(high.max() - low.min()) or 1.0
                self.grid, grid = len(leaves), _grid((*low.shape, 1)[:3], span)
                leaves.append((0, float(low.min()), span))
                continue
            for index, ends in enumerate(zip(low.ravel(), high.ravel(), strict=True)):
                extras.append(_scalar(f"{name}{index}", *map(float, ends)))
            leaves.append((0, 0.0, 1.0))
        self.layout = Layout(grid.rows, grid.columns, grid.cell, tuple(extras))
        self.leaves = tuple(leaves)

    def __call__(self, obs: Any) -> Float[Array, " obs"]:
        parts = []
        for leaf, (levels, low, span) in zip(jax.tree.leaves(obs), self.leaves, strict=True):
            x = (jnp.asarray(leaf, jnp.float32).ravel() - low) / span
            parts.append(jax.nn.one_hot(x[0].astype(jnp.int32), levels) if levels else x)
        parts.insert(0, parts.pop(self.grid or 0))
        return jnp.concatenate(parts)


class Actions(eqx.Module):
    """Turns an agent's action into a space's own.

    A box is cut into `levels` values along each axis. Without `levels` it is continuous, and
    [−1, 1] is stretched over each axis.
    """

    # What each number stands for. If continuous: the box's middle, and half its sides.
    table: tuple[Any, ...] = eqx.field(static=True)
    continuous: bool = eqx.field(static=True)

    def __init__(self, space: Any, levels: Size | None) -> None:
        self.continuous = levels is None and hasattr(space, "low")
        if self.continuous:
            low, high = _finite_bounds(space)
            table = np.array([high + low, high - low]) / 2
        else:
            table = _choices(space, 2 if levels is None else levels)
        self.table = _nested(table.tolist())

    @property
    def size(self) -> int:
        return int(np.size(self.table[0])) if self.continuous else len(self.table)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.size) if self.continuous else self.table))

    def __call__(self, action: Any) -> Array:
        table = jnp.array(self.table)
        if not self.continuous:
            return table[action]
        check_shape("action", action, (self.size,))
        return table[0] + table[1] * jnp.clip(action, -1, 1).reshape(table.shape[1:])


def _nested(table: Any) -> Any:
    return tuple(map(_nested, table)) if isinstance(table, list) else table


def _finite_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if not np.isfinite(bounds := _bounds(space)).all():
        raise ConfigError("continuous actions need finite bounds")
    return bounds


def _choices(space: Any, levels: Size) -> np.ndarray:
    if _is_discrete(space):
        return int(getattr(space, "start", 0)) + np.arange(int(space.n), dtype=np.int32)
    if hasattr(space, "nvec"):
        starts, counts = np.ravel(space.start), np.ravel(space.nvec)
        axes = [np.arange(a, a + n, dtype=np.int32) for a, n in zip(starts, counts, strict=True)]
    else:
        low, high = _finite_bounds(space)
        levels = as_size("action_levels", levels, low=2)
        axes = list(np.linspace(low.ravel(), high.ravel(), levels, dtype=np.float32).T)
    if np.prod([float(len(axis)) for axis in axes]) > _MOST_ACTIONS:
        raise ConfigError(f"{len(axes)} axes of actions make more than {_MOST_ACTIONS} choices")
    return np.array(list(itertools.product(*axes))).reshape(-1, *space.shape)


def _leaves(space: Any, name: str) -> list[tuple[str, Any]]:
    """In the order of `jax.tree.leaves`."""
    children = getattr(space, "spaces", None)
    if children is None:
        return [(name, space)]
    keys = sorted(children) if isinstance(children, Mapping) else range(len(children))
    return [leaf for key in keys for leaf in _leaves(children[key], f"{name}.{key}.")]


def _is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and space.shape == ()


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(space, "nvec"):
        ends = space.start, space.start + space.nvec - 1
    elif hasattr(space, "low"):
        ends = space.low, space.high
    elif hasattr(space, "n"):
        ends = 0, 1
    else:
        raise ConfigError(f"a {type(space).__name__} space cannot be read as numbers")
    low, high = (np.broadcast_to(np.asarray(end, np.float64), space.shape) for end in ends)
    return np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)


def _grid(shape: tuple[int, ...], span: float) -> Layout:
    steps = int(span) if span.is_integer() and span < 256 else 255
    names = [f"channel {index}" for index in range(shape[2])]
    cell = (OneHot(name, 1) if span == 1 else Scalar(name, steps + 1, 1 / steps) for name in names)
    return Layout(shape[0], shape[1], tuple(cell))


def _scalar(name: str, low: float, high: float) -> Scalar:
    if low == -np.inf:
        low = -_TYPICAL if high == np.inf else high - 2 * _TYPICAL
    span = 2 * _TYPICAL if high == np.inf else high - low
    return Scalar(name, 101, (span or 1.0) / 100, low=low)
