"""The compiled training loop, stepped by hand."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ptq._core.checks import as_size
from ptq._core.counter import join_words
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment, host_errors
from ptq.run.loop import Trace
from ptq.run.program import Program, Start


class Stepper:
    """The loop that `train` runs, with no run folder, logs or checkpoints.

    Use it to time an agent, or to look at one between rollouts. With the same key it follows the
    same course as `train`, however the rollouts are divided among calls. It does not stop when
    values turn non-finite.

    Args:
        agent: The agent as built. It is left as it is.
        env: The environment.
        num_envs: Parallel environments.
        key: The source of all randomness.

    Example:
        ```python
        stepper = ptq.Stepper(agent, env, num_envs=16, key=jax.random.key(0))
        for _ in range(10):
            played = stepper.advance(100)
            print(played["return"][played["done"]].mean())
        trained = stepper.agent
        ```
    """

    def __init__(
        self,
        agent: AbstractAgent,
        env: AbstractEnvironment,
        *,
        num_envs: int = 1,
        key: PRNGKeyArray,
    ) -> None:
        start = Start(agent=agent, env=env, key=key)
        with host_errors():
            self._program = Program([start], as_size("num_envs", num_envs))
            self._state = self._program.start()

    @property
    def rollout_steps(self) -> int:
        """The steps in one rollout, summed over environments: `agent.period * num_envs`."""
        return self._program.rollout_steps

    @property
    def agent(self) -> AbstractAgent:
        """A copy of the agent as it is now. Later rollouts do not change it."""
        (agent,) = self._program.agents(self._state)
        return agent

    def advance(self, rollouts: int) -> dict[str, np.ndarray]:
        """Run this many rollouts, and wait for them to finish. The first call also compiles.

        Returns:
            `done`, `return` and `length`, each as `[rollouts, period, envs]`. Where `done` is set,
            an episode ended with that return and length. Also `reward`, as `[rollouts]`: the mean
            reward of a step.
        """
        remaining = as_size("rollouts", rollouts, low=0)
        batches = []
        with host_errors():
            while remaining > 0 or not batches:  # Even for no rollouts, a call gives the shapes.
                count = min(remaining, self._program.capacity)
                self._state, (trace,) = self._program.advance(self._state, count)
                batches.append(_columns(trace))
                remaining -= count
            jax.block_until_ready(self._state)
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _columns(trace: Trace) -> dict[str, np.ndarray]:
    high, low = trace["lengths"]
    return {
        "done": np.asarray(trace["done"]),
        "return": np.asarray(trace["returns"]),
        "length": join_words(high, low),
        "reward": np.asarray(trace["metrics"]["reward"]),
    }
