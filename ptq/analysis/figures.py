"""A report's figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ptq.analysis.continual import after_switches
from ptq.analysis.measures import Method
from ptq.analysis.plots import line_style, literal, mark_switches, panels, plot_intervals, wrapped
from ptq.analysis.statistics import iqm_interval
from ptq.analysis.tables import levels_of

_DIAGNOSTICS = {
    "hit_rate": "Puts that found their tag",
    "occupancy": "Slots in use",
    "eviction_rate": "Puts that evicted",
    "q_permanent": "Mean $|Q_P|$",
    "q_transient": "Mean $|Q_T|$",
    "td_error": r"Mean $|\delta|$",
    "loss": "Loss",
    "dormant": "Dormant units",
    "reward": "Reward per step",
}


def report_figures(methods: Sequence[Method], confidence: float) -> Iterator[tuple[str, Any]]:
    """Each figure's name, and the figure, or `None` if these runs have nothing to show in it."""
    quantity = "Return" if methods[0].task["episodic"] else "Reward per step"
    figure = _by_step(methods, {quantity: [m.curves["return"] for m in methods]}, confidence)
    starts = {tuple(turn.start for turn in turns[1:]) for m in methods for turns in m.turns}
    mark_switches(figure.axes[0], sorted(set().union(*starts))[:50])
    yield "learning_curves", figure

    rates = {
        literal(name.replace("_", " ")): [
            100 * m.curves[name] if name in m.curves else None for m in methods
        ]
        for name in dict.fromkeys(name for m in methods for name in m.task["achievements"])
    }
    yield "achievements", rates and _by_step(methods, rates, confidence, percentages=True)

    diagnostics = {
        _DIAGNOSTICS.get(name, literal(name)): [m.metrics.get(name) for m in methods]
        for name in dict.fromkeys([*_DIAGNOSTICS, *(name for m in methods for name in m.metrics)])
        if any(name in method.metrics for method in methods)
    }
    yield "memory", diagnostics and _by_step(methods, diagnostics, confidence)
    yield "recovery", _recovery(methods, quantity, confidence)


def _recovery(methods: Sequence[Method], quantity: str, confidence: float) -> Any:
    """A panel for each task, of the performance by steps since a switch to it."""
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter  # Slow to import.

    tasks = sorted({turn.task for m in methods for turns in m.turns for turn in turns[1:]})[:24]
    if not tasks:
        return None
    columns, levels = min(len(tasks), 4), levels_of(methods)
    size = max(8, 3.2 * columns), 0.6 + 3 * math.ceil(len(tasks) / columns)
    figure, grid = _with_legend(methods, len(tasks), columns, size)
    for axes, task in zip(grid, tasks, strict=True):
        for index, method in enumerate(methods):
            if found := after_switches(method.turns, task):
                curve = iqm_interval(found[1], confidence)
                plot_intervals(axes, found[0], {"": curve}, **line_style(index))
        axes.axhline(levels.get(task, math.nan), color="0.5", linewidth=0.8)
        axes.set(xscale="log", xlabel="Steps since the switch", title=f"Task {task}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
    grid[0].set_ylabel(quantity)
    figure.suptitle("The grey line counts as recovered", fontsize="medium")
    return figure


def _with_legend(
    methods: Sequence[Method], count: int, columns: int, size: tuple[float, float]
) -> tuple[Any, list[Any]]:
    """A figure of `count` panels over a legend of the methods, and the panels."""
    from matplotlib.lines import Line2D  # Slow to import.

    room = size[0] - 1  # An inch goes to the sample of the line, and the margins.
    labels = [
        wrapped(f"{m.label} ({len(m.seeds)} seed{'s' * (len(m.seeds) > 1)})", room) for m in methods
    ]
    abreast = max(1, min(len(methods), int(size[0] / (0.085 * max(map(len, labels)) + 0.6))))
    more_lines = sum(label.count("\n") for label in labels)
    height = size[1] + 0.25 * math.ceil(len(methods) / abreast) + 0.17 * more_lines
    figure, grid = panels(-(-count // columns), columns, (size[0], height))
    for axes in grid.flat[count:]:
        axes.remove()
    handles = [Line2D([], [], **line_style(index)) for index in range(len(methods))]
    figure.legend(handles, labels, loc="outside lower center", ncols=abreast, frameon=False)
    return figure, list(grid.flat[:count])


def _by_step(
    methods: Sequence[Method],
    curves: Mapping[str, Sequence[np.ndarray | None]],
    confidence: float,
    percentages: bool = False,
) -> Any:
    """A panel for each entry of `curves`, which holds each method's `[seeds, windows]`, if any."""
    from matplotlib.ticker import EngFormatter, MaxNLocator  # Slow to import.

    columns = min(len(curves), 4 if len(curves) <= 12 else 6 if len(curves) <= 36 else 8)
    rows = -(-len(curves) // columns)
    size = (8, 4.2) if len(curves) == 1 else (max(8, 2.3 * columns), 1.8 * rows + 0.8)
    figure, grid = _with_legend(methods, len(curves), columns, size)
    for axes, (title, values) in zip(grid, curves.items(), strict=True):
        for index, (method, samples) in enumerate(zip(methods, values, strict=True)):
            if samples is not None:
                look = line_style(index) | {"marker": "o" if len(method.centres) == 1 else ""}
                plot_intervals(
                    axes, method.centres, {"": iqm_interval(samples, confidence)}, **look
                )
        axes.set_xlim(0, max(method.edges[-1] for method in methods))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if len(curves) == 1:
            axes.set(xlabel="Environment steps", ylabel=title)
        else:
            axes.set_title(title, fontsize="medium")
            axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
        if percentages:
            top = min(max(axes.get_ylim()[1], 1), 102)
            axes.set_ylim(-0.02 * top, top)
        elif len(curves) > 1 and _far_apart(values):
            axes.set_yscale("log", nonpositive="mask")
    notes = ["Percent of episodes"] * percentages + ["By environment steps"] * (len(curves) > 1)
    if any(len(method.seeds) > 1 for method in methods):
        notes.append(f"Interquartile means with {100 * confidence:g}% bootstrap intervals")
    figure.suptitle(". ".join(notes), fontsize="medium")
    return figure


def _far_apart(values: Sequence[np.ndarray | None]) -> bool:
    """The curves are never negative, and one dwarfs another."""
    curves = [curve for curve in values if curve is not None]
    sizes = [size for curve in curves if (size := curve.mean()) > 0]
    return all((curve >= 0).all() for curve in curves) and max(sizes, default=0) > 8 * min(
        sizes, default=0
    )
