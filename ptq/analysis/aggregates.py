"""The statistics of Agarwal et al. (2021) that compare methods, with confidence intervals.

Scores are `[seeds]`, or `[seeds, tasks]` on a common scale. One seed gives no interval, and a NaN
score gives NaN. Each function takes a `method`:

- `"student"`, the default, holds its coverage from three seeds up.
- `"bootstrap"` is rliable's percentile bootstrap, which covers too seldom below about ten seeds.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from ptq._core.errors import ConfigError
from ptq.analysis import bootstrap, student
from ptq.analysis.statistics import (
    Interval,
    IntervalMethod,
    Statistic,
    as_samples,
    check_confidence,
    middle_half,
)


class Intervals(NamedTuple):
    """The kind of interval that a report gives."""

    confidence: float = 0.95
    method: IntervalMethod = "student"

    def __str__(self) -> str:
        kind = "percentile-bootstrap" if self.method == "bootstrap" else "confidence"
        return f"{100 * self.confidence:g}% {kind} intervals"

    def iqm(self, samples: ArrayLike) -> Interval:
        return iqm_interval(samples, self.confidence, method=self.method)


def iqm_interval(
    samples: ArrayLike,
    confidence: float = 0.95,
    resamples: int = bootstrap.RESAMPLES,
    *,
    method: IntervalMethod = "student",
) -> Interval:
    """The interquartile mean along axis 0, with the t interval of a trimmed mean.

    It is the mean without the lowest and the highest quarter, each rounded down. `resamples` is for
    `method="bootstrap"`.

    Example:
        ```python
        interval = ptq.analysis.iqm_interval([1.0, 4.0, 6.0, 100.0])
        assert interval.mean == 5.0
        ```
    """
    samples = as_samples(samples)
    _check(method, confidence, len(samples))
    with np.errstate(invalid="ignore", divide="ignore"):  # One seed, or infinite samples.
        if method == "bootstrap":
            interval = bootstrap.iqm_of_columns(samples, confidence, resamples)
        else:
            interval = student.aggregate(samples[:, None], "iqm", confidence)
    return _where_known(interval, ~np.isnan(samples).any(axis=0), seeds=len(samples))


def aggregate_interval(
    scores: ArrayLike,
    statistic: Statistic = "iqm",
    confidence: float = 0.95,
    *,
    method: IntervalMethod = "student",
) -> Interval:
    """One figure for a method.

    `iqm` and `mean` pool all runs. `median` is that of the seeds, or with several tasks, that of
    the tasks' means.

    Example:
        ```python
        interval = ptq.analysis.aggregate_interval([1.0, 4.0, 6.0, 100.0], "median")
        assert interval.mean == 5.0
        ```
    """
    table = _as_scores(scores, method, confidence)
    _check_statistic(statistic)
    return _by_method(
        method,
        [table],
        confidence,
        figure=functools.partial(_aggregate, statistic),
        formula=lambda: student.aggregate(table, statistic, confidence),
    )


def difference_interval(
    scores: ArrayLike,
    reference: ArrayLike,
    statistic: Statistic = "iqm",
    confidence: float = 0.95,
    *,
    paired: bool = False,
    method: IntervalMethod = "student",
) -> Interval:
    """A method's figure less that of a reference.

    Args:
        scores: The method's.
        reference: The other method's.
        statistic: As in `aggregate_interval`.
        confidence: Of the interval.
        paired: Both have the same seeds in the same order. The interval then leaves out whatever a
            seed decides for both, such as the order of tasks.
        method: `"student"`, or `"bootstrap"` for the percentile bootstrap.
    """
    ours, theirs = _as_pair(scores, reference, method, confidence)
    _check_statistic(statistic)
    if paired and ours.shape != theirs.shape:
        raise ConfigError("paired scores need the same seeds")
    return _by_method(
        method,
        [ours, theirs],
        confidence,
        figure=lambda ours, theirs: _aggregate(statistic, ours) - _aggregate(statistic, theirs),
        formula=lambda: student.difference(ours, theirs, statistic, confidence, paired),
        paired=paired,
    )


def probability_of_improvement(
    scores: ArrayLike,
    reference: ArrayLike,
    confidence: float = 0.95,
    *,
    method: IntervalMethod = "student",
) -> Interval:
    """The chance that a run of the method scores above a run of the reference, on a random task.

    A tie counts a half, so this is Mann and Whitney's U over the number of pairs. The default
    interval is Newcombe's.
    """
    ours, theirs = _as_pair(scores, reference, method, confidence)

    def formula() -> Interval:
        sizes = (len(ours), len(theirs))
        return student.improvement(float(_chance(ours, theirs)), sizes, ours.shape[1], confidence)

    return _by_method(method, [ours, theirs], confidence, figure=_chance, formula=formula)


def performance_profile(
    scores: ArrayLike,
    thresholds: ArrayLike,
    confidence: float = 0.95,
    *,
    method: IntervalMethod = "student",
) -> Interval:
    """For each threshold, the share of the runs that score above it.

    The default interval is Clopper and Pearson's.
    """
    table = _as_scores(scores, method, confidence)
    levels = np.atleast_1d(as_samples(thresholds))

    def counts(table: np.ndarray) -> np.ndarray:
        return np.stack([(table > level).sum(axis=(-2, -1)) for level in levels], axis=-1)

    return _by_method(
        method,
        [table],
        confidence,
        figure=lambda resampled: counts(resampled) / table.size,
        formula=lambda: student.proportion(counts(table), table.size, confidence),
    )


def _by_method(
    method: IntervalMethod,
    tables: list[np.ndarray],
    confidence: float,
    figure: Callable[..., np.ndarray],
    formula: Callable[[], Interval],
    paired: bool = False,
) -> Interval:
    """The bootstrap of `figure`, or the interval that `formula` gives for it."""
    with np.errstate(invalid="ignore", divide="ignore"):  # One seed, or infinite scores.
        if method == "bootstrap":
            interval = bootstrap.interval(figure, tables, confidence, paired)
        else:
            interval = formula()
    known = not any(np.isnan(table).any() for table in tables)
    return _where_known(interval, known, seeds=min(len(table) for table in tables))


def _where_known(interval: Interval, known: ArrayLike, seeds: int) -> Interval:
    has_bounds = np.logical_and(known, seeds > 1)
    return Interval(
        mean=np.where(known, interval.mean, np.nan),
        low=np.where(has_bounds, interval.low, np.nan),
        high=np.where(has_bounds, interval.high, np.nan),
    )


def _aggregate(statistic: Statistic, table: np.ndarray) -> np.ndarray:
    """Of `[..., seeds, tasks]` scores."""
    runs = table.reshape(*table.shape[:-2], -1)
    if statistic == "mean":
        return runs.mean(axis=-1)
    if statistic == "iqm":
        return np.sort(runs, axis=-1)[..., middle_half(runs.shape[-1])].mean(axis=-1)
    has_tasks = table.shape[-1] > 1
    return np.median(table.mean(axis=-2) if has_tasks else runs, axis=-1)


def _chance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    wins = np.zeros(ours.shape[:-2])
    for row in np.moveaxis(theirs, -2, 0):  # One at a time, since all pairs may not fit.
        other = row[..., None, :]
        wins += ((ours > other) + 0.5 * (ours == other)).mean(axis=(-2, -1))
    return wins / theirs.shape[-2]


def _check(method: str, confidence: float, count: int) -> None:
    if method not in get_args(IntervalMethod):
        raise ConfigError(f"an interval's method must be student or bootstrap, got {method!r}")
    check_confidence(confidence, count)


def _check_statistic(statistic: str) -> None:
    if statistic not in get_args(Statistic):
        raise ConfigError(f"statistic must be iqm, mean or median, got {statistic!r}")


def _as_scores(scores: ArrayLike, method: str, confidence: float) -> np.ndarray:
    table = as_samples(scores)
    if table.ndim not in (1, 2):
        raise ConfigError(f"scores must be [seeds] or [seeds, tasks], and are {list(table.shape)}")
    _check(method, confidence, table.size)
    return table.reshape(len(table), -1)


def _as_pair(
    scores: ArrayLike, reference: ArrayLike, method: str, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    ours = _as_scores(scores, method, confidence)
    theirs = _as_scores(reference, method, confidence)
    if ours.shape[1] != theirs.shape[1]:
        raise ConfigError(f"the methods have {ours.shape[1]} and {theirs.shape[1]} tasks")
    return ours, theirs
