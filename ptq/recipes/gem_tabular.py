"""Learn a maze with tabular GEM, Q-learning or double Q-learning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.exploration import make_epsilon_greedy
from ptq.catalog.gem import PLANNER
from ptq.catalog.gem_tabular import TabularFlags, make_tables
from ptq.catalog.learner import LearnerConfig, build_agent
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.launch import launch
from ptq.cli.numbers import Fraction, StepCount
from ptq.cli.preset import Preset

__all__ = ["Config", "build", "main"]


def build_gem(c: TabularFlags, task: Task, key: PRNGKeyArray) -> ptq.TabularGEM:
    return ptq.TabularGEM(
        tables=make_tables(c, task, num_tables=2),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        max_length=c.time_limit,
        num_envs=c.num_envs,
        period=c.period,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


GEM = AgentSpec(
    name="gem",
    family="gem_tabular",
    summary="Twin tables that learn toward returns planned along each episode",
    settings=PLANNER,
    build=build_gem,
)


@dataclass(frozen=True, kw_only=True)
class Config(TabularFlags, LearnerConfig):
    """Learn a small maze with Generalizable Episodic Memory (GEM), and compare the values with the
    optimal ones. The paper gives the algorithm but no experiment, so the task is ptq's own."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Preset("The paper's algorithm, for 500k steps."),
        "quick": Preset("20k steps.", {"steps": 20_000}),
    }
    agent_family = "gem_tabular"
    extra_agents = (GEM,)

    slip: Fraction = 0.0
    """The probability of a move in a random direction. With 0 the maze is deterministic."""

    steps: StepCount = 500_000
    log_every: StepCount = 1000

    @property
    def task_name(self) -> str:
        return "the maze"


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.FiniteTasks]:
    """The agent and the environment."""
    env = ptq.envs.maze(c.slip, c.time_limit)
    return build_agent(c, env, key), env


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
