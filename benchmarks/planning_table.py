"""GEM's planner as a table of every start and horizon, vectorised in NumPy: the reference."""

import numpy as np


def table_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_values: np.ndarray,
    last: np.ndarray,
    max_horizon: int | None = None,
) -> np.ndarray:
    """As `ptq.twin_planned_returns`. With one row of `next_values`, as `ptq.planned_returns`."""
    results, ends = np.empty_like(next_values), [*np.flatnonzero(last[:-1]) + 1, len(last)]
    for start, end in zip([0, *ends], ends, strict=False):
        r, d, length = rewards[start:end], discounts[start:end], end - start
        horizons = min(length, max_horizon or length)
        table = np.full((len(next_values), length, horizons), -np.inf, next_values.dtype)
        table[:, :, 0] = r + d * next_values[:, start:end]
        for t in range(length - 2, -1, -1):
            reach = min(horizons, length - t)
            table[:, t, 1:reach] = r[t] + d[t] * table[:, t + 1, : reach - 1]
        chosen = table.argmax(axis=-1, keepdims=True)
        results[:, start:end] = np.take_along_axis(table[::-1], chosen, axis=-1)[..., 0]
    return results
