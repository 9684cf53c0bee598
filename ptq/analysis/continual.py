"""Measures of a run of many tasks. A *phase* is the steps on one task.

Performance is the return of episodes or, in a task without them, the reward per step.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq.analysis.statistics import window_means
from ptq.analysis.switches import Span

_WINDOWS = 25  # In the shortest phase.
_FEWEST_ROWS = 8  # Of metrics in a phase, if they are all that shows its course.
_RECOVERED = 0.8  # Of the way from a task's worst opening to its best settled performance.
_CLEAR_RISE = 4  # Standard errors. The extremes of several estimates are compared, hence so many.
_MEDIAN_CHANGE = 0.954  # Of |x − y|, for independent standard normal x and y.

_Log = Mapping[str, np.ndarray]


class Turn(NamedTuple):
    """One seed's phase at a task.

    Attributes:
        task: The task's number.
        start: The step at which the phase began.
        times: The ends of its windows, in steps since `start`.
        curve: The performance in each window.
        opening: The mean performance over the first 25th of the shortest phase.
        settled: The mean performance over the last fifth of this phase.
    """

    task: int
    start: int
    times: np.ndarray
    curve: np.ndarray
    opening: float
    settled: float


def find_turns(
    spans: Sequence[Span], metrics: _Log, episodes: _Log | None, is_over: bool
) -> list[Turn]:
    """A seed's phases. One that is under way, or that the run's end cut short, is left out.

    If the run `is_over` after a single switch, what follows that switch is a phase of its own.
    """
    lengths = [span.end - span.start for span in spans]
    # A last phase that is clearly shorter than all the others is still under way.
    least_share = 0.1 if is_over and len(spans) == 2 else 0.9
    if len(spans) > 1 and lengths[-1] < least_share * min(lengths[:-1]):
        spans = spans[:-1]
    window = min((span.end - span.start for span in spans), default=0) / _WINDOWS

    turns = []
    for span in spans:
        if episodes is None:
            times, curve = _rewards_within(span, metrics)
        else:
            times, curve = _returns_within(span, episodes, window)
        # The odd last digits keep rounding from moving a window across either bound.
        in_opening = times <= max(1.001 * window, times[0])
        in_last_fifth = times > 0.8001 * (span.end - span.start)
        turn = Turn(
            task=span.task,
            start=span.start,
            times=times,
            curve=curve,
            opening=curve[in_opening].mean(),
            settled=curve[in_last_fifth].mean(),
        )
        turns.append(turn)
    return turns


def _rewards_within(span: Span, metrics: _Log) -> tuple[np.ndarray, np.ndarray]:
    """The rows of metrics that lie within a phase. Too few to show its course give one of NaN."""
    length = span.end - span.start
    ends = metrics["step"]
    sizes = np.diff(ends, prepend=0)
    # A row that is mostly of another task says nothing of this one.
    within = (ends - span.start >= 0.75 * sizes) & (ends - span.end <= 0.25 * sizes)
    if not within.any() or sizes[within].max() > length / _FEWEST_ROWS:
        return np.array([length]), np.array([math.nan])
    return np.minimum(ends[within] - span.start, length), metrics["reward"][within]


def _returns_within(span: Span, episodes: _Log, window: float) -> tuple[np.ndarray, np.ndarray]:
    length = span.end - span.start
    times = np.linspace(0, length, round(length / window) + 1)[1:]
    # An episode that ends with the phase was most likely cut short by it.
    tasks = np.nan_to_num(episodes["task"], nan=span.task)  # The step places one with a blank task.
    counted = (tasks == span.task) & (episodes["step"] < span.end)
    if "since_switch" in episodes:  # An episode that spans a switch belongs to neither phase.
        counted &= episodes["length"] <= episodes["since_switch"]
    rows = {"step": episodes["step"][counted] - span.start, "return": episodes["return"][counted]}
    return times, window_means(rows, edges=np.append(0, times))["return"]


def recovery_levels(methods: Sequence[Sequence[Sequence[Turn]]]) -> dict[int, float]:
    """For each task, the performance that counts as recovered. All methods face the same one.

    It is 80% of the way from the lowest of the methods' mean openings to the highest of their mean
    settled performances. A task on which noise could explain that rise has no level.
    """
    openings = collections.defaultdict(list)
    settled = collections.defaultdict(list)
    for seeds in methods:
        tasks = {turn.task for turns in seeds for turn in turns}
        for task in tasks:
            by_seed = [[turn for turn in turns if _is_known_at(turn, task)] for turns in seeds]
            every_turn = list(itertools.chain.from_iterable(by_seed))
            if every_turn:
                first_turns = [turns[0] for turns in by_seed if turns]
                openings[task] += [_mean_opening(first_turns), _mean_opening(every_turn)]
                settled[task].append(_mean_settled(every_turn))

    levels = {}
    for task in sorted(settled):
        floor = min(openings[task])
        top = max(settled[task])
        rise = top.mean - floor.mean
        if rise > _CLEAR_RISE * math.sqrt(floor.variance + top.variance):
            levels[task] = floor.mean + _RECOVERED * rise
    return levels


class _Estimate(NamedTuple):
    mean: float
    variance: float


def _is_known_at(turn: Turn, task: int) -> bool:
    return turn.task == task and bool(np.isfinite(turn.curve).all())


def _mean_opening(turns: Sequence[Turn]) -> _Estimate:
    noise = _noise([turn.curve[: len(turn.curve) // 2] for turn in turns])
    return _Estimate(float(np.mean([turn.opening for turn in turns])), noise / len(turns))


def _mean_settled(turns: Sequence[Turn]) -> _Estimate:
    noise = _noise([turn.curve[len(turn.curve) // 2 :] for turn in turns])
    windows = sum(len(turn.curve) for turn in turns) / 5
    return _Estimate(float(np.mean([turn.settled for turn in turns])), noise / windows)


def _noise(curves: Sequence[np.ndarray]) -> float:
    """The variance of one window. The median change between neighbours leaves out any rise."""
    changes = np.abs(np.concatenate([np.diff(curve) for curve in curves]))
    if not len(changes):
        return math.inf
    return float(np.median(changes) / _MEDIAN_CHANGE) ** 2


def turn_rows(turns: Sequence[Turn], levels: Mapping[int, float]) -> list[dict[str, Any]]:
    """Each phase's figures. One that never reaches the level counts its whole length."""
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
                "after_switch": _mean_height(turn) if follows_a_switch else math.nan,
                "level": level,
                "steps_to_recover": steps_to_recover,
                "recovered": recovered,
                "on_return": on_return,
                "forgetting": forgetting,
            }
        )
    return rows


def _mean_height(turn: Turn) -> float:
    return float(np.average(turn.curve, weights=np.diff(turn.times, prepend=0)))


def turn_figures(
    seeds: Sequence[Sequence[Turn]], levels: Mapping[int, float]
) -> dict[str, np.ndarray]:
    """Each seed's means over the phases that have the figure."""

    def mean(rows: list[dict[str, Any]], name: str) -> float:
        known = [row[name] for row in rows if not math.isnan(row[name])]
        return sum(known) / len(known) if known else math.nan

    # A mean over only the phases that were measured would stand for other tasks than it seems to.
    is_whole = [all(math.isfinite(turn.settled) for turn in turns) for turns in seeds]
    tables = [
        turn_rows(turns, levels) if whole else []
        for turns, whole in zip(seeds, is_whole, strict=True)
    ]
    names = ("steps_to_recover", "recovered", "after_switch", "on_return", "forgetting")
    return {name: np.array([mean(rows, name) for rows in tables]) for name in names}


def after_switches(
    seeds: Sequence[Sequence[Turn]], task: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Steps since a switch to `task`, and the mean curve of each seed that made one."""
    turns_by_seed = []
    for turns in seeds:
        # A seed's first phase follows no switch.
        at_task = [turn for turn in turns[1:] if turn.task == task and np.isfinite(turn.settled)]
        if at_task:
            turns_by_seed.append(at_task)
    if not turns_by_seed:
        return None

    # Every curve is read at the times of the shortest phase.
    shortest = min(itertools.chain.from_iterable(turns_by_seed), key=lambda turn: turn.times[-1])
    times = shortest.times
    curves = []
    for turns in turns_by_seed:
        resampled = [np.interp(times, turn.times, turn.curve) for turn in turns]
        curves.append(np.mean(resampled, axis=0))
    return times, np.array(curves)
