"""The results that a summary holds."""

from collections.abc import Sequence
from typing import Any

import jax

from ptq.envs.base import AbstractEnvironment

_COUNTS = ("episodes", "final_episodes")


def score(env: AbstractEnvironment, means: dict[str, float]) -> dict[str, Any]:
    """The mean return and the task's own figures, from the means of some episodes' columns."""
    result = {"mean_return": means.get("return")}
    if means:  # There are none if no episode ended.
        result |= env.score(means)
    return result


def over_seeds(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Counts are added up, and figures are averaged over the seeds that have a score."""
    counts = {}
    for name in _COUNTS:
        if name in results[0]:
            counts[name] = sum(result[name] for result in results)

    scored = [result for result in results if result["mean_return"] is not None]
    if not scored:
        return results[0] | counts
    if len(scored) == 1:
        return scored[0] | counts
    means = {}
    for name in scored[0]:
        if all(name in result for result in scored):
            # A figure may be a table of its own, such as the rate of each achievement.
            figures = [result[name] for result in scored]
            means[name] = jax.tree.map(_mean, *figures)
    return means | counts


def _mean(*values: Any) -> Any:
    if isinstance(values[0], str):  # Text is the same for every seed.
        return values[0]
    return sum(values) / len(values)
