"""The flags that the recipes of Generalizable Episodic Memory (GEM) share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, ClassVar

import ptq
from ptq.catalog.optimizer import transformation
from ptq.catalog.rollout import AgentName, RolloutFlags
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count, Fraction, Rate

Delay = Annotated[int, Bounds(0, 2**62)]

PLANNER = ("max_horizon", "floor")
DEEP_GEM = (*PLANNER, "tau", "under_weight")


@dataclass(frozen=True, kw_only=True)
class PlannerFlags(RolloutFlags):
    help_title: ClassVar[str] = "agent"

    max_horizon: Count | None = option(None, enables=True)
    """The most steps that a target looks ahead: the paper's d. None sets no limit."""
    floor: bool = option(False, enables=True)
    """Keep each planned target at or above its one-step target, as the authors' code does."""

    agent: AgentName = "gem"
    period: Count = 100


@dataclass(frozen=True, kw_only=True)
class TargetFlags(PlannerFlags):
    help_title: ClassVar[str] = "learning"

    learn_after: Delay = option(25_000, alias="learning_starts")
    """Steps before learning starts."""
    tau: Fraction = 0.6
    """The Polyak factor of the target networks: per rollout for gem, per actor update for td3."""
    under_weight: Rate = 0.25
    """The asymmetric loss's weight on errors where the value is below its target."""


@dataclass(frozen=True, kw_only=True)
class OffPolicyFlags(TargetFlags):
    """GEM with networks, and its baselines. The defaults are the paper's."""

    help_title: ClassVar[str] = "learning"

    lr: Rate = 1e-3
    """Adam's learning rate."""
    layer_norm: bool = True
    """Apply LayerNorm in each hidden layer."""
    minibatches: Count = 200
    """Gradient steps per rollout."""
    batch_size: Count = 100
    """Transitions in each gradient step."""
    replay_capacity: Count = 100_000
    """Steps in the replay buffer. After each rollout, gem runs its networks over all of them."""

    @property
    def optimizer(self) -> ptq.Optimizer:
        return ptq.Optimizer(transformation("adam"), self.lr)
