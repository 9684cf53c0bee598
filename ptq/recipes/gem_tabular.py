"""Learn a maze with tabular GEM, Q-learning or double Q-learning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import ptq
from ptq.catalog import gem
from ptq.catalog.gem_settings import TabularConfig
from ptq.catalog.learner import build_agent
from ptq.cli.numbers import Fraction, StepCount
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(TabularConfig):
    """Learn a small maze, and measure the values against the optimal ones. The paper gives the
    algorithm but no experiment, so the task and the defaults are ours."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": {"steps": 20_000}}

    slip: Fraction = 0.0
    """The chance of a move in a random direction. With 0 the maze is deterministic."""

    steps: StepCount = 500_000
    log_every: StepCount = 1000

    @property
    def task_name(self) -> str:
        return "the maze"


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.FiniteTasks]:
    """The agent and the environment. GEM is put together here in full."""
    env = ptq.envs.maze(c.slip, c.time_limit)
    if c.agent != "gem":
        return build_agent(c, env, key), env  # A baseline, from the table of agents.

    agent = ptq.TabularGEM(
        tables=ptq.QTables(
            num_states=env.obs_size,
            num_actions=env.num_actions,
            lr=ptq.PowerSchedule(start=c.lr, horizon=c.lr_horizon, power=c.lr_power),
            num_tables=2,
        ),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        max_length=c.time_limit,
        num_envs=c.num_envs,
        period=c.period,
        gamma=c.gamma,
        exploration=gem.make_epsilon_greedy(c),
    )
    return agent, env


def _errors(agent: Any, env: Any) -> dict[str, float]:
    """Q − Q* over the states that are acted in: its largest size in any table, and its mean."""
    best = ptq.theory.optimal_action_values(
        env.transitions[0], env.expected_rewards[0], float(agent.gamma)
    )
    acted_in = ~np.asarray(env.terminal)
    errors = (np.asarray(agent.tables.values) - best)[:, acted_in]
    return {"max_value_error": float(abs(errors).max()), "value_bias": float(errors.mean())}


def _print_errors(c: Config, result: ptq.RunResult) -> None:
    largest = result.summary["max_value_error"]
    bias = result.summary["value_bias"]
    note = " (means over seeds)" if c.num_seeds > 1 else ""
    print(f"Q - Q*: at most {largest:.4f} in size, and {bias:+.4f} on average{note}")


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_tabular", Config, build, args, finish=_print_errors, summarize=_errors)


if __name__ == "__main__":
    main()
