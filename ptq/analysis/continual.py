"""Measures of a life of many tasks. A *turn* is a stretch of steps on one task.

Performance is the return of episodes or, in a task without them, the reward per step.
"""

import collections
import itertools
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
        task: The task's number.
        start: The step at which the turn began.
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
    if "task" not in metrics:
        return []
    row_ends = metrics["step"][metrics["step"] <= steps]
    if not len(row_ends):
        return []
    tasks = metrics["task"][: len(row_ends)]
    last_rows = np.flatnonzero(np.append(tasks[1:] != tasks[:-1], True))  # Of each turn.
    edges = np.append(0, row_ends[last_rows])
    lengths = np.diff(edges)
    # A last turn that is clearly shorter than all the others is still under way.
    if len(lengths) > 1 and lengths[-1] < 0.9 * lengths[:-1].min():
        lengths = lengths[:-1]
    window = lengths.min() / _WINDOWS

    turns = []
    for task, start, length in zip(tasks[last_rows], edges, lengths, strict=False):
        end = start + length
        if episodes is None:
            in_turn = (row_ends > start) & (row_ends <= end)
            times = row_ends[in_turn] - start
            curve = metrics["reward"][: len(row_ends)][in_turn]
        else:
            times = np.linspace(0, length, round(length / window) + 1)[1:]
            # An episode that ends with the turn was most likely cut short by it.
            counted = (episodes["task"] == task) & (episodes["step"] < end)
            rows = {
                "step": episodes["step"][counted] - start,
                "return": episodes["return"][counted],
            }
            curve = window_means(rows, edges=np.append(0, times))["return"]
        # The odd last digits keep rounding from moving a window across either bound.
        in_opening = times <= max(1.001 * window, times[0])
        in_last_fifth = times > 0.8001 * length
        turn = Turn(
            task=int(task),
            start=int(start),
            times=times,
            curve=curve,
            opening=curve[in_opening].mean(),
            settled=curve[in_last_fifth].mean(),
        )
        turns.append(turn)
    return turns


def recovery_levels(methods: Sequence[Sequence[Sequence[Turn]]]) -> dict[int, float]:
    """For each task, the performance that counts as recovered. All methods face the same one.

    It is 80% of the way from the lowest window, or from 0 if that is lower, to the highest of the
    methods' mean settled performances. A task on which none rose above that floor has no level.
    """
    lowest = collections.defaultdict(float)
    best = collections.defaultdict(lambda: -math.inf)
    for seeds in methods:
        settled = collections.defaultdict(list)
        for turn in itertools.chain.from_iterable(seeds):
            if math.isfinite(turn.settled):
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
    rows = []
    last_settled = {}  # Each task's performance when it was last left.
    for index, turn in enumerate(turns):
        level = levels.get(turn.task, math.nan)
        steps_to_recover = math.nan
        recovered = math.nan
        follows_a_switch = index > 0
        if follows_a_switch and math.isfinite(level) and math.isfinite(turn.settled):
            times_at_level = turn.times[turn.curve >= level]
            if len(times_at_level):
                steps_to_recover = float(times_at_level[0])
                recovered = 1.0
            else:
                steps_to_recover = float(turn.times[-1])
                recovered = 0.0

        on_return = math.nan
        forgetting = math.nan
        if turn.task in last_settled:
            on_return = float(turn.opening)
            forgetting = float(last_settled[turn.task] - turn.opening)
        last_settled[turn.task] = turn.settled

        rows.append(
            {
                "start": turn.start,
                "task": turn.task,
                "opening": float(turn.opening),
                "settled": float(turn.settled),
                "level": level,
                "steps_to_recover": steps_to_recover,
                "recovered": recovered,
                "on_return": on_return,
                "forgetting": forgetting,
            }
        )
    return rows


def turn_figures(
    seeds: Sequence[Sequence[Turn]], levels: Mapping[int, float]
) -> dict[str, np.ndarray]:
    """Each seed's means over the turns that have the figure."""

    def mean(rows: list[dict[str, Any]], name: str) -> float:
        known = [row[name] for row in rows if not math.isnan(row[name])]
        return sum(known) / len(known) if known else math.nan

    tables = [turn_rows(turns, levels) for turns in seeds]
    names = ("steps_to_recover", "recovered", "on_return", "forgetting")
    return {name: np.array([mean(rows, name) for rows in tables]) for name in names}


def after_switches(
    seeds: Sequence[Sequence[Turn]], task: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Steps since a switch to `task`, and the mean curve of each seed that made one."""
    turns_by_seed = []
    for turns in seeds:
        # A seed's first turn follows no switch.
        at_task = [turn for turn in turns[1:] if turn.task == task and np.isfinite(turn.settled)]
        if at_task:
            turns_by_seed.append(at_task)
    if not turns_by_seed:
        return None

    # Every curve is read at the times of the shortest turn.
    shortest = min(itertools.chain.from_iterable(turns_by_seed), key=lambda turn: turn.times[-1])
    times = shortest.times
    curves = []
    for turns in turns_by_seed:
        resampled = [np.interp(times, turn.times, turn.curve) for turn in turns]
        curves.append(np.mean(resampled, axis=0))
    return times, np.array(curves)
