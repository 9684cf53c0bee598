"""The flags that choose and size a permanent-transient agent or one of its baselines."""

from dataclasses import dataclass
from typing import ClassVar

from ptq._core.errors import ConfigError
from ptq.catalog import groups
from ptq.catalog.discrete import COMPONET
from ptq.catalog.learner import AgentName, LearnerConfig
from ptq.catalog.spec import AgentSpec
from ptq.cli.numbers import Count, Fraction


# A dataclass gathers its fields from the last base to the first, so the help reads upward here.
@dataclass(frozen=True, kw_only=True)
class AgentConfig(
    LearnerConfig,
    groups.BatchSettings,
    groups.ReplaySettings,
    groups.RehearsalSettings,
    groups.NECSettings,
    groups.PTDQNSettings,
    groups.TransientNetworkSettings,
    groups.SlotSettings,
    groups.HashSettings,
    groups.TraceSettings,
    groups.TeachingSettings,
    groups.CostSettings,
    groups.GapSettings,
    groups.DecaySettings,
    groups.TransientSettings,
    groups.RegularizerSettings,
    groups.RecurrentSettings,
    groups.DuellingSettings,
    groups.NetworkSettings,
    groups.LayerSettings,
    groups.ExplorationSettings,
    groups.HuberSettings,
    groups.TargetCopySettings,
    groups.StreamSettings,
    groups.PPOSettings,
    groups.EpochSettings,
    groups.ReturnSettings,
):
    """The permanent-transient agents and their baselines. The defaults are those for Craftax."""

    help_title: ClassVar[str] = "agent"

    agent: AgentName = "ptq-memory"
    """The learner."""
    gamma: Fraction = 0.99
    """The discount."""
    period: Count = 32
    """Steps per environment in a rollout."""

    @property
    def has_memory(self) -> bool:
        """The agent hashes its observations, and so needs a tokenizer."""
        return self.agent_uses("band_length")

    @property
    def learns_bonuses(self) -> bool:
        """The agent consolidates returns, to whose rewards a bonus can be added."""
        return self.agent_uses("stretches") and self.q_lambda is not None

    @property
    def needs_boundaries(self) -> bool:
        """The agent must be told of each switch of task."""
        return self.regularizer.startswith("reset")

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.lr_end is None:
            unused.add("lr_horizon")
        if self.epsilon_end is None and self.temperature_end is None:
            unused.add("epsilon_horizon")
        if self.depth == 0 and self.recurrent is None:
            unused.add("width")
        if self.recurrent is None:
            unused |= {"carry_size", "unroll_length", "stored_carry"}
        if self.q_lambda is None:
            unused |= {"terminal_cost", "averaging", "gain_weight"}
        if self.trace_lambda is None:
            unused.add("trace_length")
        if not self.stretches:
            unused |= {"stretch_length", "selectivity", "stored_carry"}
        if not self.stretches and not self.agent_uses("batch_size"):  # It draws nothing.
            unused.add("replay_capacity")
        if self.regularizer != "ewc":
            unused.add("ewc_strength")
        if self.regularizer != "l2-init":
            unused.add("l2_strength")
        if self.regularizer != "continual-backprop":
            unused |= {"replacement_rate", "maturity"}
        return unused

    def minor_flags(self) -> set[str]:
        minor = super().minor_flags() | {"layer_norm", "optimizer", "adam_eps", "max_grad_norm"}
        if self.temperature is None:
            minor |= {"temperature", "temperature_end"}
        for name in ("filters", "windows", "terminal_cost", "averaging", "gain_weight"):
            if getattr(self, name) is None:
                minor.add(name)
        return minor

    def check(self) -> None:
        super().check()
        if self.duelling is not None and self.regularizer not in ("none", "ewc", "l2-init"):
            raise ConfigError(f"--duelling cannot be used with {self.regularizer}")
        if self.optimizer == "muon" and self.regularizer == "continual-backprop":
            raise ConfigError("continual-backprop cannot reset the state of --optimizer muon")
        if self.windows is not None and self.filters is not None:
            raise ConfigError("--windows and --filters both read the grid: set one of them to None")
        if self.temperature is None and self.temperature_end is not None:
            raise ConfigError("--temperature-end needs --temperature")


@dataclass(frozen=True, kw_only=True)
class SwitchingConfig(AgentConfig):
    """The settings of a recipe whose task changes on a schedule."""

    extra_agents: ClassVar[tuple[AgentSpec, ...]] = (COMPONET,)

    switch_every: Count = 100_000
    """Steps between switches of task, summed over environments."""

    @property
    def needs_boundaries(self) -> bool:
        return super().needs_boundaries or self.agent == COMPONET.name

    def check(self) -> None:
        super().check()
        if self.switch_every % self.num_envs:
            raise ConfigError(f"--num-envs must divide --switch-every ({self.switch_every})")
