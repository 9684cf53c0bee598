"""Confidence intervals that hold their coverage with few seeds.

Tables are `[seeds, tasks, ...]`, and each index of the last axes has an interval of its own. A seed
is the unit of sampling, so its tasks may be correlated. The t intervals are exact for normal scores
and approximate for others: no interval from a few seeds can allow for a rare outcome that none met.
"""

from typing import NamedTuple

import numpy as np

from ptq.analysis.statistics import Interval, Statistic, middle_half, t_interval


class _Spread(NamedTuple):
    """An estimate, whose variance comes from the squares of `deviations`, a row for each seed."""

    estimate: np.ndarray
    deviations: np.ndarray
    freedom: int

    @property
    def variance(self) -> np.ndarray:
        # As published, the 95% interval of a trimmed mean covers 93% to 94% of the time.
        is_trimmed = self.freedom < len(self.deviations) - 1
        widening = 1 + 1 / self.freedom if is_trimmed else 1
        return widening * np.square(self.deviations).sum(axis=0)


def aggregate(table: np.ndarray, statistic: Statistic, confidence: float) -> Interval:
    """Student's interval for a mean, and Tukey and McLaughlin's for an interquartile mean."""
    if statistic == "median":
        return _median(table, confidence)
    spread = _spread(table, statistic)
    return t_interval(spread.estimate, spread.variance, spread.freedom, confidence)


def difference(
    ours: np.ndarray, theirs: np.ndarray, statistic: Statistic, confidence: float, paired: bool
) -> Interval:
    """The paired t interval or Welch's, and for interquartile means those of Yuen (1974)."""
    if statistic == "median":
        return _combined(_median(ours, confidence), _median(theirs, confidence))
    first = _spread(ours, statistic)
    second = _spread(theirs, statistic)
    estimate = first.estimate - second.estimate
    if paired:
        pairs = first._replace(deviations=first.deviations - second.deviations)
        return t_interval(estimate, pairs.variance, first.freedom, confidence)

    variance = first.variance + second.variance
    shares = first.variance**2 / first.freedom + second.variance**2 / second.freedom
    freedom = np.where(variance > 0, variance**2 / shares, 1)  # Welch and Satterthwaite's.
    return t_interval(estimate, variance, freedom, confidence)


def improvement(chance: float, sizes: tuple[int, int], tasks: int, confidence: float) -> Interval:
    """Newcombe's (2006) score interval for Mann and Whitney's U, with a continuity correction."""
    from scipy.special import ndtri  # Slow to import.

    pairs = sizes[0] * sizes[1] * tasks
    others = (sizes[0] + sizes[1]) / 2 - 1
    candidates = np.union1d(np.linspace(0, 1, 10_001), [chance])
    overlap = (1 - candidates) / (2 - candidates) + candidates / (1 + candidates)
    variance = candidates * (1 - candidates) * (1 + others * overlap) / pairs
    distance = np.abs(candidates - chance) - 0.5 / pairs
    plausible = candidates[distance <= ndtri((1 + confidence) / 2) * np.sqrt(variance)]
    return Interval(mean=np.asarray(chance), low=plausible.min(), high=plausible.max())


def proportion(successes: np.ndarray, trials: int, confidence: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    from scipy.special import betaincinv  # Slow to import.

    tail = (1 - confidence) / 2
    failures = trials - successes
    low = np.where(successes > 0, betaincinv(successes, failures + 1, tail), 0.0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - tail), 1.0)
    return Interval(mean=successes / trials, low=low, high=high)


def _spread(table: np.ndarray, statistic: Statistic) -> _Spread:
    seeds, tasks = table.shape[:2]
    ordered = np.sort(table.reshape(seeds * tasks, *table.shape[2:]), axis=0)
    kept = ordered[middle_half(len(ordered))] if statistic == "iqm" else ordered
    # A trimmed mean varies as the winsorised scores do, over the share that it keeps.
    winsorised = np.clip(table, kept[0], kept[-1]).mean(axis=1)
    deviations = winsorised - winsorised.mean(axis=0)
    if tasks == 1:
        freedom = len(kept) - 1
        scale = np.sqrt(len(kept) * freedom)
    else:
        freedom = seeds - 1
        # Counting fewer kept scores makes up for the spread that winsorising a few hides.
        share = 1.0 if len(kept) == len(ordered) else (len(kept) - 1.5) / len(ordered)
        scale = np.sqrt(seeds * freedom) * share
    return _Spread(estimate=kept.mean(axis=0), deviations=deviations / scale, freedom=freedom)


def _median(table: np.ndarray, confidence: float) -> Interval:
    """Of the seeds, between two order statistics, or with several tasks, of the tasks' means."""
    from scipy.special import bdtr  # Slow to import.

    seeds, tasks = table.shape[:2]
    if tasks > 1:
        # If every task's mean is in its own interval, their median is between these medians.
        by_task = aggregate(table[:, None], "mean", 1 - (1 - confidence) / tasks)
        return Interval(*(np.median(bound, axis=0) for bound in by_task))

    ordered = np.sort(table[:, 0], axis=0)
    median = np.median(ordered, axis=0)
    ranks = np.count_nonzero(bdtr(np.arange(seeds), seeds, 0.5) <= (1 - confidence) / 2)
    if ranks > 0:
        return Interval(mean=median, low=ordered[ranks - 1], high=ordered[-ranks])
    # The range of so few seeds misses the median too often, so the mean's interval widens it.
    of_mean = aggregate(table, "mean", confidence)
    low = np.minimum(ordered[0], of_mean.low)
    high = np.maximum(ordered[-1], of_mean.high)
    return Interval(mean=median, low=low, high=high)


def _combined(ours: Interval, theirs: Interval) -> Interval:
    """A difference's interval from those of its two terms (Zou and Donner, 2008)."""
    estimate = ours.mean - theirs.mean
    below = np.hypot(ours.mean - ours.low, theirs.high - theirs.mean)
    above = np.hypot(ours.high - ours.mean, theirs.mean - theirs.low)
    return Interval(mean=estimate, low=estimate - below, high=estimate + above)
