"""Statistics that compare methods, as in Agarwal et al. (2021), with bootstrap intervals.

Scores are `[seeds]`, or `[seeds, tasks]` on a common scale. Each task's seeds are resampled apart,
with a fixed generator, and an interval is a pair of percentiles. One seed gives none.
"""

from collections.abc import Callable, Iterator
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ptq._core.errors import ConfigError
from ptq.analysis.statistics import Interval, check_confidence, middle_half

Statistic = Literal["iqm", "mean", "median"]

_RESAMPLES = 10_000
_AT_ONCE = 500  # Resamples, which bounds the memory.


def aggregate_interval(
    scores: ArrayLike, statistic: Statistic = "iqm", confidence: float = 0.95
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
    table = _as_scores(scores, confidence)
    aggregate = _aggregator(statistic)
    return _interval(aggregate, [table], confidence)


def difference_interval(
    scores: ArrayLike,
    reference: ArrayLike,
    statistic: Statistic = "iqm",
    confidence: float = 0.95,
    *,
    paired: bool = False,
) -> Interval:
    """A method's figure less that of a reference.

    Args:
        scores: The method's.
        reference: The other method's.
        statistic: As in `aggregate_interval`.
        confidence: Of the interval.
        paired: Both have the same seeds in the same order, and are resampled together. That takes
            out whatever a seed decides for both, such as the order of tasks.
    """
    tables = _as_pair(scores, reference, confidence)
    if paired and tables[0].shape != tables[1].shape:
        raise ConfigError("paired scores need the same seeds")
    aggregate = _aggregator(statistic)

    def difference(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return aggregate(ours) - aggregate(theirs)

    return _interval(difference, tables, confidence, paired)


def probability_of_improvement(
    scores: ArrayLike, reference: ArrayLike, confidence: float = 0.95
) -> Interval:
    """The chance that a run of the method scores above a run of the reference, on a random task.

    A tie counts a half, so this is Mann and Whitney's U over the number of pairs.
    """

    def chance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        wins = np.zeros(ours.shape[:-2])
        for row in np.moveaxis(theirs, -2, 0):  # One at a time, since all pairs may not fit.
            other = row[..., None, :]
            wins += ((ours > other) + 0.5 * (ours == other)).mean(axis=(-2, -1))
        return wins / theirs.shape[-2]

    return _interval(chance, _as_pair(scores, reference, confidence), confidence)


def performance_profile(
    scores: ArrayLike, thresholds: ArrayLike, confidence: float = 0.95
) -> Interval:
    """For each threshold, the share of the runs that score above it."""
    levels = np.atleast_1d(np.asarray(thresholds, np.float64))

    def shares(table: np.ndarray) -> np.ndarray:
        return np.stack([(table > level).mean(axis=(-2, -1)) for level in levels], axis=-1)

    return _interval(shares, [_as_scores(scores, confidence)], confidence)


def _aggregator(statistic: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function of `[..., seeds, tasks]` scores."""
    if statistic not in get_args(Statistic):
        raise ConfigError(f"statistic must be iqm, mean or median, got {statistic!r}")

    def aggregate(table: np.ndarray) -> np.ndarray:
        runs = table.reshape(*table.shape[:-2], -1)
        if statistic == "mean":
            return runs.mean(axis=-1)
        if statistic == "iqm":
            return np.sort(runs, axis=-1)[..., middle_half(runs.shape[-1])].mean(axis=-1)
        has_tasks = table.shape[-1] > 1
        return np.median(table.mean(axis=-2) if has_tasks else runs, axis=-1)

    return aggregate


def _interval(
    function: Callable[..., np.ndarray],
    tables: list[np.ndarray],
    confidence: float,
    paired: bool = False,
) -> Interval:
    """`function` of the tables, with its percentiles over resamples. A NaN score gives NaN."""
    with np.errstate(invalid="ignore"):  # Two infinities have no difference.
        figure = np.asarray(function(*tables))
        unknown = np.full_like(figure, np.nan)
        if any(np.isnan(table).any() for table in tables):
            return Interval(mean=unknown, low=unknown, high=unknown)
        if any(len(table) == 1 for table in tables):
            return Interval(mean=figure, low=unknown, high=unknown)
        figures = np.concatenate([function(*batch) for batch in _resamples(tables, paired)])
    tail = (1 - confidence) / 2
    # This method never interpolates, which would make NaN of an infinite figure.
    low, high = np.quantile(figures, [tail, 1 - tail], axis=0, method="inverted_cdf")
    return Interval(mean=figure, low=low, high=high)


def _resamples(tables: list[np.ndarray], paired: bool) -> Iterator[list[np.ndarray]]:
    """Batches of each table's resamples, as `[resamples, seeds, tasks]`."""
    rng = np.random.default_rng(0)
    for _ in range(_RESAMPLES // _AT_ONCE):
        draws = [rng.integers(len(table), size=(_AT_ONCE, *table.shape)) for table in tables]
        if paired:
            draws = [draws[0]] * len(tables)
        pairs = zip(tables, draws, strict=True)
        yield [table[seeds, np.arange(table.shape[1])] for table, seeds in pairs]


def _as_scores(scores: ArrayLike, confidence: float) -> np.ndarray:
    table = np.asarray(scores, np.float64)
    if table.ndim not in (1, 2):
        raise ConfigError(f"scores must be [seeds] or [seeds, tasks], and are {list(table.shape)}")
    check_confidence(confidence, table.size)
    return table.reshape(len(table), -1)


def _as_pair(scores: ArrayLike, reference: ArrayLike, confidence: float) -> list[np.ndarray]:
    ours = _as_scores(scores, confidence)
    theirs = _as_scores(reference, confidence)
    if ours.shape[1] != theirs.shape[1]:
        raise ConfigError(f"the methods have {ours.shape[1]} and {theirs.shape[1]} tasks")
    return [ours, theirs]
