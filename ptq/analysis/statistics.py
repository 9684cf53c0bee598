"""Means over seeds, with confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ptq._errors import ConfigError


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

    if not 0 < confidence < 1:
        raise ConfigError(f"confidence must be between 0 and 1, got {confidence}")
    samples = np.asarray(samples, np.float64)
    count = samples.shape[axis]
    if count == 0:
        raise ConfigError("an interval needs at least one sample")
    with np.errstate(invalid="ignore", over="ignore"):  # Runs that diverged give NaN.
        mean = samples.mean(axis)
        spread = samples.std(axis, ddof=1) if count > 1 else np.nan
        half = stdtrit(count - 1, (1 + confidence) / 2) * spread / np.sqrt(count)
        return Interval(mean, mean - half, mean + half)


def rmsve(values: ArrayLike, true_values: ArrayLike, state_weights: ArrayLike) -> np.ndarray:
    """√(Σ_s d(s) · (v(s) − v*(s))²), with states on the last axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt((np.square(np.subtract(values, true_values)) * state_weights).sum(axis=-1))
