"""What the statistics share: intervals, and means over seeds or windows."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ptq._core.errors import ConfigError

Statistic = Literal["iqm", "mean", "median"]
IntervalMethod = Literal["student", "bootstrap"]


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
    samples = as_samples(samples)
    count = samples.shape[axis]
    check_confidence(confidence, count)
    with np.errstate(invalid="ignore", over="ignore"):  # Runs that diverged give NaN.
        mean = samples.mean(axis)
        spread = samples.std(axis, ddof=1) if count > 1 else np.nan
        return t_interval(mean, spread**2 / count, count - 1, confidence)


def t_interval(
    estimate: np.ndarray, variance: ArrayLike, freedom: ArrayLike, confidence: float
) -> Interval:
    """estimate ± t · √variance, for Student's t with so many degrees of freedom."""
    from scipy.special import stdtrit  # Slow to import.

    half_width = stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variance)
    return Interval(mean=estimate, low=estimate - half_width, high=estimate + half_width)


def as_samples(samples: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(samples, np.float64)
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"scores must be numbers, in rows of equal length: one row for each seed ({error})"
        ) from None


def middle_half(count: int) -> slice:
    """The ranks that an interquartile mean keeps."""
    return slice(count // 4, count - count // 4)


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
