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

    def columns(self, name: str) -> dict[str, float]:
        """A scalar interval as the cells `name`, `name_low` and `name_high`."""
        return {
            name: float(self.mean),
            f"{name}_low": float(self.low),
            f"{name}_high": float(self.high),
        }

    def to_json(self) -> dict[str, float | None]:
        """A scalar interval, with `None` for what is unknown."""
        return {
            name: float(value) if np.isfinite(value) else None
            for name, value in self._asdict().items()
        }


def mean_interval(samples: ArrayLike, confidence: float = 0.9, axis: int = 0) -> Interval:
    """Student's t interval for the mean along `axis`. One sample gives no interval.

    It is mean ± t · s / √n, for n samples of standard deviation s. To compare two methods that
    were run on the same seeds, pass their differences.
    """
    from scipy.special import stdtrit  # Slow to import.

    samples = np.asarray(samples, np.float64)
    count = samples.shape[axis]
    check_confidence(confidence, count)
    with np.errstate(invalid="ignore", over="ignore"):  # Runs that diverged give NaN.
        mean = samples.mean(axis)
        spread = samples.std(axis, ddof=1) if count > 1 else np.nan
        t_quantile = stdtrit(count - 1, (1 + confidence) / 2)
        half_width = t_quantile * spread / np.sqrt(count)
        return Interval(mean=mean, low=mean - half_width, high=mean + half_width)


def iqm_interval(samples: ArrayLike, confidence: float = 0.95, resamples: int = 10_000) -> Interval:
    """The interquartile mean along axis 0, with a percentile-bootstrap interval.

    It is the mean without the lowest and the highest quarter, each rounded down, as in Agarwal et
    al. (2021). One sample gives no interval, and a NaN gives NaN. The resampling is seeded.

    Example:
        ```python
        interval = ptq.analysis.iqm_interval([1.0, 4.0, 6.0, 100.0])
        assert interval.mean == 5.0
        ```
    """
    samples = np.asarray(samples, np.float64)
    count = len(samples)
    check_confidence(confidence, count)
    ordered = np.sort(samples, axis=0).reshape(count, -1)
    mean = ordered[middle_half(count)].mean(axis=0)
    if count > 1:
        tail = (1 - confidence) / 2
        means = _resampled_means(ordered, resamples)
        # This method never interpolates, which would make NaN of an infinite mean.
        low, high = np.quantile(means, [tail, 1 - tail], axis=0, method="inverted_cdf")
    else:
        low = np.full_like(mean, np.nan)
        high = np.full_like(mean, np.nan)
    known = ~np.isnan(ordered).any(axis=0)

    def where_known(values: np.ndarray) -> np.ndarray:
        return np.where(known, values, np.nan).reshape(samples.shape[1:])

    return Interval(mean=where_known(mean), low=where_known(low), high=where_known(high))


def middle_half(count: int) -> slice:
    """The ranks that an interquartile mean keeps."""
    return slice(count // 4, count - count // 4)


def _resampled_means(ordered: np.ndarray, resamples: int) -> np.ndarray:
    """`[resamples, columns]` interquartile means, from columns that are each sorted."""
    # A resample of sorted values is a resample of ranks, so one set of weights serves all.
    weights = _rank_weights(len(ordered), resamples)
    # A weight of 0 times an infinity is NaN, so infinities are left out and then put back.
    means = weights @ np.where(np.isfinite(ordered), ordered, 0)
    for infinity in (np.inf, -np.inf):
        is_infinity = ordered == infinity
        if is_infinity.any():
            means[weights @ is_infinity > 0] = infinity
    return means


@functools.lru_cache(maxsize=8)
def _rank_weights(count: int, resamples: int) -> np.ndarray:
    """Each rank's share in the interquartile mean of each resample."""
    draws = np.random.default_rng(0).integers(count, size=(resamples, count))
    ranks = np.sort(draws, axis=1)[:, middle_half(count)]
    weights = np.zeros((resamples, count))
    np.add.at(weights, (np.arange(resamples)[:, None], ranks), 1 / ranks.shape[1])
    return weights


def check_confidence(confidence: float, count: int) -> None:
    if not 0 < confidence < 1:
        raise ConfigError(f"confidence must be between 0 and 1, got {confidence}")
    if count == 0:
        raise ConfigError("an interval needs at least one sample")


def rmsve(values: ArrayLike, true_values: ArrayLike, state_weights: ArrayLike) -> np.ndarray:
    """√(Σ_s d(s) · (v(s) − v*(s))²), with states on the last axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        squared_errors = np.square(np.subtract(values, true_values))
        return np.sqrt((squared_errors * state_weights).sum(axis=-1))


def window_means(table: Mapping[str, np.ndarray], edges: np.ndarray) -> dict[str, np.ndarray]:
    """Each column's mean over the rows in each (edge, next edge]. Gaps are filled linearly."""
    window = np.searchsorted(edges, table["step"].astype(float))

    def sums(weights: np.ndarray | None) -> np.ndarray:
        # The first and the last bin hold the rows that are outside the edges.
        return np.bincount(window, weights, minlength=len(edges) + 1)[1:-1]

    counts = sums(None)
    filled = counts > 0
    windows = np.arange(len(edges) - 1)
    means = {}
    for name, column in table.items():
        if name == "step":
            continue
        if filled.any():
            known_means = sums(column)[filled] / counts[filled]
            means[name] = np.interp(windows, windows[filled], known_means)
        else:
            means[name] = np.full(len(windows), np.nan)
    return means
