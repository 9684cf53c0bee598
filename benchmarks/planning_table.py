"""GEM's planner as a table of every start and horizon, vectorised in NumPy: the reference."""

import itertools

import numpy as np


def table_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_values: np.ndarray,
    last: np.ndarray,
    max_horizon: int | None = None,
) -> np.ndarray:
    """As `ptq.twin_planned_returns`. With one row of `next_values`, as `ptq.planned_returns`."""
    results = np.empty_like(next_values)
    boundaries = [0, *(np.flatnonzero(last[:-1]) + 1), len(last)]
    for start, end in itertools.pairwise(boundaries):
        results[:, start:end] = _episode_returns(
            rewards=rewards[start:end],
            discounts=discounts[start:end],
            next_values=next_values[:, start:end],
            max_horizon=max_horizon,
        )
    return results


def _episode_returns(
    rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, max_horizon: int | None
) -> np.ndarray:
    num_critics, length = next_values.shape
    horizons = min(length, max_horizon or length)
    # table[critic, t, h] follows h + 1 rewards from step t, and then takes the critic's value.
    table = np.full((num_critics, length, horizons), -np.inf, next_values.dtype)
    table[:, :, 0] = rewards + discounts * next_values
    for t in reversed(range(length - 1)):
        reach = min(horizons, length - t)
        table[:, t, 1:reach] = rewards[t] + discounts[t] * table[:, t + 1, : reach - 1]
    # Each critic chooses a horizon, and the other one says what it is worth.
    chosen = table.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(table[::-1], chosen, axis=-1)[..., 0]
