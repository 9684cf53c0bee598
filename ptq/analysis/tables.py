"""A report's table, as Markdown and as CSV."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis.continual import recovery_levels, turn_figures, turn_rows
from ptq.analysis.measures import Method
from ptq.analysis.statistics import iqm_interval
from ptq.store.format import as_text

_HEADINGS = {
    "final_return": "Final return",
    "area_under_curve": "Area under the curve",
    "steps_to_target": "Steps to return {target:g}",
    "percent_of_maximum": "Percent of maximum",
    "crafter_score": "Crafter score",
    "crafter_score_all_episodes": "Crafter score, all episodes",
}
_CONTINUAL = {
    "lifetime_reward": "Lifetime reward",
    "steps_to_recover": "Steps to recover",
    "recovered": "Switches recovered from",
    "on_return": "When a task returns",
    "forgetting": "Forgetting",
    "dormant": "Dormant units",
}
_FORMATS = {
    "steps_to_target": ",.0f",
    "steps_to_recover": ",.0f",
    "lifetime_reward": ".3f",
    "recovered": ".0%",
    "dormant": ".0%",
}
_FEW_SEEDS = 10


def levels_of(methods: Sequence[Method]) -> dict[int, float]:
    return recovery_levels([method.turns for method in methods])


def _figures(methods: Sequence[Method], target: float) -> list[dict[str, np.ndarray]]:
    levels = levels_of(methods)
    return [method.figures(target) | turn_figures(method.turns, levels) for method in methods]


def summary_rows(
    methods: Sequence[Method], target: float, confidence: float
) -> list[dict[str, Any]]:
    """A row for each method: each figure's interquartile mean, and its `_low` and `_high`."""
    rows = []
    for method, figures in zip(methods, _figures(methods, target), strict=True):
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
        for method, figures in zip(methods, _figures(methods, target), strict=True)
        for i, seed in enumerate(method.seeds)
    ]


def rows_by_turn(methods: Sequence[Method]) -> list[dict[str, Any]]:
    """A row of figures for each method, seed and turn."""
    levels = levels_of(methods)
    return [
        {"label": method.label, "seed": seed} | row
        for method in methods
        for seed, turns in zip(method.seeds, method.turns, strict=True)
        for row in turn_rows(turns, levels)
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


def markdown(methods: Sequence[Method], rows: Sequence[dict[str, Any]], confidence: float) -> str:
    """The tables of `summary_rows`, with a note on how to read them."""
    episodic, levels = methods[0].task["episodic"], levels_of(methods)
    quantity = "return" if episodic else "reward"
    headings = {name: text.replace("return", quantity) for name, text in _HEADINGS.items()}
    lines = _table(rows, headings)
    notes = [
        f"Interquartile means over seeds, with {100 * confidence:g}% bootstrap intervals.",
        f"Final figures cover the {'episodes that ended' if episodic else 'reward per step'} in "
        "the last tenth of the steps.",
        "The area is the mean height of the learning curve.",
    ]
    if any(not math.isnan(row["crafter_score_all_episodes"]) for row in rows):
        notes.append("The Crafter score over all episodes is the one that Crafter defines.")
    for method in methods:
        notes += [
            f"Seed {seed} of {_escaped(method.label)} stopped at step {steps:,}, and is left out."
            for seed, steps in method.left_out.items()
        ]
    if not episodic or any(len(turns) > 1 for method in methods for turns in method.turns):
        lines += _table(rows, _CONTINUAL)
        notes.append("Lifetime reward is the reward per step over the whole run.")
    if any(not math.isnan(row["recovered"]) for row in rows):
        each = ", ".join(f"{level:.3g} in task {task}" for task, level in levels.items())
        notes += [
            f"To recover is to reach a {quantity} of {each}; these depend on the runs compared.",
            "A turn that never does counts its whole length.",
        ]
    if any(row["seeds"] == 1 for row in rows):
        notes.append("One seed gives no interval.")
    if any(1 < row["seeds"] < _FEW_SEEDS for row in rows):
        notes.append(
            f"With fewer than {_FEW_SEEDS} seeds such intervals are too narrow: they never reach "
            "past the best and the worst seed."
        )
    return "\n".join([*lines, *notes, ""])


def _table(rows: Sequence[dict[str, Any]], headings: dict[str, str]) -> list[str]:
    """Its first figure, and the others that some row has."""
    first, *others = headings
    names = [first, *(name for name in others if not all(math.isnan(row[name]) for row in rows))]
    table = [["Method", "Seeds", "Steps", *(headings[n].format(**rows[0]) for n in names)]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        label = _escaped(row["label"])
        steps = f"{row['steps']:,}" + ("" if row["finished"] else " so far")
        table.append([label, str(row["seeds"]), steps, *(_cell(row, name) for name in names)])
    return [*(f"| {' | '.join(line)} |" for line in table), ""]


def _escaped(label: str) -> str:
    """A user's text, on one line and with no meaning in Markdown."""
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(label.split()))


def _cell(row: dict[str, Any], name: str) -> str:
    def number(value: float) -> str:
        return format(value, _FORMATS.get(name, ".2f")) if math.isfinite(value) else "never"

    if math.isnan(row[name]):
        return "-"
    if row[name] == math.inf:
        return f"not reached ({row['seeds_at_target']} of {row['seeds']} seeds did)"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return number(row[name]) + ("" if math.isnan(low) else f" ({number(low)} to {number(high)})")
