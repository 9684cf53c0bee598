"""The flags that choose and size an agent of Generalizable Episodic Memory, or a baseline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import ptq
from ptq._core.errors import ConfigError
from ptq.catalog import groups
from ptq.catalog.groups import Depth
from ptq.catalog.learner import AgentName, LearnerConfig
from ptq.catalog.parts import transformation
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount

Delay = Annotated[int, Bounds(0, 2**62)]


@dataclass(frozen=True, kw_only=True)
class PlanningConfig(LearnerConfig, groups.PlannerSettings, groups.HorizonSettings):
    """The settings of every GEM recipe."""

    help_title: ClassVar[str] = "agent"

    agent: AgentName = "gem"
    """The learner."""
    gamma: Fraction = 0.99
    """The discount."""

    @property
    def planner(self) -> ptq.Planner:
        return ptq.Planner(self.max_horizon, floor=self.floor)


@dataclass(frozen=True, kw_only=True)
class EpsilonSettings:
    help_title = "exploration"

    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction | None = 0.01
    """And in the end. None keeps the first."""
    epsilon_horizon: StepCount = 62_500
    """Steps over which epsilon moves."""


@dataclass(frozen=True, kw_only=True)
class TabularConfig(PlanningConfig, EpsilonSettings):
    """GEM and Q-learning with tables."""

    help_title: ClassVar[str] = "agent"
    agent_family: ClassVar[str] = "gem_tabular"

    time_limit: Count = 50
    """Steps after which an episode is cut."""
    lr: Fraction = 1.0
    """The step size of an entry's first update. After n it is lr / (1 + n / horizon)^power."""
    lr_horizon: Count = 10
    """That horizon."""
    lr_power: Fraction = 0.7
    """That power. The theorems need it above 0.5."""
    period: Count = 100
    """Steps per environment in a rollout, which only groups the metrics."""

    gamma: Annotated[float, Bounds(0.0, 0.99999)] = 0.95
    epsilon_start: Fraction = 0.3
    epsilon_end: Fraction | None = None
    epsilon_horizon: StepCount = 100_000

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.epsilon_end is None:
            unused.add("epsilon_horizon")
        return unused


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(PlanningConfig, groups.AsymmetricLossSettings, groups.PolyakSettings):
    """GEM with networks. The defaults are the paper's."""

    help_title: ClassVar[str] = "learning"
    flag_aliases: ClassVar[dict[str, str]] = {"learning_starts": "learn_after"}

    lr: Rate = 1e-3
    """Adam's learning rate."""
    layer_norm: bool = True
    """Give each hidden layer a LayerNorm."""
    period: Count = 100
    """Steps per environment in a rollout. The networks learn after each, and gem plans."""
    minibatches: Count = 200
    """Gradient steps per rollout."""
    batch_size: Count = 100
    """Transitions in each gradient step."""
    replay_capacity: Count = 100_000
    """Steps in the replay buffer. gem runs its networks over all of them for each plan."""
    learn_after: Delay = 25_000
    """Steps before learning starts."""

    @property
    def optimizer(self) -> ptq.Optimizer:
        return ptq.Optimizer(transformation("adam"), self.lr)


@dataclass(frozen=True, kw_only=True)
class DiscreteConfig(ReplayConfig, groups.TargetCopySettings, EpsilonSettings):
    """GEM and double DQN, for discrete actions."""

    help_title: ClassVar[str] = "learning"
    agent_family: ClassVar[str] = "gem_discrete"
    task_dependent_flags: ClassVar[tuple[str, ...]] = ("filters", "kernels", "strides")

    filters: tuple[Count, ...] = (16,)
    """Channels of each convolution, for tasks with a grid."""
    kernels: tuple[Count, ...] | None = None
    """The side of each convolution's window. By default 3."""
    strides: tuple[Count, ...] | None = None
    """The stride of each convolution. By default 1."""
    width: Count = 128
    """Units in each dense hidden layer."""
    depth: Depth = 1
    """Dense hidden layers."""
    clip_rewards: bool = False
    """Learn from rewards clipped to -1 and 1. The logs hold the true ones."""

    learn_after: Delay = 20_000

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.epsilon_end is None:
            unused.add("epsilon_horizon")
        return unused


@dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ReplayConfig):
    """GEM and TD3, for continuous actions."""

    help_title: ClassVar[str] = "actor and critic"
    agent_family: ClassVar[str] = "gem_continuous"

    width: tuple[Count, ...] = (400, 300)
    """Units in each hidden layer, or one number for them all."""
    depth: Depth = 2
    """Hidden layers."""
    actor_lr: Rate | None = None
    """The actor's learning rate, if it is not --lr."""
    policy_delay: Count = 2
    """The critics' gradient steps for each of the actor's."""
    noise: Rate = 0.1
    """The standard deviation of the noise on actions, which span -1 to 1. Until learning starts,
    actions are random."""
    target_noise: Rate = 0.2
    """The same for the target actor's actions."""
    noise_clip: Rate = 0.5
    """The most that the target noise moves an action."""

    max_horizon: Count | None = 5

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        if cls.agent_spec(chosen.get("agent", cls.agent)).uses("max_horizon"):
            return values
        return values | {"max_horizon": None}

    def check(self) -> None:
        super().check()
        if len(self.width) not in (1, self.depth):
            raise ConfigError(f"--width lists {len(self.width)} layers, and --depth {self.depth}")
        if self.minibatches % self.policy_delay:
            raise ConfigError(f"--policy-delay must divide --minibatches ({self.minibatches})")
