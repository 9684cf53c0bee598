"""Reading a box as a grid: which axes are its channels, and what its values stand for."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar

# Gives `[observations, *shape]` values of the box from some random play, or `None` if that fails.
Sample = Callable[[], np.ndarray | None]

_BYTE = 255
_MOST_COLOURS = 4  # Channels or frames of a usual picture.
_LEAST_SIDE = 16  # Of a picture.
_LARGEST_CODE = 31  # A picture that is not blank has brighter pixels than this.
_MOST_CODES = 1024


class Declared(NamedTuple):
    """What a user says of a grid. Whatever is `None` is worked out, or refused as ambiguous.

    Attributes:
        axes: A letter for each axis: H for rows, W for columns, and C for channels or frames, as
            in `"CHW"` or `"CHWC"`. `"none"` reads no box as a grid.
        values: `"scaled"` maps the box's bounds to [0, 1], as pixels need. `"binary"` keeps 0s and
            1s. A number says that each channel holds one of so many codes, which become one-hot,
            and a list has such a number for each channel.
    """

    axes: str | None = None
    values: str | int | Sequence[int] | None = None


class Reading(NamedTuple):
    """How a box becomes a layout's grid.

    Attributes:
        layout: That of the grid alone.
        low: Is subtracted from each value.
        span: Then divides it.
        shape: The box's, if its axes must be reordered. Otherwise it is empty.
        order: That reordering, to rows, columns and then channels.
        codes: How many codes each channel has, if they become one-hot.
    """

    layout: Layout
    low: float
    span: float
    shape: tuple[int, ...]
    order: tuple[int, ...]
    codes: tuple[int, ...]


def is_grid(low: np.ndarray, high: np.ndarray, declared: Declared) -> bool:
    """Whether a box with these bounds is read as a grid."""
    if declared.axes is not None and declared.axes.lower() == "none":
        return False
    if low.ndim not in (2, 3, 4):
        return False
    is_bounded = bool(np.isfinite([low, high]).all())
    if declared != Declared():
        return is_bounded or declared.values not in (None, "scaled")
    # A stack of vectors has a scale for each column, which one scale for all would flatten.
    has_one_scale = is_bounded and not (np.ptp(low) or np.ptp(high))
    return is_bounded and (low.ndim > 2 or has_one_scale)


def read_grid(
    low: np.ndarray, high: np.ndarray, is_whole: bool, declared: Declared, sample: Sample
) -> Reading:
    """The reading of a box with these bounds, whose type `is_whole` if it is one of integers."""
    axes = _declared_axes(declared.axes, low.shape) or _found_axes(low.shape, sample)
    others = [axis for axis, letter in enumerate(axes) if letter == "C"]
    order = (axes.index("H"), axes.index("W"), *others)
    channels = math.prod(low.shape[axis] for axis in others)
    least = float(low.min())
    span = float(high.max() - least) or 1.0

    values = declared.values
    if values is None:
        values = _found_values(least, span, sample, channel_axes=others)
    codes = ()
    if values == "scaled":
        is_counted = span.is_integer() and span < _BYTE and (is_whole or _shows_whole(sample))
        cell = _scaled_cell(channels, steps=int(span) if is_counted else _BYTE)
    elif values == "binary":
        cell = _scaled_cell(channels, steps=1)
    else:
        codes = _as_codes(values, channels)
        cell = tuple(OneHot(f"channel {index}", count) for index, count in enumerate(codes))

    is_reordered = order != tuple(range(low.ndim))
    return Reading(
        layout=Layout(rows=low.shape[order[0]], columns=low.shape[order[1]], cell=cell),
        low=least if values == "scaled" else 0.0,
        span=span if values == "scaled" else 1.0,
        shape=low.shape if is_reordered else (),
        order=order if is_reordered else (),
        codes=codes,
    )


def _declared_axes(axes: str | None, shape: tuple[int, ...]) -> str | None:
    if axes is None:
        return None
    letters = axes.upper()
    if len(shape) == 2:
        letters = letters.replace("C", "")  # It has one channel, and no axis for that.
    if len(letters) != len(shape) or sorted(letters.replace("C", "")) != ["H", "W"]:
        raise ConfigError(
            f"grid_axes must have one H, one W and otherwise C for the axes of {shape}, or be "
            f"none; got {axes!r}"
        )
    return letters


def _found_axes(shape: tuple[int, ...], sample: Sample) -> str:
    if len(shape) == 2:
        return "HW"
    if len(shape) == 4:  # Frames come first, as Gymnasium stacks them.
        return "C" + _found_axes(shape[1:], lambda: None)
    first, middle, last = shape
    if first == middle or last <= min(first, middle, _MOST_COLOURS):
        return "HWC"
    if first <= _MOST_COLOURS and min(middle, last) >= _LEAST_SIDE:
        return "CHW"
    if last < min(first, middle) and middle != last:
        return "HWC"

    seen = sample()
    if seen is not None:
        along = [axes for axes, axis in (("HWC", 2), ("CHW", 0)) if _is_one_hot(seen, [axis])]
        if len(along) == 1:
            return along[0]
    raise ConfigError(
        f"a grid of shape {shape} may have its channels first or last: give the option "
        "grid_axes=CHW or grid_axes=HWC"
    )


def _found_values(least: float, span: float, sample: Sample, channel_axes: list[int]) -> str:
    """Bounds of 0 and 255 are declared for pixels, but also for grids of small codes."""
    seen = sample() if least == 0 and span >= _BYTE else None
    if seen is None or not _are_whole(seen) or seen.max() > _LARGEST_CODE:
        return "scaled"
    if _is_one_hot(seen, channel_axes):
        return "binary"
    raise ConfigError(
        f"a grid that may hold up to {span:g} held only whole numbers up to {seen.max():g}: give "
        "the option grid_values=N if each channel is one of N codes, grid_values=binary for 0s "
        "and 1s, or grid_values=scaled for pixels"
    )


def _shows_whole(sample: Sample) -> bool:
    """Many a binary grid is declared as floats, just as pixels in [0, 1] are."""
    seen = sample()
    return seen is not None and _are_whole(seen)


def _are_whole(values: np.ndarray) -> bool:
    """All are whole, and not all are the same: a blank screen says nothing of its pixels."""
    return bool((values == np.round(values)).all() and values.min() < values.max())


def _is_one_hot(seen: np.ndarray, channel_axes: list[int]) -> bool:
    """Every cell has as many of its channels set as every other."""
    counts = seen.sum(axis=tuple(axis + 1 for axis in channel_axes))
    is_binary = _are_whole(seen) and np.isin(seen, (0, 1)).all()
    return bool(is_binary and counts.min() == counts.max())


def _as_codes(values: Any, channels: int) -> tuple[int, ...]:
    counts = [values] * channels if isinstance(values, int) else values
    if not isinstance(counts, list | tuple) or len(counts) != channels:
        raise ConfigError(
            "grid_values must be scaled, binary, a number of codes, or such a number for each of "
            f"the {channels} channels; got {values!r}"
        )
    return tuple(as_size("grid_values", count, high=_MOST_CODES) for count in counts)


def _scaled_cell(channels: int, steps: int) -> tuple[OneHot | Scalar, ...]:
    """Channels whose values go from 0 to 1 in so many steps."""
    names = [f"channel {index}" for index in range(channels)]
    if steps == 1:
        return tuple(OneHot(name, 1) for name in names)
    return tuple(Scalar(name, levels=steps + 1, step=1 / steps) for name in names)
