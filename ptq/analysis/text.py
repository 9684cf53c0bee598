"""A report's tables in words, with the notes on how to read them, and their Markdown."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ptq.analysis import protocols
from ptq.analysis.aggregates import Intervals
from ptq.analysis.measures import Method
from ptq.analysis.method import is_ablated, is_extended_ptq, method_in_words
from ptq.analysis.regimes import SOON
from ptq.analysis.tables import levels_of

_Rows = Sequence[dict[str, Any]]
_Table = list[list[str]]  # The header, and then a row for each method.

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
    "after_switch": "Mean after a switch",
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
_DRIFT = {
    "lifetime_return": "Lifetime return",
    "worst_tenth": "Worst late tenth",
    "worst_level": "Worst level of the parameter",
}
_TESTED = {
    "average_performance": "Average performance",
    "permanent_performance": "The permanent alone",
    "tested_forgetting": "Evaluated forgetting",
    "forward_transfer": "Forward transfer",
    "isolated_forgetting": "Isolated forgetting",
    "zero_shot_transfer": "Zero-shot transfer",
}
_DIAGNOSTICS = {"final_q_permanent": "Final mean size of the permanent values"}
FIGURES = _HEADINGS | _CONTINUAL | _REGIMES | _DRIFT | protocols.METRICS | _TESTED | _DIAGNOSTICS
_FORMATS = {
    "steps_to_target": ",.0f",
    "steps_to_recover": ",.0f",
    "lifetime_reward": ".3f",
    "recovered": ".0%",
    "dormant": ".0%",
}
_FEW_SEEDS = 10


class Text(NamedTuple):
    """Plain text, which each format escapes in its own way."""

    tables: list[_Table]
    notes: list[str]


def report_text(
    methods: Sequence[Method], rows: _Rows, contrast: Text, intervals: Intervals
) -> Text:
    """The tables of `summary_rows` that these runs have figures for, and then the `contrast`."""
    episodic = methods[0].task["episodic"]
    quantity = "return" if episodic else "reward"
    covered = "episodes that ended" if episodic else "reward per step"
    headings = {name: text.replace("return", quantity) for name, text in _HEADINGS.items()}
    tables = [_table(rows, headings)]
    notes = [
        f"Interquartile means over seeds, with {intervals}.",
        f"Final figures cover the {covered} in the last tenth of the steps.",
        "The area is the mean height of the learning curve.",
    ]
    if _any_known(rows, "crafter_score_all_episodes"):
        notes.append("The Crafter score over all episodes is the one that Crafter defines.")
    for method in methods:
        if is_extended_ptq(method.parts) or is_ablated(method.parts):
            notes.append(f"{method.label} is {method_in_words(method.parts)}.")
        notes += [
            f"Seed {seed} of {method.label} stopped at step {steps:,}, and is left out."
            for seed, steps in method.left_out.items()
        ]
    for part in (
        _on_turns(methods, rows, quantity),
        _on_regimes(methods, rows),
        _on_drift(rows),
        _on_benchmarks(rows),
        _on_tests(methods, rows),
        contrast,
    ):
        tables += part.tables
        notes += part.notes
    if any(row["seeds"] == 1 for row in rows):
        notes.append("One seed gives no interval.")
    if intervals.method == "bootstrap" and any(1 < row["seeds"] < _FEW_SEEDS for row in rows):
        notes.append(
            f"With fewer than {_FEW_SEEDS} seeds such intervals are too narrow: they never reach "
            "past the best and the worst seed."
        )
    return Text(tables, notes)


def heading_of(name: str, target: float) -> str:
    return FIGURES[name].format(target=target)


def markdown(text: Text) -> str:
    lines = []
    for header, *rows in text.tables:
        for cells in [header, ["---"] * len(header), *rows]:
            lines.append(f"| {' | '.join(map(_escaped, cells))} |")
        lines.append("")  # In Markdown, an empty line ends a table.
    return "\n".join(lines + [_escaped(note) for note in text.notes]) + "\n"


def _on_turns(methods: Sequence[Method], rows: _Rows, quantity: str) -> Text:
    if methods[0].task["episodic"] and not any(method.has_switches for method in methods):
        return Text([], [])
    notes = ["Lifetime reward is the reward per step over the whole run."]
    if _any_known(rows, "recovered"):
        levels = levels_of(methods)
        each = ", ".join(f"{level:.3g} in task {task}" for task, level in levels.items())
        notes += [
            f"To recover is to reach a {quantity} of {each}; these depend on the runs compared.",
            "A phase that never does counts its whole length.",
        ]
    met = {turn.task for method in methods for turns in method.turns for turn in turns[1:]}
    for task in sorted(met - levels_of(methods).keys()):
        notes.append(f"No method clearly improved on task {task}, so it has no recovery.")
    if _any_known(rows, "forgetting"):
        notes.append(
            "Forgetting is the fall in training from one phase of a task to the opening of its "
            "next, so it misses a task that never comes back."
        )
    return Text([_table(rows, _CONTINUAL)], notes)


def _on_regimes(methods: Sequence[Method], rows: _Rows) -> Text:
    if not any(method.after_switches for method in methods):
        return Text([], [])
    notes = [
        "Lifetime return is the mean over all episodes.",
        f"The returns after a switch are of episodes that started within {SOON:,} steps of it.",
    ]
    return Text([_table(rows, _REGIMES)], notes)


def _on_drift(rows: _Rows) -> Text:
    if not _any_known(rows, "worst_tenth"):
        return Text([], [])
    headings = {name: text for name, text in _DRIFT.items() if _any_known(rows, name)}
    note = "The worst tenth of the steps and fifth of the parameter's range are of the second half."
    return Text([_table(rows, headings)], [note])


def _on_benchmarks(rows: _Rows) -> Text:
    headings = {name: text for name, text in protocols.METRICS.items() if _any_known(rows, name)}
    if not headings:
        return Text([], [])
    return Text([_table(rows, headings)], ["The benchmark's authors report means over seeds."])


def _on_tests(methods: Sequence[Method], rows: _Rows) -> Text:
    if not any(tests for method in methods for tests in method.tests):
        return Text([], [])
    notes = ["Average performance is the mean over tasks in the evaluations at the end of the run."]
    for method in methods:
        if any(tests and not tests.is_complete for tests in method.tests):
            notes.append(
                f"{method.label} lacks an evaluation at its start, a switch or its end, so the "
                "figures that need one are unknown. Let --eval-every divide the length of a phase."
            )
    if _any_known(rows, "tested_forgetting"):
        notes += [
            "Evaluated forgetting is the fall from the end of a task's phase to the run's end.",
            "Isolated forgetting and zero-shot transfer are shares of a task's largest return.",
        ]
        if _any_known(rows, "forward_transfer"):
            notes.append(
                "Forward transfer is a share of the way from a run from scratch to the top return: "
                "the task's maximum, or else the best evaluation among these runs."
            )
        else:
            notes.append("Forward transfer needs a run from scratch for each task and seed.")
    for method in methods:
        shares = [tests.cut for tests in method.tests if tests]
        if method.task["episodic"] and any(shares):
            share = sum(shares) / len(shares)
            notes.append(
                f"{share:.1%} of the evaluation episodes of {method.label} were truncated."
            )
    return Text([_table(rows, _TESTED)], notes)


def contrast_text(methods: Sequence[Method], rows: _Rows, differences: _Rows, score: str) -> Text:
    """One figure in full: three statistics of it, and each method against the reference."""
    is_tuned = any(method.tuning for method in methods)
    if len(methods) < 2 and not is_tuned:
        return Text([], [])
    by_label = {row["label"]: row for row in differences if row["figure"] == score}
    header = [heading_of(score, rows[0]["target"]), "IQM", "Mean", "Median"]
    notes = []
    if by_label:
        header += ["Difference", "Chance of a higher run"]
        reference = differences[0]["reference"]
        notes.append(
            f"The last table covers the first {min(method.steps for method in methods):,} steps of "
            f"each method. Its differences of IQMs and chances are against {reference}. A "
            "difference is paired where both methods have the same seeds."
        )
    if is_tuned:
        header.append("Tuning")
        if any(method.tuning != methods[0].tuning for method in methods):
            notes.append("These methods did not all have the same recorded tuning.")

    table = [header]
    for method, row in zip(methods, rows, strict=True):
        names = (score, f"{score}_mean", f"{score}_median")
        cells = [method.label, *(_interval(row, name, like=score) for name in names)]
        own = by_label.get(method.label)
        if own is not None:
            cells.append(_interval(own, "difference", like=score))
            cells.append(_interval(own, "chance_higher", like="chance_higher"))
        elif by_label:
            cells += ["-", "-"]
        if is_tuned:
            cells.append(_budget(method.tuning))
        table.append(cells)
    return Text([table], notes)


def _budget(tuning: dict[str, Any] | None) -> str:
    if tuning is None:
        return "none recorded"
    seeds = "1 seed" if tuning["num_seeds"] == 1 else f"{tuning['num_seeds']:g} seeds"
    return f"{tuning['trials']:g} trials, on {tuning['percent']:g}% of a run and {seeds}"


def _any_known(rows: _Rows, name: str) -> bool:
    return any(not math.isnan(row[name]) for row in rows)


def _table(rows: _Rows, headings: dict[str, str]) -> _Table:
    """A table of the first figure in `headings`, and the others that some row has."""
    first = next(iter(headings))
    names = [name for name in headings if name == first or _any_known(rows, name)]
    header = ["Method", "Seeds", "Steps"]
    header += [headings[name].format(target=rows[0]["target"]) for name in names]
    table = [header]
    for row in rows:
        steps = f"{row['steps']:,}"
        if not row["finished"]:
            steps += " so far"
        cells = [row["label"], str(row["seeds"]), steps]
        table.append(cells + [_cell(row, name) for name in names])
    return table


def _escaped(text: str) -> str:
    """A user's text, on one line and with no meaning in Markdown."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", one_line)


def _cell(row: dict[str, Any], name: str) -> str:
    if row[name] == math.inf:
        return f"not reached ({row['seeds_at_target']} of {row['seeds']} seeds did)"
    return _interval(row, name, like=name)


def _interval(row: dict[str, Any], name: str, like: str) -> str:
    """A figure in the format of the one that it is `like`, with its interval if it has one."""

    def number(value: float) -> str:
        if math.isfinite(value):
            return format(value, _FORMATS.get(like, ".2f"))
        return "never" if value > 0 else "-inf"

    if math.isnan(row[name]):
        return "-"
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    if math.isnan(low):
        return number(row[name])
    return f"{number(row[name])} ({number(low)} to {number(high)})"
