"""Scoring a trained agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np

from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.agents.base import AbstractAgent, respecting_mask
from ptq.agents.evaluated import Act, Mode, for_evaluation
from ptq.agents.inside import learner_of
from ptq.envs.base import AbstractEnvironment, host_errors
from ptq.envs.holding import held
from ptq.envs.statistics import evaluating
from ptq.run import loop
from ptq.run.play import play
from ptq.run.program import Start
from ptq.run.scores import score
from ptq.system import caches

_EVALUATION = 0x6576616C  # Folded into the seed, so that no world is one that training saw.


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured.

    Attributes:
        summary: The `task` and `level` if the environment has any, `episodes`, `mean_return`, and
            the task's own figures.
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
    act: Act = "own",
    task: int | Literal["changing"] | None = None,
    level: float | Mapping[str, float] | None = None,
) -> Evaluation:
    """Score an agent on fresh episodes. The agent passed in stays as it is.

    Args:
        agent: The agent.
        env: The environment. Gymnasium's normalising wrappers use the statistics that training
            left in this object, and do not update them.
        episodes: How many to play.
        mode: `"frozen"` learns nothing. `"cleared"` also zeroes the transient first.
            `"transient"` lets the transient learn and decay as in training, and nothing else.
            An adapter goes on inferring the regime.
        epsilon: The chance of a random action. By default, what training had come to.
        num_envs: Parallel environments. In `"transient"` mode they share the transient.
        seed: Decides the worlds and the random actions.
        max_steps: Give up, with a `RunError`, if the episodes need more steps than this.
        act: `"own"` plays the agent through its own `act`, with whatever it remembers of the
            episode. `"preferences"` draws each action from `preferences` of the observation alone.
        task: If the environment has several tasks or regimes, the number of the one to score.
            `"changing"` plays it from its beginning, with its switches and its drift.
        level: If a parameter drifts, the value to hold it at, or that of each by its name.
    """
    described: dict[str, Any] = {"task": task}
    if task != "changing":
        env, described = held(env, task, level)
    elif level is not None:
        raise ConfigError('a level fixes the environment, and task="changing" does not')
    episodes = as_size("episodes", episodes)
    num_envs = min(as_size("num_envs", num_envs), episodes)
    max_steps = as_size("max_steps", max_steps)
    if not env.episodic:
        raise ConfigError("this task never ends: give it episodes with ptq.envs.TimeLimit")
    played = as_played(agent, env, mode=mode, epsilon=epsilon, act=act, num_envs=num_envs)
    start = Start(played, env, evaluation_key(seed))
    caches.use_compilation_cache()
    with host_errors(), evaluating(env):
        columns = play(start, episodes, num_envs, max_steps)
    means = {name: float(np.mean(column, dtype=np.float64)) for name, column in columns.items()}
    summary = described | {"episodes": episodes} | score(env, means)
    return Evaluation(summary=summary, episodes=columns)


def as_played(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    *,
    mode: Mode,
    epsilon: float | None,
    act: Act,
    num_envs: int,
) -> AbstractAgent:
    """The agent as it is evaluated.

    Raises:
        ConfigError: It is to act for itself, and cannot do so without learning.
    """
    agent = respecting_mask(agent, env.layout)
    learner = learner_of(agent)
    is_users = not type(learner).__module__.startswith("ptq.")
    if not (is_users and act == "own" and mode == "frozen"):
        return for_evaluation(agent, mode, epsilon, act)

    # A user's agent is tried first. The default `observe` borrows `learn`, which may suit only the
    # training's environments, and the agent may use that name for something else.
    for_evaluation(agent, mode, epsilon, act="preferences")  # Refuses what neither could take.
    try:
        played = for_evaluation(agent, mode, epsilon, act)
        _trace_step(played, env, num_envs)
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(
            f"{type(learner).__name__} cannot be evaluated through its own act ({cause}): give it "
            "the methods observe_first, observe and with_exploration, or evaluate it with act set "
            "to preferences, which scores its preferences for each observation alone"
        ) from error
    return played


def _trace_step(agent: AbstractAgent, env: AbstractEnvironment, num_envs: int) -> None:
    """Raise whatever playing would, but compute nothing."""

    def one_rollout(key: jax.Array) -> Any:
        return loop.rollout(loop.initial_state(agent, env, num_envs, key), env)

    eqx.filter_eval_shape(one_rollout, jax.random.key(0))


def evaluation_key(seed: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(as_size("seed", seed, low=0)), _EVALUATION)
