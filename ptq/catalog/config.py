"""The config of a recipe that offers the permanent-transient agents and their baselines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.errors import ConfigError
from ptq.catalog.baselines import COMPONET, BaselineFlags
from ptq.catalog.learner import LearnerConfig
from ptq.catalog.optimizer import PENALTIES
from ptq.catalog.permanent_transient import build_ptq
from ptq.catalog.rollout import AgentName
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.numbers import Count


@dataclass(frozen=True, kw_only=True)
class AgentConfig(BaselineFlags, LearnerConfig):
    """The permanent-transient agents and their baselines. The defaults are those for Craftax."""

    announces_switches: ClassVar[bool] = True
    """The recipe's environment can report task boundaries."""

    agent: AgentName = "ptq-memory"

    @property
    def has_memory(self) -> bool:
        """The agent hashes its observations, and so needs a tokenizer."""
        return self.agent_uses("band_length")

    @property
    def learns_returns(self) -> bool:
        """The agent consolidates λ-returns, so bonuses and sequence replay can extend it."""
        return self.agent_spec(self.agent).build is build_ptq and self.q_lambda is not None

    @property
    def needs_boundaries(self) -> bool:
        """The agent needs the environment to report each task boundary."""
        return self.regularizer.startswith("reset")

    def check(self) -> None:
        super().check()
        if self.ablate and not self.agent_uses("ablate"):
            users = [name for name, spec in self.agent_specs().items() if spec.uses("ablate")]
            raise ConfigError(f"--ablate is for {', '.join(users)}, not {self.agent}")
        for flag, value in (
            ("--duelling", self.duelling),
            ("--auxiliary-weight", self.auxiliary_weight),
        ):
            if value is not None and self.regularizer not in PENALTIES:
                raise ConfigError(f"{flag} cannot be used with {self.regularizer}")
        if self.optimizer == "muon" and self.replaces_units:
            raise ConfigError("continual-backprop cannot reset the state of --optimizer muon")
        if self.needs_boundaries and not self.announces_switches:
            raise ConfigError(f"{self.regularizer} needs task boundaries, and this task has none")


@dataclass(frozen=True, kw_only=True)
class SwitchingConfig(AgentConfig):
    """The settings of a recipe whose task changes on a schedule."""

    extra_agents: ClassVar[tuple[AgentSpec, ...]] = (COMPONET,)

    switch_every: Count = 100_000
    """Steps between task switches, summed over environments."""

    @property
    def needs_boundaries(self) -> bool:
        return super().needs_boundaries or self.agent == COMPONET.name

    def check(self) -> None:
        super().check()
        if self.switch_every % self.num_envs:
            raise ConfigError(f"--num-envs must divide --switch-every ({self.switch_every})")


def build_learner(
    c: AgentConfig, task: Task, key: PRNGKeyArray, **extensions: Any
) -> ptq.AbstractAgent:
    """The agent of `--agent`. One that learns returns also gets `build_ptq`'s `extensions`."""
    if c.learns_returns:
        return build_ptq(c, task, key, **extensions)
    return c.agent_spec(c.agent).build(c, task, key)
