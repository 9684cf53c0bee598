"""The results that a summary holds."""

from collections.abc import Sequence
from typing import Any

import jax

from ptq.envs.base import AbstractEnvironment

_COUNTS = ("episodes", "final_episodes")


def score(env: AbstractEnvironment, means: dict[str, float]) -> dict[str, Any]:
    """The mean return and the task's own figures, from the means of some episodes' columns."""
    return {"mean_return": means.get("return"), **(env.score(means) if means else {})}


def over_seeds(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Counts are added up, and figures are averaged over the seeds that have a score."""
    counts = {name: sum(r[name] for r in results) for name in _COUNTS if name in results[0]}
    scored = [result for result in results if result["mean_return"] is not None] or results[:1]

    def mean(*values: Any) -> Any:
        return values[0] if isinstance(values[0], str) else sum(values) / len(values)

    if len(scored) == 1:
        return scored[0] | counts
    shared = [name for name in scored[0] if all(name in result for result in scored)]
    return {
        name: jax.tree.map(mean, *(result[name] for result in scored)) for name in shared
    } | counts
