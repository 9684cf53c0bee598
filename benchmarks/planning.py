"""Time GEM's planner beside the table that it replaces, on episodes of 1000 steps.

python benchmarks/planning.py
"""

import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from planning_table import table_returns

import ptq

EPISODE_LENGTH = 1000
ROUNDS = 7


class Buffer(NamedTuple):
    """The planner's arguments, in their order."""

    rewards: np.ndarray
    discounts: np.ndarray
    next_values: np.ndarray  # A row for each of the twin critics.
    last: np.ndarray


def made_up_buffer(steps: int) -> Buffer:
    noise = np.random.default_rng(0).standard_normal((3, steps), np.float32)
    last = np.arange(steps) % EPISODE_LENGTH == EPISODE_LENGTH - 1
    return Buffer(
        rewards=noise[0],
        discounts=np.where(last, 0, 0.99).astype(np.float32),
        next_values=10 * noise[1:],
        last=last,
    )


def table(steps: int) -> Callable[[], Any]:
    rewards, discounts, next_values, last = made_up_buffer(steps)
    return lambda: table_returns(rewards, discounts, next_values, last)


def planner(steps: int, horizon: int | None = None) -> Callable[[], Any]:
    rewards, discounts, next_values, last = jax.device_put(made_up_buffer(steps))

    def plan() -> jax.Array:
        plans = ptq.twin_planned_returns(rewards, discounts, next_values, last, max_horizon=horizon)
        return plans.block_until_ready()

    return plan


def print_ratio(name: str, by_round: np.ndarray, target: str) -> None:
    spread = f"{by_round.min():.1f}-{by_round.max():.1f}"
    print(f"{name}: {np.median(by_round):.1f} ({spread}), target {target}")


def main() -> None:
    contenders = {
        "table, 100k steps": table(100_000),
        "planner, 100k steps": planner(100_000),
        "planner, 1M steps": planner(1_000_000),
    }
    for horizon in (5, 100, 1000):
        contenders[f"planner, 100k steps, horizon {horizon}"] = planner(100_000, horizon)
    results = {name: run() for name, run in contenders.items()}  # This also compiles.
    np.testing.assert_allclose(
        results["planner, 100k steps"], results["table, 100k steps"], rtol=1e-3, atol=1e-3
    )

    seconds = {name: np.zeros(ROUNDS) for name in contenders}
    for index in range(ROUNDS):
        for name, run in contenders.items():
            seconds[name][index] = min(timeit.repeat(run, number=1, repeat=3))
    for name, by_round in seconds.items():
        print(f"{name:<36}{1000 * np.median(by_round):9.2f} ms")
    base = seconds["planner, 100k steps"]
    print_ratio("table / planner", seconds["table, 100k steps"] / base, target=">= 100")
    print_ratio("1M / 100k", seconds["planner, 1M steps"] / base, target="<= 12")


if __name__ == "__main__":
    main()
