"""A report on runs: learning curves, achievements, memory diagnostics and a table."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ptq.analysis import tables
from ptq.analysis.measures import Method, default_target, measure
from ptq.analysis.plots import line_style, literal, panels, plot_intervals
from ptq.analysis.runs import find_runs
from ptq.analysis.statistics import iqm_interval

if TYPE_CHECKING:
    from pandas import DataFrame

_DIAGNOSTICS = {
    "hit_rate": "Puts that found their tag",
    "occupancy": "Slots in use",
    "eviction_rate": "Puts that evicted",
    "q_permanent": "Mean $|Q_P|$",
    "q_transient": "Mean $|Q_T|$",
    "td_error": r"Mean $|\delta|$",
    "loss": "Loss",
}


def load_results(
    *paths: str | Path, target: float | None = None, confidence: float = 0.95
) -> "DataFrame":
    """The report's table for the runs in or under these folders, with a row for each method."""
    import pandas as pd  # Slow to import.

    methods = measure(find_runs(paths))
    target = default_target(methods) if target is None else target
    return pd.DataFrame(tables.summary_rows(methods, target, confidence))


def write_report(
    *paths: str | Path, out: str | Path, target: float | None = None, confidence: float = 0.95
) -> str:
    """Write figures and tables on the runs in or under these folders. Returns the Markdown table.

    Args:
        paths: Run folders, finished or not, or folders that hold some.
        out: The folder to write in. An earlier report there is replaced.
        target: The return that steps are counted to. By default, halfway up the best curve.
        confidence: Of the intervals.
    """
    methods, out = measure(find_runs(paths)), Path(out)
    target = default_target(methods) if target is None else target
    rows = tables.summary_rows(methods, target, confidence)
    out.mkdir(parents=True, exist_ok=True)
    tables.write_csv(rows, out / "table.csv")
    tables.write_csv(tables.seed_rows(methods, target), out / "seeds.csv")
    (out / "table.md").write_text(text := tables.markdown(rows, confidence), encoding="utf-8")

    goals = dict.fromkeys(name for method in methods for name in method.task["achievements"])
    metrics = dict.fromkeys([*_DIAGNOSTICS, *(name for m in methods for name in m.metrics)])
    figures = {
        "learning_curves": {"Return": [m.curves["return"] for m in methods]},
        "achievements": {
            literal(name.replace("_", " ")): [
                100 * m.curves[name] if name in m.curves else None for m in methods
            ]
            for name in goals
        },
        "memory": {
            _DIAGNOSTICS.get(name, literal(name)): [m.metrics.get(name) for m in methods]
            for name in metrics
            if any(name in method.metrics for method in methods)
        },
    }
    for name, curves in figures.items():
        figure = _figure(methods, curves, confidence, name == "achievements") if curves else None
        for path in (out / f"{name}.png", out / f"{name}.pdf"):
            path.unlink(missing_ok=True)
            if figure:
                figure.savefig(path)
    return text


def _figure(
    methods: Sequence[Method],
    curves: Mapping[str, Sequence[np.ndarray | None]],
    confidence: float,
    percentages: bool,
) -> Any:
    """A panel for each entry of `curves`, which holds each method's `[seeds, windows]`, if any."""
    from matplotlib.lines import Line2D  # Slow to import.
    from matplotlib.ticker import EngFormatter, MaxNLocator

    columns = min(len(curves), 4 if len(curves) <= 12 else 6 if len(curves) <= 36 else 8)
    rows = -(-len(curves) // columns)
    labels = [
        f"{literal(m.label)} ({len(m.seeds)} seed{'s' * (len(m.seeds) > 1)})" for m in methods
    ]
    width, height = (8, 4.2) if len(curves) == 1 else (max(8, 2.3 * columns), 1.8 * rows + 0.8)
    abreast = max(1, min(len(methods), int(width / (0.085 * max(map(len, labels)) + 0.6))))
    figure, grid = panels(rows, columns, (width, height + 0.25 * math.ceil(len(methods) / abreast)))
    for axes in grid.flat[len(curves) :]:
        axes.remove()
    for axes, (title, values) in zip(grid.flat, curves.items(), strict=False):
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
    handles = [Line2D([], [], **line_style(index)) for index in range(len(methods))]
    figure.legend(handles, labels, loc="outside lower center", ncols=abreast, frameon=False)
    return figure


def _far_apart(values: Sequence[np.ndarray | None]) -> bool:
    """The curves are never negative, and one dwarfs another."""
    curves = [curve for curve in values if curve is not None]
    sizes = [size for curve in curves if (size := curve.mean()) > 0]
    return all((curve >= 0).all() for curve in curves) and max(sizes, default=0) > 8 * min(
        sizes, default=0
    )
