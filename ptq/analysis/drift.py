"""Measures of a run in which a parameter changes gradually. They need no switch."""

import math
from collections.abc import Mapping

import numpy as np

LEVELS = 5  # Equal parts of the parameter's range.
_TENTHS = 10

_Log = Mapping[str, np.ndarray]


def drift_figures(episodes: _Log, steps: int, drifts: bool) -> dict[str, float]:
    """One seed's lowest mean returns: in a tenth of the steps, and at a level of the parameter.

    Both cover the second half of the steps, so that they show how well the agent follows the
    change, and not how it first learned.
    """
    by_tenth = []
    by_level = []
    if drifts:
        edges = np.linspace(steps / 2, steps, _TENTHS // 2 + 1)
        tenths = np.searchsorted(edges, episodes["step"]) - 1
        means = _bin_means(tenths, episodes, len(edges) - 1)
        by_tenth = [mean for tenth, mean in enumerate(means) if tenth in tenths]
        levels, returns = returns_by_level(episodes, steps)
        met = zip(levels, returns, strict=True)
        by_level = [mean for level, mean in met if not math.isnan(level)]
    return {"worst_tenth": _least(by_tenth), "worst_level": _least(by_level)}


def returns_by_level(episodes: _Log, steps: int) -> tuple[list[float], list[float]]:
    """For each fifth of the values met in the second half: the mean value, and the mean return."""
    late = (episodes["step"] > steps / 2) & (episodes["step"] <= steps)
    if "drift" not in episodes or not late.any() or np.isnan(episodes["drift"][late]).any():
        return [math.nan] * LEVELS, [math.nan] * LEVELS
    values = episodes["drift"]
    edges = np.linspace(values[late].min(), values[late].max(), LEVELS + 1)
    level = np.where(late, np.searchsorted(edges[1:-1], values), -1)
    return _bin_means(level, episodes, LEVELS, "drift"), _bin_means(level, episodes, LEVELS)


def _bin_means(bins: np.ndarray, log: _Log, count: int, column: str = "return") -> list[float]:
    means = []
    for number in range(count):
        values = log[column][bins == number]
        means.append(float(values.mean()) if len(values) else math.nan)
    return means


def _least(means: list[float]) -> float:
    """NaN if any is unknown, since that one may be the least."""
    return float(np.min(means)) if means else math.nan
