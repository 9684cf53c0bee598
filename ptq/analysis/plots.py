"""The pieces of a figure. Matplotlib is imported only when one is drawn, and needs no display."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ptq.analysis.statistics import Interval

# Okabe and Ito's palette for colour-blind readers. Dashes tell lines apart in grey too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MAX_LABEL = 600  # Characters.


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of a figure's n-th line."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def literal(text: str) -> str:
    """A user's text as Matplotlib must be given it, since it reads `$` as the start of maths."""
    return text.replace("$", r"\$")


def wrapped(text: str, inches: float) -> str:
    """`literal` text in lines that fit in a width, at the default size of type."""
    from matplotlib import rcParams
    from matplotlib.textpath import TextPath

    def width(line: str) -> float:
        outline = TextPath((0, 0), literal(line), size=rcParams["font.size"])
        return outline.vertices[:, 0].max(initial=0) / 72  # Points to inches.

    # The middle goes, because the words that tell two labels apart are added at the end.
    if len(text) > _MAX_LABEL:
        text = f"{text[: _MAX_LABEL // 2]}…{text[-_MAX_LABEL // 2 :]}"
    letters = max(len(text), 1)
    while True:
        lines = textwrap.wrap(text, letters)
        widest = max((width(line) for line in lines), default=0)
        if widest <= inches or letters == 1:
            return literal("\n".join(lines))
        # Letters differ in width, so shorten the lines in proportion and measure them again.
        longest = max(len(line) for line in lines)
        letters = max(int(longest * inches / widest), 1)


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 4), **options: Any
) -> tuple[Any, np.ndarray]:
    """A figure of `size` inches, and its `[rows, columns]` axes. `options` go to `subplots`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=130, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def with_legend(
    names: Sequence[str], count: int, columns: int, size: tuple[float, float]
) -> tuple[Any, list[Any]]:
    """A figure of `count` panels over a legend of named lines, and the panels.

    `size` is that of the panels, in inches. The figure is taller by what the legend needs.
    """
    from matplotlib.lines import Line2D  # Slow to import.

    width, height = size
    label_room = width - 1  # An inch goes to the sample of the line, and the margins.
    labels = [wrapped(name, label_room) for name in names]
    entry_width = 0.085 * max(len(label) for label in labels) + 0.6
    legend_columns = max(1, min(len(names), int(width / entry_width)))
    legend_rows = math.ceil(len(names) / legend_columns)
    line_breaks = sum(label.count("\n") for label in labels)
    height = height + 0.25 * legend_rows + 0.17 * line_breaks

    figure, grid = panels(rows=math.ceil(count / columns), columns=columns, size=(width, height))
    for axes in grid.flat[count:]:
        axes.remove()
    handles = [Line2D([], [], **line_style(index)) for index in range(len(names))]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    return figure, list(grid.flat[:count])


def plot_intervals(axes: Any, x: ArrayLike, curves: Mapping[str, Interval], **style: Any) -> None:
    """A labelled line for each mean, in a band for its interval."""
    for index, (label, curve) in enumerate(curves.items()):
        look = {"linewidth": 1.3} | line_style(index) | style
        axes.plot(x, curve.mean, label=label, **look)
        axes.fill_between(x, curve.low, curve.high, color=look["color"], alpha=0.2, linewidth=0)


def mark_switches(axes: Any, positions: Iterable[float]) -> None:
    """A vertical line wherever the task changes."""
    for index, x in enumerate(positions):
        label = "task switch" if index == 0 else None  # One entry in the legend serves all.
        axes.axvline(x, color="0.7", linewidth=0.8, zorder=0, label=label)


def plot_heatmaps(
    rows: Mapping[str, ArrayLike], columns: list[str], xlabel: str, ylabel: str
) -> Any:
    """A figure of `[columns, height, width]` values per row, on one scale that is white at 0.

    NaN cells are grey.
    """
    maps = np.array(list(rows.values()), float)
    limit = max(np.abs(maps[np.isfinite(maps)]).max(initial=0), 1e-9)
    height, width = maps.shape[2:]
    row_inches = max(2 * height / width, 1)
    size = (2.3 * len(columns) + 1.8, row_inches * len(rows) + 1.1)
    figure, grid = panels(rows=len(rows), columns=len(columns), size=size, sharex=True, sharey=True)
    for (row, column), axes in np.ndenumerate(grid):
        axes.set_facecolor("0.6")
        axes.imshow(maps[row, column], cmap="RdBu", vmin=-limit, vmax=limit)
        axes.set(xticks=range(width), yticks=range(height))
    for axes, name in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(f"{name}\n{ylabel}")
    for top, bottom, name in zip(grid[0], grid[-1], columns, strict=True):
        top.set_title(name, fontsize="medium")
        bottom.set_xlabel(xlabel)
    figure.colorbar(grid[0, 0].images[0], ax=grid, label="Value", shrink=0.8)
    return figure
