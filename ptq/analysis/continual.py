"""Measures of a life of many tasks. A *turn* is a stretch of steps on one task.

Performance is the return of episodes or, in a task without them, the reward per step.
"""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq.analysis.statistics import window_means

_WINDOWS = 25  # In the shortest turn.
_RECOVERED = 0.8  # Of the way from a task's worst performance to its best.

_Log = Mapping[str, np.ndarray]


class Turn(NamedTuple):
    """One seed's turn at a task.

    Attributes:
        times: The ends of its windows, in steps since `start`.
        curve: The performance in each window.
        opening: The mean performance over the first 25th of the shortest turn.
        settled: The mean performance over the last fifth of this turn.
    """

    task: int
    start: int
    times: np.ndarray
    curve: np.ndarray
    opening: float
    settled: float


def find_turns(metrics: _Log, episodes: _Log | None, steps: int) -> list[Turn]:
    """A seed's turns within `steps`, to the nearest row of metrics. One under way is left out."""
    if "task" not in metrics or not len(ends := metrics["step"][metrics["step"] <= steps]):
        return []
    tasks = metrics["task"][: len(ends)]
    last_rows = np.flatnonzero(np.append(tasks[1:] != tasks[:-1], True))
    edges = np.append(0, ends[last_rows])
    lengths = np.diff(edges)
    if len(lengths) > 1 and lengths[-1] < 0.9 * lengths[:-1].min():
        lengths = lengths[:-1]
    window, turns = lengths.min() / _WINDOWS, []
    for task, start, length in zip(tasks[last_rows], edges, lengths, strict=False):
        if episodes is None:
            times = ends[(ends > start) & (ends <= start + length)] - start
            curve = metrics["reward"][: len(ends)][(ends > start) & (ends <= start + length)]
        else:
            times = np.linspace(0, length, round(length / window) + 1)[1:]
            # An episode that ends with the turn was most likely cut short by it.
            own = (episodes["task"] == task) & (episodes["step"] < start + length)
            rows = {"step": episodes["step"][own] - start, "return": episodes["return"][own]}
            curve = window_means(rows, np.append(0, times))["return"]
        opening = curve[times <= max(1.001 * window, times[0])].mean()
        settled = curve[times > 0.8001 * length].mean()
        turns.append(Turn(int(task), int(start), times, curve, opening, settled))
    return turns


def recovery_levels(methods: Sequence[Sequence[Sequence[Turn]]]) -> dict[int, float]:
    """For each task, the performance that counts as recovered. All methods face the same one.

    It is 80% of the way from the lowest window, or from 0 if that is lower, to the highest of the
    methods' mean settled performances. A task on which none rose above that floor has no level.
    """
    lowest, best = collections.defaultdict(float), collections.defaultdict(lambda: -math.inf)
    for seeds in methods:
        settled = collections.defaultdict(list)
        for turn in (turn for turns in seeds for turn in turns if math.isfinite(turn.settled)):
            lowest[turn.task] = min(lowest[turn.task], turn.curve.min())
            settled[turn.task].append(turn.settled)
        for task, values in settled.items():
            best[task] = max(best[task], float(np.mean(values)))
    return {
        task: float(lowest[task] + _RECOVERED * (best[task] - lowest[task]))
        for task in sorted(best)
        if best[task] > lowest[task]
    }


def turn_rows(turns: Sequence[Turn], levels: Mapping[int, float]) -> list[dict[str, Any]]:
    """Each turn's figures. One that never reaches the level counts its whole length."""
    rows, left = [], {}
    for turn in turns:
        level = levels.get(turn.task, math.nan)
        reached, counts = turn.curve >= level, bool(rows) and math.isfinite(level + turn.settled)
        steps = turn.times[reached.argmax() if reached.any() else -1]
        rows.append(
            {
                "start": turn.start,
                "task": turn.task,
                "opening": float(turn.opening),
                "settled": float(turn.settled),
                "level": level,
                "steps_to_recover": float(steps) if counts else math.nan,
                "recovered": float(reached.any()) if counts else math.nan,
                "on_return": float(turn.opening) if turn.task in left else math.nan,
                "forgetting": float(left.get(turn.task, math.nan) - turn.opening),
            }
        )
        left[turn.task] = turn.settled
    return rows


def turn_figures(
    seeds: Sequence[Sequence[Turn]], levels: Mapping[int, float]
) -> dict[str, np.ndarray]:
    """Each seed's means over the turns that have the figure."""

    def mean(rows: list[dict[str, Any]], name: str) -> float:
        known = [row[name] for row in rows if not math.isnan(row[name])]
        return sum(known) / len(known) if known else math.nan

    tables = [turn_rows(turns, levels) for turns in seeds]
    names = "steps_to_recover", "recovered", "on_return", "forgetting"
    return {name: np.array([mean(rows, name) for rows in tables]) for name in names}


def after_switches(
    seeds: Sequence[Sequence[Turn]], task: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Steps since a switch to `task`, and the mean curve of each seed that made one."""
    own = [[t for t in turns[1:] if t.task == task and np.isfinite(t.settled)] for turns in seeds]
    if not (own := [turns for turns in own if turns]):
        return None
    times = min((turn.times for turns in own for turn in turns), key=lambda times: times[-1])
    curves = [np.mean([np.interp(times, t.times, t.curve) for t in turns], axis=0) for turns in own]
    return times, np.array(curves)
