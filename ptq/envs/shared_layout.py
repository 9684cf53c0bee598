"""One layout for tasks whose observations differ, in which each value keeps its meaning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ptq.features.layout import Layout, OneHot, Scalar

_Fields = tuple[Scalar | OneHot, ...]

_ALIKE = 4  # Two ranges are of one quantity if their union is at most so many times the smaller.


class SharedLayout(NamedTuple):
    """The layout, and for each task where its channels and its other values start in it."""

    layout: Layout
    first_channels: tuple[int, ...]
    first_extras: tuple[int, ...]


def share_layouts(layouts: Sequence[Layout]) -> SharedLayout:
    """Tasks share places if their fields are of one kind and scale, and else have their own."""
    cell, first_channels = _packed([layout.cell for layout in layouts])
    extras, first_extras = _packed([layout.extras for layout in layouts])
    layout = Layout(
        rows=max(layout.rows for layout in layouts),
        columns=max(layout.columns for layout in layouts),
        cell=cell,
        extras=extras,
    )
    return SharedLayout(layout, first_channels=first_channels, first_extras=first_extras)


def longest_of(layouts: Sequence[Layout]) -> Layout:
    """The largest grid and the longest list of other values."""
    most_channels = max(layouts, key=lambda layout: layout.grid_shape[2])
    most_extras = max(layouts, key=lambda layout: layout.size - math.prod(layout.grid_shape))
    return Layout(
        rows=max(layout.rows for layout in layouts),
        columns=max(layout.columns for layout in layouts),
        cell=most_channels.cell,
        extras=most_extras.extras,
    )


def _packed(lists: Sequence[_Fields]) -> tuple[_Fields, tuple[int, ...]]:
    """Blocks of fields side by side, and where the block of each list starts."""
    blocks: list[_Fields] = []
    places = []
    for fields in lists:
        merged = [_merged(block, fields) for block in blocks] + [fields]
        place, block = next((place, own) for place, own in enumerate(merged) if own is not None)
        blocks[place : place + 1] = [block]
        places.append(place)
    sizes = [sum(field.size for field in block) for block in blocks]
    fields = tuple(field for block in blocks for field in block)
    return fields, tuple(sum(sizes[:place]) for place in places)


def _merged(first: _Fields, second: _Fields) -> _Fields | None:
    """Fields that describe both lists, of which the shorter is padded. `None` if there are none."""
    longer, shorter = sorted((first, second), key=lambda fields: -sum(x.size for x in fields))
    if len(shorter) > len(longer):
        return None
    merged = list(longer)
    for index, field in enumerate(shorter):
        both = _either(longer[index], field, is_last=index == len(shorter) - 1)
        if both is None:
            return None
        merged[index] = both
    return tuple(merged)


def _either(wide: Scalar | OneHot, other: Scalar | OneHot, is_last: bool) -> Scalar | OneHot | None:
    if isinstance(wide, OneHot) and isinstance(other, OneHot):
        fits = wide.levels == other.levels or (is_last and wide.levels > other.levels)
        return wide if fits else None
    if not isinstance(wide, Scalar) or not isinstance(other, Scalar) or wide.power != other.power:
        return None
    if (wide.levels, wide.step, wide.low) == (other.levels, other.step, other.low):
        return wide
    spans = [field.step * max(field.levels - 1, 1) for field in (wide, other)]
    low = min(wide.low, other.low)
    span = max(wide.low + spans[0], other.low + spans[1]) - low
    if wide.power != 1 or span > _ALIKE * min(spans):
        return None
    step = min(wide.step, other.step)
    return Scalar(wide.name, levels=round(span / step) + 1, step=step, low=low)
