"""A report's table, as Markdown and as CSV."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptq._format import as_text
from ptq.analysis.measures import Method
from ptq.analysis.statistics import iqm_interval

_HEADINGS = {
    "final_return": "Final return",
    "area_under_curve": "Area under the curve",
    "steps_to_target": "Steps to return {target:g}",
    "percent_of_maximum": "Percent of maximum",
    "crafter_score": "Crafter score",
}
_FEW_SEEDS = 10


def summary_rows(
    methods: Sequence[Method], target: float, confidence: float
) -> list[dict[str, Any]]:
    """A row for each method: each figure's interquartile mean, and its `_low` and `_high`."""
    rows = []
    for method in methods:
        figures = method.figures(target)
        row = {
            "label": method.label,
            "seeds": len(method.seeds),
            "steps": int(method.edges[-1]),
            "finished": method.finished,
            "target": target,
            "seeds_at_target": int(np.isfinite(figures["steps_to_target"]).sum()),
        }
        for name, values in figures.items():
            interval = iqm_interval(values, confidence)
            row |= zip((name, f"{name}_low", f"{name}_high"), map(float, interval), strict=True)
        rows.append(row)
    return rows


def seed_rows(methods: Sequence[Method], target: float) -> list[dict[str, Any]]:
    """A row of figures for each method and seed."""
    return [
        {"label": method.label, "seed": seed} | {name: float(x[i]) for name, x in figures.items()}
        for method in methods
        for figures in [method.figures(target)]
        for i, seed in enumerate(method.seeds)
    ]


def write_csv(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """An unknown figure is an empty cell."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.10g}"
        return as_text(value) if isinstance(value, str) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        lines = [list(rows[0]), *(map(cell, row.values()) for row in rows)]
        csv.writer(file, lineterminator="\n").writerows(lines)


def markdown(rows: Sequence[dict[str, Any]], confidence: float) -> str:
    """The table of `summary_rows`, with a note on how to read it."""
    known = {name for name in _HEADINGS if not all(math.isnan(row[name]) for row in rows)}
    names = [name for name in _HEADINGS if name in known or name == "final_return"]
    table = [["Method", "Seeds", "Steps", *(_HEADINGS[n].format(**rows[0]) for n in names)]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        label = re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(row["label"].split()))
        steps = f"{row['steps']:,}" + ("" if row["finished"] else " so far")
        table.append([label, str(row["seeds"]), steps, *(_cell(row, name) for name in names)])
    notes = [
        f"Interquartile means over seeds, with {100 * confidence:g}% bootstrap intervals.",
        "Final figures cover the episodes that ended in the last tenth of the steps.",
        "The area is the mean height of the learning curve.",
    ]
    if any(row["seeds"] == 1 for row in rows):
        notes.append("One seed gives no interval.")
    if any(1 < row["seeds"] < _FEW_SEEDS for row in rows):
        notes.append(
            f"With fewer than {_FEW_SEEDS} seeds such intervals are too narrow: they never reach "
            "past the best and the worst seed."
        )
    return "\n".join([*(f"| {' | '.join(line)} |" for line in table), "", *notes, ""])


def _cell(row: dict[str, Any], name: str) -> str:
    def number(value: float) -> str:
        if name != "steps_to_target":
            return f"{value:.2f}"
        return f"{value:,.0f}" if math.isfinite(value) else "never"

    if math.isnan(row[name]):
        return "-"
    if row[name] == math.inf:
        return f"not reached ({row['seeds_at_target']} of {row['seeds']} seeds did)"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return number(row[name]) + ("" if math.isnan(low) else f" ({number(low)} to {number(high)})")
