"""Time GEM's planner beside the table that it replaces, on episodes of 1000 steps.

python benchmarks/planning.py
"""

import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from planning_table import table_returns

import ptq


def buffer(steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    random, last = np.random.default_rng(0), np.arange(steps) % 1000 == 999
    rewards, *values = random.standard_normal((3, steps), np.float32)
    return rewards, np.where(last, 0, 0.99).astype(np.float32), 10 * np.stack(values), last


def planner(steps: int, horizon: int | None = None) -> Callable[[], Any]:
    arrays = jax.device_put(buffer(steps))
    return lambda: ptq.twin_planned_returns(*arrays, max_horizon=horizon).block_until_ready()


def main() -> None:
    contenders = {
        "table, 100k steps": functools.partial(table_returns, *buffer(100_000)),
        "planner, 100k steps": planner(100_000),
        "planner, 1M steps": planner(1_000_000),
        **{f"planner, 100k steps, horizon {d}": planner(100_000, d) for d in (5, 100, 1000)},
    }
    table, ours, *_ = (run() for run in contenders.values())  # Also compiles.
    np.testing.assert_allclose(ours, table, rtol=1e-3, atol=1e-3)
    rounds = [
        [min(timeit.repeat(run, number=1, repeat=3)) for run in contenders.values()]
        for _ in range(7)
    ]
    for name, seconds in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"{name:<36}{1000 * statistics.median(seconds):9.2f} ms")
    for name, column, target in (("table / planner", 0, ">= 100"), ("1M / 100k", 2, "<= 12")):
        low, *_, high = ratios = sorted(row[column] / row[1] for row in rounds)
        print(f"{name}: {statistics.median(ratios):.1f} ({low:.1f}-{high:.1f}), target {target}")


if __name__ == "__main__":
    main()
