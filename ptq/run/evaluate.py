"""Scoring a trained agent."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.agents.base import AbstractAgent
from ptq.agents.frozen import Mode, for_evaluation
from ptq.envs.base import AbstractEnvironment, host_errors
from ptq.envs.statistics import evaluating
from ptq.run.play import play
from ptq.run.program import Start
from ptq.run.scores import score
from ptq.system import caches

_EVALUATION = 0x6576616C  # Folded into the seed, so that no world is one that training saw.


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured.

    Attributes:
        summary: `episodes`, `mean_return`, and the task's own figures.
        episodes: The `return`, `length` and `info` of each episode.
    """

    summary: dict[str, Any]
    episodes: dict[str, np.ndarray]


def evaluate(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    *,
    episodes: int | float = 100,
    mode: Mode = "frozen",
    epsilon: float | None = None,
    num_envs: int = 1,
    seed: int = 0,
    max_steps: int | float = 1e8,
) -> Evaluation:
    """Score an agent on fresh episodes. The agent passed in stays as it is.

    Args:
        agent: The agent.
        env: The environment. A sequence of tasks starts from its beginning. Gymnasium's
            normalising wrappers use the statistics that training left in this object, and do not
            update them. Statistics that cannot be had that way bring a warning.
        episodes: How many to play.
        mode: `"frozen"` learns nothing. `"cleared"` also zeroes the transient first.
            `"transient"` lets the transient learn and decay as in training, and nothing else.
        epsilon: The chance of a random action. By default, what training had come to.
        num_envs: Parallel environments. In `"transient"` mode they share the transient.
        seed: Decides the worlds and the random actions.
        max_steps: Give up, with a `RunError`, if the episodes need more steps than this.
    """
    episodes = as_size("episodes", episodes)
    if not env.episodic:
        raise ConfigError("this task never ends: give it episodes with ptq.envs.TimeLimit")
    start = Start(for_evaluation(agent, mode, epsilon), env, evaluation_key(seed))
    caches.use_compilation_cache()
    num_envs = min(as_size("num_envs", num_envs), episodes)
    max_steps = as_size("max_steps", max_steps)
    with host_errors(), evaluating(env):
        columns = play(start, episodes, num_envs, max_steps)
    means = {name: float(np.mean(column, dtype=np.float64)) for name, column in columns.items()}
    return Evaluation({"episodes": episodes, **score(env, means)}, columns)


def evaluation_key(seed: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(as_size("seed", seed, low=0)), _EVALUATION)
