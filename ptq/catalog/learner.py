"""Settings with an `--agent`. Its row of the table gives their defaults, checks and help."""

from __future__ import annotations

import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.catalog.rollout import AgentName, RolloutFlags
from ptq.catalog.spec import AgentSpec, flags_of, task_of
from ptq.catalog.table import all_agents
from ptq.cli.fields import declarations, flag, unmet_flags
from ptq.cli.preset import Preset


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(RolloutFlags):
    """The settings of a recipe that has several agents."""

    agent_family: ClassVar[str] = "discrete"
    """Which rows of ptq's table the recipe offers."""
    extra_agents: ClassVar[tuple[AgentSpec, ...]] = ()
    """Rows of your own, which `--agent` then takes too."""
    agent_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By `--agent`, the defaults that differ in every preset."""
    task_dependent_flags: ClassVar[tuple[str, ...]] = ()
    """Flags that have an effect only in some environments. Where they do, the parts show it."""

    @classmethod
    def agent_specs(cls) -> dict[str, AgentSpec]:
        """The rows that `--agent` chooses from, by name."""
        specs = {}
        for spec in (*cls.extra_agents, *all_agents(cls.agent_family)):
            if spec.name in specs:
                raise ConfigError(f"there are two agents named {spec.name}: rename your own")
            specs[spec.name] = spec
        return specs

    @classmethod
    def agent_spec(cls, name: str) -> AgentSpec:
        """The row of that name. Any other name uses no agent's flags, and cannot be built."""
        specs = cls.agent_specs()
        if name in specs:
            return specs[name]
        return AgentSpec(name=name, settings=(), build=_refuse_name)

    def agent_uses(self, name: str) -> bool:
        """Whether the agent takes this flag, of those that only some agents take."""
        return self.agent_spec(self.agent).uses(name)

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        settings = field_defaults(cls) | dict(chosen)
        if "agent" not in chosen:  # A preset may name the agent, whose defaults then apply.
            settings["agent"] = values.get("agent", settings["agent"])
        values |= cls.agent_spec(settings["agent"]).defaults
        values |= cls.agent_defaults.get(settings["agent"], {})
        preset = cls.presets[settings["preset"]]
        return values | preset.overrides_for(settings) if isinstance(preset, Preset) else values

    @classmethod
    def flag_choices(cls) -> dict[str, list[str]]:
        hint = typing.get_type_hints(cls, include_extras=True)["agent"]
        if hint == AgentName or (hint is str and cls.extra_agents):
            return {"agent": list(cls.agent_specs())}
        return {}

    def unused(self) -> set[str]:
        """The settings that have no effect with the others as they are.

        Changing one gets a notice, and does not make a second method in a report.
        """
        return unmet_flags(self) | self._flags_of_other_agents() | set(self.task_dependent_flags)

    def check(self) -> None:
        specs = self.agent_specs()
        if self.agent not in specs and "agent" in self.flag_choices():
            _refuse_name(self)
        spec = self.agent_spec(self.agent)
        for name in sorted(spec.flags - set(flags_of(type(self)))):
            # A slip in a user's row would otherwise pass for a flag without effect.
            raise ConfigError(
                f"the agent {spec.name} lists {name} among its settings, which "
                f"{type(self).__name__} does not have"
            )
        for name, declared in declarations(type(self)).items():
            if declared.enables and getattr(self, name) != declared.default and not spec.uses(name):
                users = [other.name for other in specs.values() if other.uses(name)]
                raise ConfigError(f"{flag(name)} is for {', '.join(users)}, not {self.agent}")
        super().check()
        if spec.check is not None:
            spec.check(self)

    def help_notes(self) -> dict[str, str]:
        notes = super().help_notes()
        if "agent" in self.flag_choices():
            summary = self.agent_spec(self.agent).summary
            notes["agent"] = f"One of {', '.join(self.agent_specs())}."
            if summary:
                notes["agent"] += f" {self.agent}: {summary}."
        return notes

    def hidden_flags(self) -> set[str]:
        if self.agent not in self.agent_specs():
            return set()  # Only the recipe's own `build` knows what this agent uses.
        return self.unused() - set(self.task_dependent_flags)

    def _flags_of_other_agents(self) -> set[str]:
        of_any_agent = set().union(*(spec.flags for spec in self.agent_specs().values()))
        specific = of_any_agent - set(flags_of(RolloutFlags))
        spec = self.agent_spec(self.agent)
        return {name for name in specific if not spec.uses(name)}


def _refuse_name(c: LearnerConfig, *_: Any) -> NoReturn:
    raise ConfigError(f"--agent must be one of {', '.join(c.agent_specs())}, got {c.agent!r}")


def build_agent(
    c: LearnerConfig,
    env: ptq.envs.AbstractEnvironment,
    key: PRNGKeyArray,
    tokenizer: ptq.AbstractTokenizer | None = None,
) -> ptq.AbstractAgent:
    """The agent that the settings describe, sized for an environment.

    Args:
        c: The settings.
        env: The environment.
        key: Draws the weights and the hashes.
        tokenizer: For an agent with a hashed memory. By default `GridTokens`.

    Raises:
        ConfigError: No row of the table, or of `c.extra_agents`, has the agent's name.
    """
    return c.agent_spec(c.agent).build(c, task_of(env, tokenizer), key)
