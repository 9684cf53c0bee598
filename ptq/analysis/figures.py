"""A report's figures."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ptq.analysis.aggregates import Intervals, performance_profile
from ptq.analysis.continual import Turn, after_switches
from ptq.analysis.measures import Method
from ptq.analysis.plots import (
    line_style,
    literal,
    mark_switches,
    panels,
    plot_intervals,
    with_legend,
    wrapped,
)
from ptq.analysis.regimes import EDGES
from ptq.analysis.tables import levels_of
from ptq.analysis.transfer_figures import tests_by_step, transfer_matrices

_DIAGNOSTICS = {
    "hit_rate": "Puts that found their tag",
    "occupancy": "Slots in use",
    "eviction_rate": "Puts that evicted",
    "q_permanent": "Mean $|Q_P|$",
    "q_transient": "Mean $|Q_T|$",
    "td_error": r"Mean $|\delta|$",
    "loss": "Loss",
    "dormant": "Dormant units",
    "effective_rank": "Effective rank",
    "permanent_norm": "Norm of the weights",
    "churn": "Churn",
    "reward": "Reward per step",
}
_MOST_SWITCHES = 50  # That are marked on the learning curves.
_MOST_TASKS = 24  # That get a panel of recovery.
_MOST_PANELS = 24  # Of values that pass from the transient to the permanent.


def report_figures(
    methods: Sequence[Method], score: str, scores: Sequence[np.ndarray], intervals: Intervals
) -> Iterator[tuple[str, Any]]:
    """Each figure's name, and the figure, or `None` if these runs have nothing to show in it.

    `scores` are each method's, by seed, and `score` is their heading.
    """
    quantity = "Return" if methods[0].task["episodic"] else "Reward per step"
    yield "learning_curves", _learning_curves(methods, quantity, intervals)
    yield "achievements", _achievements(methods, intervals)
    yield "memory", _diagnostics(methods, intervals)
    yield "recovery", _recovery(methods, quantity, intervals)
    yield "regimes", _after_switches_of_regime(methods, intervals)
    yield "tests", tests_by_step(methods, quantity, intervals)
    yield "transfer", transfer_matrices(methods, quantity)
    yield "drift", _by_level(methods, intervals)
    yield "consolidation", _consolidation(methods)
    yield "profiles", _profiles(methods, score, scores, intervals)


def _learning_curves(methods: Sequence[Method], quantity: str, intervals: Intervals) -> Any:
    returns = [method.curves["return"] for method in methods]
    figure = _by_step(methods, {quantity: returns}, intervals)
    switches = {turn.start for turn in _turns_after_switches(methods)}
    mark_switches(figure.axes[0], sorted(switches)[:_MOST_SWITCHES])
    return figure


def _achievements(methods: Sequence[Method], intervals: Intervals) -> Any:
    """A panel for each achievement, of the percentage of episodes that reached it."""
    names = dict.fromkeys(name for method in methods for name in method.task["achievements"])
    if not names:
        return None
    rates = {}
    for name in names:
        title = literal(name.replace("_", " "))
        rates[title] = [
            100 * method.curves[name] if name in method.curves else None for method in methods
        ]
    return _by_step(methods, rates, intervals, percentages=True)


def _diagnostics(methods: Sequence[Method], intervals: Intervals) -> Any:
    """A panel for each column of `metrics.csv`: ptq's usual ones first, and then any others."""
    logged = dict.fromkeys(name for method in methods for name in method.metrics)
    if not logged:
        return None
    names = [name for name in _DIAGNOSTICS if name in logged]
    names += [name for name in logged if name not in _DIAGNOSTICS]
    curves = {}
    for name in names:
        title = _DIAGNOSTICS.get(name, literal(name))
        curves[title] = [method.metrics.get(name) for method in methods]
    return _by_step(methods, curves, intervals)


def _recovery(methods: Sequence[Method], quantity: str, intervals: Intervals) -> Any:
    """A panel for each task, of the performance by steps since a switch to it."""
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter  # Slow to import.

    tasks = sorted({turn.task for turn in _turns_after_switches(methods)})[:_MOST_TASKS]
    if not tasks:
        return None
    levels = levels_of(methods)
    columns = min(len(tasks), 4)
    rows = math.ceil(len(tasks) / columns)
    size = (max(8, 3.2 * columns), 0.6 + 3 * rows)
    figure, grid = with_legend(_legends(methods), count=len(tasks), columns=columns, size=size)
    for axes, task in zip(grid, tasks, strict=True):
        for index, method in enumerate(methods):
            found = after_switches(method.turns, task)
            if found is not None:
                times, curves = found
                interval = intervals.iqm(curves)
                plot_intervals(axes, times, {"": interval}, **line_style(index))
        axes.axhline(levels.get(task, math.nan), color="0.5", linewidth=0.8)
        axes.set(xscale="log", xlabel="Steps since the switch", title=f"Task {task}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
    grid[0].set_ylabel(quantity)
    figure.suptitle("The grey line counts as recovered", fontsize="medium")
    return figure


def _after_switches_of_regime(methods: Sequence[Method], intervals: Intervals) -> Any:
    """The return by steps since a switch, in a panel for each kind of switch that happened."""
    curves = [method.after_switches for method in methods if method.after_switches]
    kinds = [
        kind
        for kind in ("new", "known")
        if any(np.isfinite(by_kind[kind]).any() for by_kind in curves)
    ]
    if not kinds:
        return None
    figure, grid = with_legend(
        _legends(methods), count=len(kinds), columns=len(kinds), size=(8, 3.6)
    )
    centres = (EDGES[1:] + EDGES[:-1]) / 2
    for axes, kind in zip(grid, kinds, strict=True):
        for index, method in enumerate(methods):
            if method.after_switches:
                interval = intervals.iqm(method.after_switches[kind])
                plot_intervals(axes, centres, {"": interval}, marker="o", **line_style(index))
        axes.set(xlabel="Steps from the switch to an episode's start", title=f"A {kind} regime")
        axes.grid(alpha=0.3)
    for axes in grid[1:]:
        axes.sharey(grid[0])
    grid[0].autoscale()
    grid[0].set_ylabel("Return")
    return figure


def _by_level(methods: Sequence[Method], intervals: Intervals) -> Any:
    """The return by the value of a parameter that drifts."""
    if not any(m.by_level is not None and np.isfinite(m.by_level).any() for m in methods):
        return None
    figure, (axes,) = with_legend(_legends(methods), count=1, columns=1, size=(8, 3.6))
    for index, method in enumerate(methods):
        if method.by_level is not None:
            values = method.by_level[:, 0].mean(axis=0)
            interval = intervals.iqm(method.by_level[:, 1])
            plot_intervals(axes, values, {"": interval}, marker="o", **line_style(index))
    axes.set(xlabel="The parameter at the episode's end", ylabel="Return in the second half")
    axes.grid(alpha=0.3)
    return figure


def _consolidation(methods: Sequence[Method]) -> Any:
    """The two parts of the values by step, for each probe, or else for the actions taken."""
    from matplotlib.ticker import EngFormatter  # Slow to import.

    shown = []
    for method in methods:
        probes = [name for name in method.metrics if re.fullmatch(r"probe_\d+_permanent", name)]
        for name in [name.removesuffix("_permanent") for name in probes]:
            columns = (f"{name}_permanent", f"{name}_transient")
            shown.append((method, name.replace("_", " "), columns))
        if not probes:
            shown.append((method, "mean size over actions taken", ("q_permanent", "q_transient")))
    shown = [
        (method, subject, [method.fine_metrics[name].mean(axis=0) for name in columns])
        for method, subject, columns in shown
        if all(name in method.metrics for name in columns)
    ][:_MOST_PANELS]
    if not shown:
        return None

    across = min(len(shown), 3)
    size = (max(7, 4.4 * across), 0.4 + 2.8 * math.ceil(len(shown) / across))
    figure, grid = panels(rows=math.ceil(len(shown) / across), columns=across, size=size)
    for axes in grid.flat[len(shown) :]:
        axes.remove()
    for axes, (method, subject, (permanent, transient)) in zip(grid.flat, shown, strict=False):
        steps = method.fine_metrics["step"].mean(axis=0)
        total = permanent + transient
        axes.fill_between(steps, 0, permanent, color="#0072B2", alpha=0.5, label="Permanent")
        axes.fill_between(steps, permanent, total, color="#E69F00", alpha=0.7, label="Transient")
        axes.plot(steps, total, color="black", linewidth=1, label="Their sum")
        # The transient is often too small a part to be seen in the sum.
        closer = axes.twinx()
        closer.plot(steps, transient, color="#D55E00", linewidth=1)
        closer.set_ylabel("The transient, on its own scale", color="#D55E00")
        closer.spines["top"].set_visible(False)
        switches = {turn.start for turn in _turns_after_switches([method])}
        mark_switches(axes, sorted(switches)[:_MOST_SWITCHES])
        axes.set_title(wrapped(f"{method.label}: {subject}", 3.3), fontsize="medium")
        axes.set(xlabel="Environment steps", ylabel="Value")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _profiles(
    methods: Sequence[Method], score: str, scores: Sequence[np.ndarray], intervals: Intervals
) -> Any:
    """For each method, the share of its seeds that score above a threshold."""
    pooled = np.concatenate(scores)
    known = np.unique(pooled[np.isfinite(pooled)])
    if len(methods) < 2 or len(known) < 2 or all(len(own) == 1 for own in scores):
        return None
    margin = 0.05 * np.ptp(known)
    thresholds = np.linspace(known[0] - margin, known[-1] + margin, 100)
    figure, (axes,) = with_legend(_legends(methods), count=1, columns=1, size=(8, 3.6))
    for index, own in enumerate(scores):
        profile = performance_profile(
            own, thresholds, intervals.confidence, method=intervals.method
        )
        plot_intervals(axes, thresholds, {"": profile}, **line_style(index))
    axes.set(xlabel=score, ylabel="Share of seeds above it")
    axes.grid(alpha=0.3)
    return figure


def _legends(methods: Sequence[Method]) -> list[str]:
    return [method.legend for method in methods]


def _turns_after_switches(methods: Sequence[Method]) -> Iterator[Turn]:
    """Every seed's phases but its first."""
    for method in methods:
        for turns in method.turns:
            yield from turns[1:]


def _by_step(
    methods: Sequence[Method],
    curves: Mapping[str, Sequence[np.ndarray | None]],
    intervals: Intervals,
    percentages: bool = False,
) -> Any:
    """A panel for each entry of `curves`, which holds each method's `[seeds, windows]`, if any."""
    from matplotlib.ticker import EngFormatter, MaxNLocator  # Slow to import.

    one_panel = len(curves) == 1
    columns = _columns_for(len(curves))
    rows = math.ceil(len(curves) / columns)
    size = (8, 4.2) if one_panel else (max(8, 2.3 * columns), 1.8 * rows + 0.8)
    figure, grid = with_legend(_legends(methods), count=len(curves), columns=columns, size=size)
    for axes, (title, values) in zip(grid, curves.items(), strict=True):
        for index, (method, samples) in enumerate(zip(methods, values, strict=True)):
            if samples is None:
                continue
            interval = intervals.iqm(samples)
            marker = "o" if len(method.centres) == 1 else ""  # One point draws no line.
            plot_intervals(axes, method.centres, {"": interval}, marker=marker, **line_style(index))
        axes.set_xlim(0, max(method.edges[-1] for method in methods))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if one_panel:
            axes.set(xlabel="Environment steps", ylabel=title)
        else:
            axes.set_title(title, fontsize="medium")
            axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
        if percentages:
            _, top = axes.get_ylim()
            top = min(max(top, 1), 102)
            axes.set_ylim(-0.02 * top, top)  # A margin, so that the axis hides no line at 0.
        elif not one_panel and _far_apart(values):
            axes.set_yscale("log", nonpositive="mask")

    notes = []
    if percentages:
        notes.append("Percent of episodes")
    if not one_panel:
        notes.append("By environment steps")
    if any(len(method.seeds) > 1 for method in methods):
        notes.append(f"Interquartile means with {intervals}")
    figure.suptitle(". ".join(notes), fontsize="medium")
    return figure


def _columns_for(num_panels: int) -> int:
    if num_panels <= 12:
        return min(num_panels, 4)
    if num_panels <= 36:
        return 6
    return 8


def _far_apart(values: Sequence[np.ndarray | None]) -> bool:
    """The curves are never negative, and one dwarfs another."""
    curves = [curve for curve in values if curve is not None]
    if not all((curve >= 0).all() for curve in curves):
        return False
    means = [curve.mean() for curve in curves]
    positive = [mean for mean in means if mean > 0]
    return max(positive, default=0) > 8 * min(positive, default=0)
