"""The metrics of published benchmarks, as their authors compute them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

METRICS = {
    "smoothed_return": "Smoothed return, by step",
    "return_by_rollout": "Mean return, by rollout",
}
_SMOOTHING = 0.99

_Log = Mapping[str, np.ndarray]
Metric = Callable[[_Log, int], float]  # Of one seed's episodes, over so many steps.


def published_metric(stored: Mapping[str, Any]) -> tuple[str, Metric] | None:
    """The name and the function of a run's published metric, if its task is of such a kind."""
    parts = stored["parts"]
    if stored["config"].get("num_envs", 1) > 1:  # The protocols count the steps of one environment.
        return None
    for path, name in parts.items():
        if name == "PeriodicReset":
            length = int(parts[f"{path}.steps"])
            return "return_by_rollout", functools.partial(by_rollout, length=length)
    if parts.get("env") == "TaskSequence" and parts.get("env.tasks.0.env") == "_MinAtar":
        phase = int(parts["env.steps_per_task"])
        return "smoothed_return", functools.partial(smoothed, phase=phase)
    return None


def smoothed(episodes: _Log, steps: int, phase: int) -> float:
    """The mean over steps of G ← 0.99 · G + 0.01 · return, from G = 0 (Anand and Precup, 2023).

    An episode that ends with a phase was cut short by it, and does not count.
    """
    import scipy.signal  # Slow to import.

    counted = (episodes["step"] <= steps) & (episodes["step"] % phase != 0)
    ends = episodes["step"][counted]
    averages = scipy.signal.lfilter([1 - _SMOOTHING], [1, -_SMOOTHING], episodes["return"][counted])
    # Each average holds from its episode's last step until the step before the next one's.
    return float(np.diff(ends, append=steps + 1) @ averages / steps)


def by_rollout(episodes: _Log, steps: int, length: int) -> float:
    """The mean over whole rollouts of their episodes' mean return (Tang et al., 2025)."""
    rollouts = (episodes["step"].astype(np.int64) - 1) // length
    counted = rollouts < steps // length
    counts = np.bincount(rollouts[counted])
    sums = np.bincount(rollouts[counted], episodes["return"][counted])
    return float(np.mean(sums[counts > 0] / counts[counts > 0])) if counts.any() else np.nan
