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
from ptq.analysis.regimes import SOON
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
_REGIMES = {
    "lifetime_return": "Lifetime return",
    "after_new_regime": "After a new regime",
    "after_known_regime": "After a known regime",
    "after_known_regime_late": "The same, in the last third",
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
    """For each task, the performance that counts as recovered among these methods."""
    return recovery_levels([method.turns for method in methods])


def _figures(methods: Sequence[Method], target: float) -> list[dict[str, np.ndarray]]:
    """Each method's figures, as `[seeds]` by name."""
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
            "seeds_at_target": int(np.count_nonzero(np.isfinite(figures["steps_to_target"]))),
        }
        for name, values in figures.items():
            interval = iqm_interval(values, confidence)
            row[name] = float(interval.mean)
            row[f"{name}_low"] = float(interval.low)
            row[f"{name}_high"] = float(interval.high)
        rows.append(row)
    return rows


def seed_rows(methods: Sequence[Method], target: float) -> list[dict[str, Any]]:
    """A row of figures for each method and seed."""
    rows = []
    for method, figures in zip(methods, _figures(methods, target), strict=True):
        for index, seed in enumerate(method.seeds):
            seed_figures = {name: float(values[index]) for name, values in figures.items()}
            rows.append({"label": method.label, "seed": seed} | seed_figures)
    return rows


def rows_by_turn(methods: Sequence[Method]) -> list[dict[str, Any]]:
    """A row of figures for each method, seed and turn."""
    levels = levels_of(methods)
    rows = []
    for method in methods:
        for seed, turns in zip(method.seeds, method.turns, strict=True):
            for row in turn_rows(turns, levels):
                rows.append({"label": method.label, "seed": seed} | row)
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


def markdown(methods: Sequence[Method], rows: Sequence[dict[str, Any]], confidence: float) -> str:
    """The tables of `summary_rows`, with a note on how to read them."""
    episodic = methods[0].task["episodic"]
    quantity = "return" if episodic else "reward"
    covered = "episodes that ended" if episodic else "reward per step"
    headings = {name: text.replace("return", quantity) for name, text in _HEADINGS.items()}
    lines = _table(rows, headings)
    notes = [
        f"Interquartile means over seeds, with {100 * confidence:g}% bootstrap intervals.",
        f"Final figures cover the {covered} in the last tenth of the steps.",
        "The area is the mean height of the learning curve.",
    ]
    if _any_known(rows, "crafter_score_all_episodes"):
        notes.append("The Crafter score over all episodes is the one that Crafter defines.")
    for method in methods:
        notes += [
            f"Seed {seed} of {_escaped(method.label)} stopped at step {steps:,}, and is left out."
            for seed, steps in method.left_out.items()
        ]
    has_switches = any(len(turns) > 1 for method in methods for turns in method.turns)
    if has_switches or not episodic:
        lines += _table(rows, _CONTINUAL)
        notes.append("Lifetime reward is the reward per step over the whole run.")
    if any(method.after_switches for method in methods):
        lines += _table(rows, _REGIMES)
        notes += [
            "Lifetime return is the mean over all episodes.",
            f"The returns after a switch are of episodes that started within {SOON:,} steps of it.",
        ]
    if _any_known(rows, "recovered"):
        levels = levels_of(methods)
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
    return "\n".join(lines + notes) + "\n"


def _any_known(rows: Sequence[dict[str, Any]], name: str) -> bool:
    return any(not math.isnan(row[name]) for row in rows)


def _table(rows: Sequence[dict[str, Any]], headings: dict[str, str]) -> list[str]:
    """The lines of a table of the first figure in `headings`, and the others that some row has."""
    first = next(iter(headings))
    names = [name for name in headings if name == first or _any_known(rows, name)]
    header = ["Method", "Seeds", "Steps"]
    header += [headings[name].format(target=rows[0]["target"]) for name in names]
    table = [header, ["---"] * len(header)]
    for row in rows:
        steps = f"{row['steps']:,}"
        if not row["finished"]:
            steps += " so far"
        cells = [_escaped(row["label"]), str(row["seeds"]), steps]
        cells += [_cell(row, name) for name in names]
        table.append(cells)
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    lines.append("")  # In Markdown, an empty line ends a table.
    return lines


def _escaped(label: str) -> str:
    """A user's text, on one line and with no meaning in Markdown."""
    one_line = " ".join(label.split())
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", one_line)


def _cell(row: dict[str, Any], name: str) -> str:
    """A figure, with its interval if it has one."""

    def number(value: float) -> str:
        return format(value, _FORMATS.get(name, ".2f")) if math.isfinite(value) else "never"

    if math.isnan(row[name]):
        return "-"
    if row[name] == math.inf:
        return f"not reached ({row['seeds_at_target']} of {row['seeds']} seeds did)"
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    if math.isnan(low):
        return number(row[name])
    return f"{number(row[name])} ({number(low)} to {number(high)})"
