"""Settings with an `--agent`. Its row of the table gives their defaults, checks and help."""

from __future__ import annotations

import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn

import ptq
from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.catalog.spec import AgentSpec, Task, flags_of, task_of
from ptq.catalog.table import all_agents
from ptq.cli.config import RunConfig, flag

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

# A config that declares `agent` with another type has names, and a `build`, of its own.
AgentName = Annotated[str, "a name in the table of agents"]


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(RunConfig):
    """The settings of a recipe that has several agents."""

    help_title: ClassVar[str] = "agent"
    flag_aliases: ClassVar[dict[str, str]] = {"rollout_length": "period"}

    agent_family: ClassVar[str] = "discrete"
    """Which rows of ptq's table the recipe offers."""
    extra_agents: ClassVar[tuple[AgentSpec, ...]] = ()
    """Rows of your own, which `--agent` then takes too."""
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {}
    """By preset, and under "" for all presets: where an agent's settings differ."""
    task_dependent_flags: ClassVar[tuple[str, ...]] = ()
    """Flags that count only in some environments. Where they do, the parts show it."""

    agent: AgentName

    @classmethod
    def agent_specs(cls) -> dict[str, AgentSpec]:
        """The rows that `--agent` chooses from, by name."""
        specs = {}
        for spec in (*all_agents(cls.agent_family), *cls.extra_agents):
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
        agent = chosen.get("agent", cls.agent)
        values = super().defaults(chosen) | dict(cls.agent_spec(agent).defaults)
        for preset in ("", chosen.get("preset", cls.preset)):
            values = values | cls.agent_defaults.get(preset, {}).get(agent, {})
        return values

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
        of_any_agent = {name for group in self._groups() for name in flags_of(group)}
        spec = self.agent_spec(self.agent)
        of_others = {name for name in of_any_agent if not spec.uses(name)}
        refused = set(self._exclusive_flags())
        return (of_others - refused) | set(self.task_dependent_flags)

    def check(self) -> None:
        super().check()
        specs = self.agent_specs()
        if self.agent not in specs and "agent" in self.flag_choices():
            _refuse_name(self)
        spec = self.agent_spec(self.agent)
        self._check_row(spec)

        for name, off in self._exclusive_flags().items():
            if getattr(self, name) != off and not spec.uses(name):
                users = [other.name for other in specs.values() if other.uses(name)]
                raise ConfigError(f"{flag(name)} is for {', '.join(users)}, not {self.agent}")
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
        refused = {name for name in self._exclusive_flags() if not self.agent_uses(name)}
        return (self.unused() - set(self.task_dependent_flags)) | refused

    def minor_flags(self) -> set[str]:
        exclusive = self._exclusive_flags()
        switched_off = {name for name, off in exclusive.items() if getattr(self, name) == off}
        return super().minor_flags() | switched_off

    def _groups(self) -> list[type]:
        """The groups of flags that some agent of this recipe uses."""
        groups = [group for spec in self.agent_specs().values() for group in spec.groups]
        return [group for group in dict.fromkeys(groups) if self._has_flags(flags_of(group))]

    def _has_flags(self, names: list[str]) -> bool:
        return all(hasattr(self, name) for name in names)

    def _exclusive_flags(self) -> dict[str, Any]:
        """The flags that switch a method on, each with the value that leaves it off."""
        off = {}
        for group in self._groups():
            for name in vars(group).get("exclusive_flags", ()):
                off[name] = field_defaults(group)[name]
        return off

    def _check_row(self, spec: AgentSpec) -> None:
        """A slip in a user's row would otherwise pass for a flag without effect."""
        for entry in spec.settings or ():
            names = [entry] if isinstance(entry, str) else flags_of(entry)
            if not self._has_flags(names):
                raise ConfigError(
                    f"the agent {spec.name} lists {', '.join(names)} among its settings, "
                    f"which {type(self).__name__} does not have"
                )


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
    return build_for_task(c, task_of(env, tokenizer), key)


def build_for_task(c: LearnerConfig, task: Task, key: PRNGKeyArray) -> ptq.AbstractAgent:
    return c.agent_spec(c.agent).build(c, task, key)
