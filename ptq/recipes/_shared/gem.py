"""What the recipes of Generalizable Episodic Memory share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import ptq
from ptq.catalog.agents import transformation
from ptq.catalog.settings import LearnerConfig
from ptq.cli.config import Bounds, Count, Fraction, Rate


@dataclass(frozen=True, kw_only=True)
class PlanningConfig(LearnerConfig):
    """The settings of every GEM recipe."""

    gamma: Fraction = 0.99
    """The discount."""
    max_horizon: Count | None = None
    """The most steps that a target looks ahead: the paper's d. None sets no limit."""
    floor: bool = False
    """gem only: no target falls below its one-step value, as in the authors' code."""

    @property
    def planner(self) -> ptq.Planner:
        return ptq.Planner(self.max_horizon, floor=self.floor)

    def check(self) -> None:
        super().check()
        if self.floor and self.agent != "gem":
            raise ptq.ConfigError(f"--floor is an option of gem, not of {self.agent}")
        if self.max_horizon is not None and self.agent not in ("gem", "n-step-td3"):
            raise ptq.ConfigError(f"--max-horizon is not an option of {self.agent}")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(PlanningConfig):
    """The settings of GEM with networks. The defaults are the paper's."""

    env: str
    layer_norm: bool = True
    """Give each hidden layer a LayerNorm."""
    lr: Rate = 1e-3
    """Adam's learning rate."""
    period: Count = 100
    """Steps per environment in a rollout. The networks learn after each, and gem plans."""
    minibatches: Count = 200
    """Gradient steps per rollout."""
    batch_size: Count = 100
    """Transitions in each gradient step."""
    replay_capacity: Count = 100_000
    """Steps in the replay buffer. gem runs its networks over all of them for each plan."""
    learn_after: Annotated[int, Bounds(0, 2**62)] = 25_000
    """Steps before learning starts."""
    tau: Fraction = 0.6
    """How far the target networks move: for gem after a rollout, for td3 after an actor's step."""
    under_weight: Rate = 0.25
    """gem only: the weight of a squared error where the value is below its target."""

    @property
    def task_name(self) -> str:
        return self.env

    @property
    def optimizer(self) -> ptq.Optimizer:
        return ptq.Optimizer(transformation("adam"), self.lr)

    def unused(self) -> set[str]:
        return set() if self.agent == "gem" else {"under_weight"}

    def replay_options(self) -> dict[str, Any]:
        """The arguments that every replay agent takes."""
        names = "period", "minibatches", "batch_size", "learn_after", "gamma"
        return {name: getattr(self, name) for name in names}
