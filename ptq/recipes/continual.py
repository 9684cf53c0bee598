"""Learn any environment while it changes, with any agent that suits its actions."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.baselines import COMPONET
from ptq.catalog.changes import ChangeFlags, make_changing_environment, told_values
from ptq.catalog.contextual import CONTEXTUAL, ContextualFlags
from ptq.catalog.gem_continuous import ActorFlags
from ptq.catalog.off_policy import ACTOR, EPSILON, off_policy_agents
from ptq.catalog.spec import Task, task_of
from ptq.cli.launch import launch
from ptq.recipes import gem_continuous, gem_discrete, gymnax_online
from ptq.recipes.presets import continual

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(gymnax_online.Config, ChangeFlags, ActorFlags, ContextualFlags):
    """Learn the environment named by --env while it changes as --change, --then or --drift says.
    contextual, gem and the td3 agents keep continuous actions continuous, and the others discretise
    them."""

    presets = continual.PRESETS
    agent_defaults = continual.AGENT_DEFAULTS
    extra_agents = (
        CONTEXTUAL,
        COMPONET,
        *off_policy_agents(gem_continuous.build_gem, gem_discrete.build_gem),
    )
    announces_switches = True
    task_dependent_flags = (*gymnax_online.Config.task_dependent_flags, "restless")

    env: str = "CartPole-v1"
    """Any name that ptq.envs.make takes, such as Hopper-v5, MiniGrid-Empty-5x5-v0 or
    gymnasium/Taxi-v4. Or a published benchmark: continual-minatar, foragax-unending,
    shifted-acrobot, shifted-cartpole, shifted-lunarlander or shifted-mountaincar."""
    last_step: bool = False
    """Add the previous action and its reward to the agent's input. It is for discrete actions, and
    is on in foragax-unending."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(chosen) | {"last_step": chosen.get("env") == "foragax-unending"}

    @property
    def keeps_actions_continuous(self) -> bool:
        return self.agent == CONTEXTUAL.name or self.agent_uses("noise")

    def unused(self) -> set[str]:
        by_kind_of_action = {*ACTOR, *EPSILON} if self.agent == "gem" else set()
        return super().unused() | by_kind_of_action

    def hidden_flags(self) -> set[str]:
        hidden = super().hidden_flags()
        return hidden - {*ACTOR, *EPSILON} if self.agent == "gem" else hidden

    def check(self) -> None:
        super().check()
        if self.journal and self.keeps_actions_continuous:
            raise ptq.ConfigError(f"--journal is not for {self.agent}: choose another --agent")
        if self.last_step and self.told_regime and self.agent == CONTEXTUAL.name:
            raise ptq.ConfigError("with this agent, give --last-step or --told-regime, not both")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. A seed's regimes and phases are the same for every agent."""
    agent_key, change_key = jax.random.split(key)
    action_levels = None if c.keeps_actions_continuous else c.action_levels
    env = make_changing_environment(c, action_levels, change_key)
    if not c.last_step:
        task = dataclasses.replace(task_of(env), told=told_values(c, env.layout))
        return gymnax_online.build_for(c, task, agent_key), env
    inputs = ptq.LastStep(env.layout, env.num_actions)
    task = Task(layout=inputs.layout, num_actions=env.num_actions, continuous=env.continuous)
    return ptq.Perceiving(inputs, gymnax_online.build_for(c, task, agent_key)), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("continual", Config, build, args)


if __name__ == "__main__":
    main()
