"""Learn a maze with tabular GEM, Q-learning or double Q-learning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np

import ptq
from ptq.catalog.agents import schedule
from ptq.cli.config import Bounds, Count, Fraction, Steps
from ptq.recipes._shared.gem import PlanningConfig
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(PlanningConfig):
    """Learn a small maze, and measure the values against the optimal ones. The paper gives the
    algorithm but no experiment, so the task and the defaults are ours."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": {"steps": 20_000}}

    agent: Literal["gem", "q-learning", "double-q"] = "gem"
    """The learner."""
    slip: Fraction = 0.0
    """The chance of a move in a random direction. With 0 the maze is deterministic."""
    time_limit: Count = 50
    """Steps after which an episode is cut."""
    epsilon_start: Fraction = 0.3
    """The chance of a random action at first."""
    epsilon_end: Fraction | None = None
    """The chance of a random action in the end. None keeps the first."""
    epsilon_horizon: Steps = 100_000
    """Steps over which epsilon moves from start to end."""
    lr: Fraction = 1.0
    """The step size of an entry's first update. After n it is lr / (1 + n / horizon)^power."""
    lr_horizon: Count = 10
    """That horizon."""
    lr_power: Fraction = 0.7
    """That power. The theorems need it above 0.5."""
    period: Count = 100
    """Steps per environment in a rollout, which only groups the metrics."""

    gamma: Annotated[float, Bounds(0, 0.99999)] = 0.95
    steps: Steps = 500_000
    log_every: Steps = 1000

    @property
    def task_name(self) -> str:
        return "the maze"

    def unused(self) -> set[str]:
        return {"epsilon_horizon"} if self.epsilon_end is None else set()


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.FiniteTasks]:
    """The agent and the environment."""
    env = ptq.envs.maze(c.slip, c.time_limit)
    lr = ptq.PowerSchedule(c.lr, c.lr_horizon, c.lr_power)
    tables = ptq.QTables(env.obs_size, env.num_actions, lr, 1 if c.agent == "q-learning" else 2)
    epsilon = schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    options: dict[str, Any] = {"gamma": c.gamma, "exploration": ptq.EpsilonGreedy(epsilon)}
    if c.agent == "gem":
        return ptq.TabularGEM(tables, c.planner, c.time_limit, c.num_envs, c.period, **options), env
    return ptq.QLearning(tables, c.period, **options), env


def _errors(agent: Any, env: Any) -> dict[str, float]:
    """Q − Q* over the states that are acted in: its largest size in any table, and its mean."""
    best = ptq.theory.optimal_action_values(
        env.transitions[0], env.expected_rewards[0], float(agent.gamma)
    )
    errors = (np.asarray(agent.tables.values) - best)[:, ~np.asarray(env.terminal)]
    return {"max_value_error": float(abs(errors).max()), "value_bias": float(errors.mean())}


def _print_errors(c: Config, result: ptq.RunResult) -> None:
    line = "Q - Q*: at most {max_value_error:.4f} in size, and {value_bias:+.4f} on average"
    print(line.format(**result.summary) + " (means over seeds)" * (c.num_seeds > 1))


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_tabular", Config, build, args, _print_errors, _errors)


if __name__ == "__main__":
    main()
