"""A report's figures as rows of numbers, and as CSV."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis import transfer
from ptq.analysis.aggregates import Intervals, aggregate_interval
from ptq.analysis.continual import recovery_levels, turn_figures, turn_rows
from ptq.analysis.measures import Method
from ptq.analysis.statistics import Interval, Statistic
from ptq.store.format import as_text

_RANGES = {
    "steps_to_target": (0, math.inf),
    "steps_to_recover": (0, math.inf),
    "crafter_score": (0, 100),
    "crafter_score_all_episodes": (0, 100),
    "recovered": (0, 1),
    "dormant": (0, 1),
}


def levels_of(methods: Sequence[Method]) -> dict[int, float]:
    """For each task, the performance that counts as recovered among these methods."""
    return recovery_levels([method.turns for method in methods])


def figures_of(methods: Sequence[Method], target: float) -> list[dict[str, np.ndarray]]:
    """Each method's figures, as `[seeds]` by name."""
    levels = levels_of(methods)
    figures = []
    for method, tops in zip(methods, _tops(methods), strict=True):
        own = method.figures(target) | turn_figures(method.turns, levels)
        own |= transfer.method_figures(method.tests)
        own["forward_transfer"] = transfer.forward_transfer(method.tests, method.scratch, tops)
        figures.append(own)
    return figures


def _tops(methods: Sequence[Method]) -> list[dict[int, float]]:
    """For each method and task, its maximum return, or else the best evaluation of any run."""
    tests = [own for method in methods for own in method.tests if own]
    tests += [own for method in methods for seed in method.scratch for own in seed.values()]
    best = transfer.best_returns(tests)
    tops = []
    for method in methods:
        own = dict(enumerate(method.task["task_max_returns"]))
        shared = None if own else method.task["max_return"]
        tops.append({task: own.get(task) or shared or seen for task, seen in best.items()})
    return tops


def summary_rows(
    methods: Sequence[Method], target: float, intervals: Intervals
) -> list[dict[str, Any]]:
    """A row for each method: each figure's interquartile mean, and its `_low` and `_high`.

    The figure's `_mean` and `_median` follow, with intervals of their own.
    """
    rows = []
    for method, figures in zip(methods, figures_of(methods, target), strict=True):
        row = {
            "label": method.label,
            "seeds": len(method.seeds),
            "steps": method.steps,
            "finished": method.finished,
            "target": target,
            "seeds_at_target": int(np.count_nonzero(np.isfinite(figures["steps_to_target"]))),
        }
        for name, values in figures.items():
            row |= _bounded(name, values, "iqm", intervals).columns(name)
        for name, values in figures.items():
            row |= _bounded(name, values, "mean", intervals).columns(f"{name}_mean")
            row |= _bounded(name, values, "median", intervals).columns(f"{name}_median")
        for name in ("trials", "percent", "num_seeds"):
            row[f"tuning_{name}"] = method.tuning[name] if method.tuning else math.nan
        rows.append(row)
    return rows


def _bounded(name: str, values: np.ndarray, statistic: Statistic, intervals: Intervals) -> Interval:
    """A figure's interval, without the values that the figure cannot take."""
    found = aggregate_interval(values, statistic, intervals.confidence, method=intervals.method)
    lowest, highest = _RANGES.get(name, (-math.inf, math.inf))
    return found._replace(low=np.maximum(found.low, lowest), high=np.minimum(found.high, highest))


def seed_rows(methods: Sequence[Method], target: float) -> list[dict[str, Any]]:
    """A row of figures for each method and seed."""
    rows = []
    for method, figures in zip(methods, figures_of(methods, target), strict=True):
        for index, seed in enumerate(method.seeds):
            seed_figures = {name: float(values[index]) for name, values in figures.items()}
            rows.append({"label": method.label, "seed": seed} | seed_figures)
    return rows


def curve_rows(methods: Sequence[Method]) -> list[dict[str, Any]]:
    """A row for each method, seed and window of the learning curve."""
    rows = []
    for method in methods:
        for seed, curve in zip(method.seeds, method.curves["return"], strict=True):
            for step, value in zip(method.centres.tolist(), curve.tolist(), strict=True):
                rows.append({"label": method.label, "seed": seed, "step": step, "value": value})
    return rows


def rows_by_turn(methods: Sequence[Method]) -> list[dict[str, Any]]:
    """A row of figures for each method, seed and phase."""
    levels = levels_of(methods)
    rows = []
    for method in methods:
        for seed, turns in zip(method.seeds, method.turns, strict=True):
            for row in turn_rows(turns, levels):
                rows.append({"label": method.label, "seed": seed} | row)
    return rows


def rows_by_phase(methods: Sequence[Method]) -> list[dict[str, Any]]:
    """A row for each method, seed, phase and task, with the evaluation at the phase's end."""
    rows = []
    for method in methods:
        for seed, tests in zip(method.seeds, method.tests, strict=True):
            if tests is None:
                continue
            for number, phase in enumerate(tests.phases):
                for task, returns in tests.returns.items():
                    alone = tests.permanent[task][phase.last] if tests.permanent else math.nan
                    row = {
                        "label": method.label,
                        "seed": seed,
                        "phase": number,
                        "step": int(tests.steps[phase.last]),
                        "training": phase.task,
                        "task": task,
                        "return": float(returns[phase.last]),
                        "permanent_return": float(alone),
                    }
                    rows.append(row)
    return rows


def write_csv(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """An unknown figure is an empty cell."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.10g}"
        return as_text(value) if isinstance(value, str) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(list(rows[0]))
        for row in rows:
            writer.writerow([cell(value) for value in row.values()])
