"""The training time that one checkpoint of a large state costs.

    python benchmarks/saving.py

A run saves several times. Each save's cost is the time of the steps that follow it, less that of as
many steps before it. The state is random numbers, which do not compress.
"""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import tyro
from jaxtyping import Array, Float

import ptq

LOG_EVERY = 16_384
# A run waits at least this long between saves, and at least this many times a save's pause.
SECONDS_BETWEEN_SAVES = 120
TRAINING_PER_PAUSE = 100


class Laden(ptq.AbstractAgentWrapper):
    """An agent with a large array that only checkpoints touch."""

    agent: ptq.AbstractAgent
    load: Float[Array, " numbers"]

    def __init__(self, agent: ptq.AbstractAgent, load: Float[Array, " numbers"]) -> None:
        self.agent = agent
        self.load = load


class Clock(ptq.AbstractLogger):
    """Notes when each row of metrics is logged."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        self.times.clear()

    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        self.times.append(time.monotonic())

    def close(self) -> None:
        """There is nothing to release."""


def main(gigabytes: float = 2, rows: int = 100, saves: int = 3) -> None:
    """Measure.

    Args:
        gigabytes: The size of the state.
        rows: Rows of metrics that are timed on each side of a save. They must outlast its writing.
        saves: How many saves are timed.
    """
    key = jax.random.key(0)
    env = ptq.envs.make("CartPole-v1")
    network = ptq.PermanentMLP(env.obs_size, env.num_actions, width=64, depth=2, key=key)
    load = jax.random.uniform(key, (int(gigabytes * 1e9) // 4,))
    agent = Laden(ptq.PQN(network, optax.adam(1e-3), period=32, minibatches=4), load)

    # The clock starts at the first row.
    steps = (1 + 2 * rows * saves) * LOG_EVERY
    keep_at = [(1 + rows + 2 * rows * index) * LOG_EVERY for index in range(saves)]
    clock = Clock()
    with tempfile.TemporaryDirectory(dir=".") as out:
        ptq.train(
            agent,
            env,
            steps=steps,
            out=out,
            log_every=LOG_EVERY,
            loggers=[clock],
            checkpoint_every=steps,
            keep_at=keep_at,
            progress=False,
        )

    for before, after in np.diff(clock.times).reshape(saves, 2, rows):
        pause = after[0] - np.median(before)
        lost = after.sum() - before.sum()
        interval = max(SECONDS_BETWEEN_SAVES, TRAINING_PER_PAUSE * pause)
        print(
            f"A save pauses for {pause:.2f} s, and adds {lost:.2f} s to {before.sum():.1f} s: "
            f"{lost / (interval + lost):.1%} of a run that saves every {interval:.0f} s"
        )


if __name__ == "__main__":
    tyro.cli(main)
