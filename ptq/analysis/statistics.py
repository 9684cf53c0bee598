"""Means over seeds, with confidence intervals."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ptq._core.errors import ConfigError


class Interval(NamedTuple):
    """A mean and its confidence limits, as arrays of one shape. Unknown values are NaN."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def to_json(self) -> dict[str, float | None]:
        """A scalar interval, with `None` for what is unknown."""
        return {k: float(x) if np.isfinite(x) else None for k, x in self._asdict().items()}


def mean_interval(samples: ArrayLike, confidence: float = 0.9, axis: int = 0) -> Interval:
    """Student's t interval for the mean along `axis`. One sample gives no interval.

    To compare two methods that were run on the same seeds, pass their differences.
    """
    from scipy.special import stdtrit  # Slow to import.

    samples = np.asarray(samples, np.float64)
    _check(confidence, count := samples.shape[axis])
    with np.errstate(invalid="ignore", over="ignore"):  # Runs that diverged give NaN.
        mean = samples.mean(axis)
        spread = samples.std(axis, ddof=1) if count > 1 else np.nan
        half = stdtrit(count - 1, (1 + confidence) / 2) * spread / np.sqrt(count)
        return Interval(mean, mean - half, mean + half)


def iqm_interval(samples: ArrayLike, confidence: float = 0.95, resamples: int = 10_000) -> Interval:
    """The interquartile mean along axis 0, with a percentile-bootstrap interval.

    It is the mean without the lowest and the highest quarter, each rounded down, as in Agarwal et
    al. (2021). One sample gives no interval, and a NaN gives NaN. The resampling is seeded.
    """
    _check(confidence, count := len(samples := np.asarray(samples, np.float64)))
    ordered = np.sort(samples, axis=0).reshape(count, -1)
    kept = slice(count // 4, count - count // 4)
    middle = ordered[kept].mean(axis=0)
    limits = np.full((2, len(middle)), np.nan)
    if count > 1:
        # A resample of sorted values is a resample of ranks, so one set of weights serves all.
        weights = _rank_weights(count, resamples)
        means = weights @ np.where(np.isfinite(ordered), ordered, 0)
        for infinity in (np.inf, -np.inf):
            if (hits := ordered == infinity).any():
                means[weights @ hits > 0] = infinity
        tail = (1 - confidence) / 2
        limits = np.quantile(means, [tail, 1 - tail], axis=0, method="inverted_cdf")
    known = ~np.isnan(ordered).any(axis=0)
    return Interval(
        *(np.where(known, x, np.nan).reshape(samples.shape[1:]) for x in (middle, *limits))
    )


@functools.lru_cache(maxsize=8)
def _rank_weights(count: int, resamples: int) -> np.ndarray:
    """Each rank's share in the interquartile mean of each resample."""
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(resamples, count)), axis=1)
    ranks = ranks[:, count // 4 : count - count // 4]
    weights = np.zeros((resamples, count))
    np.add.at(weights, (np.arange(resamples)[:, None], ranks), 1 / ranks.shape[1])
    return weights


def _check(confidence: float, count: int) -> None:
    if not 0 < confidence < 1:
        raise ConfigError(f"confidence must be between 0 and 1, got {confidence}")
    if count == 0:
        raise ConfigError("an interval needs at least one sample")


def rmsve(values: ArrayLike, true_values: ArrayLike, state_weights: ArrayLike) -> np.ndarray:
    """√(Σ_s d(s) · (v(s) − v*(s))²), with states on the last axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt((np.square(np.subtract(values, true_values)) * state_weights).sum(axis=-1))


def window_means(table: Mapping[str, np.ndarray], edges: np.ndarray) -> dict[str, np.ndarray]:
    """Each column's mean over the rows in each (edge, next edge]. Gaps are filled linearly."""
    window = np.searchsorted(edges, table["step"].astype(float))

    def sums(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(window, weights, len(edges) + 1)[1:-1]

    counts, places = sums(None), np.arange(len(edges) - 1)
    filled = counts > 0
    return {
        name: np.interp(places, places[filled], sums(column)[filled] / counts[filled])
        if filled.any()
        else np.full(len(places), np.nan)
        for name, column in table.items()
        if name != "step"
    }
