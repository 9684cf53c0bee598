"""The flags of the tabular agents, and tabular GEM's baselines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.exploration import EpsilonFlags, make_epsilon_greedy
from ptq.catalog.gem import PlannerFlags
from ptq.catalog.rollout import AgentName
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.numbers import Bounds, Count, Fraction, StepCount


@dataclass(frozen=True, kw_only=True)
class TabularFlags(EpsilonFlags, PlannerFlags):
    help_title: ClassVar[str] = "agent"

    time_limit: Count = 50
    """Steps after which an episode is truncated."""
    lr: Fraction = 1.0
    """The step size of an entry's first update. After n it is lr / (1 + n / horizon)^power."""
    lr_horizon: Count = 10
    """The horizon in the step size's formula, counted in updates of one entry."""
    lr_power: Fraction = 0.7
    """The power in the step size's formula. The convergence theorems need it above 0.5."""

    agent: AgentName = "gem"
    period: Count = 100
    """Steps per environment in a rollout, which only groups the metrics."""
    gamma: Annotated[float, Bounds(0.0, 0.99999)] = 0.95
    epsilon_start: Fraction = 0.3
    epsilon_end: Fraction | None = None
    epsilon_horizon: StepCount = 100_000


def make_tables(c: TabularFlags, task: Task, num_tables: int) -> ptq.QTables:
    return ptq.QTables(
        num_states=task.layout.size,
        num_actions=task.num_actions,
        lr=ptq.PowerSchedule(start=c.lr, horizon=c.lr_horizon, power=c.lr_power),
        num_tables=num_tables,
    )


def build_q_learning(c: TabularFlags, task: Task, key: PRNGKeyArray) -> ptq.QLearning:
    tables = make_tables(c, task, num_tables=1)
    return ptq.QLearning(tables, c.period, gamma=c.gamma, exploration=make_epsilon_greedy(c))


def build_double_q(c: TabularFlags, task: Task, key: PRNGKeyArray) -> ptq.QLearning:
    tables = make_tables(c, task, num_tables=2)
    return ptq.QLearning(tables, c.period, gamma=c.gamma, exploration=make_epsilon_greedy(c))


AGENTS = (
    AgentSpec(
        name="q-learning",
        family="gem_tabular",
        summary="Q-learning with one table",
        settings=(),
        build=build_q_learning,
    ),
    AgentSpec(
        name="double-q",
        family="gem_tabular",
        summary="Double Q-learning with two tables",
        settings=(),
        build=build_double_q,
    ),
)
