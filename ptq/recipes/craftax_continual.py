"""Learn a Craftax-Classic whose rules change without warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.adapters import PTQ_ADAPTERS, AdapterFlags, build_reward_learner
from ptq.catalog.rollout import AgentName
from ptq.cli.fields import option
from ptq.cli.launch import launch
from ptq.cli.numbers import Count, StepCount
from ptq.recipes.presets import changing_craftax

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(AdapterFlags):
    """Learn Craftax-Classic while its rules change every 8k to 24k steps. This experiment is ptq's
    own. Every agent has the same hand-made features as its input."""

    presets = changing_craftax.PRESETS
    agent_defaults = changing_craftax.AGENT_DEFAULTS
    extra_agents = (PTQ_ADAPTERS,)
    announces_switches = False

    scenario: Literal["controls", "rewards", "looks", "novel", "still"] = "controls"
    """What changes. controls: the permutation of actions. rewards: which achievements earn -1.
    looks: the permutation of observation channels. novel: as controls, but no regime recurs.
    still: nothing."""
    shortest_phase: Count = option(8000, advanced=True)
    """The fewest steps per environment between two switches."""
    longest_phase: Count = option(24_000, advanced=True)
    """The most steps per environment between two switches."""

    preset: str = "best"
    agent: AgentName = "ptq-adapters"
    log_every: StepCount = 512

    @property
    def task_name(self) -> str:
        return f"changing Craftax ({self.scenario})"

    @property
    def knows_reward_regime(self) -> bool:
        return super().knows_reward_regime or (self.told_regime and self.scenario == "rewards")

    def check(self) -> None:
        super().check()
        if self.shortest_phase > self.longest_phase:
            raise ptq.ConfigError("--shortest-phase must be at most --longest-phase")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. A seed's regimes and phases are the same for every agent.

    From the outside in: channels and actions are restored to their original order, features are
    made, a belief about the reward regime is added to them, and the learner learns from that.
    """
    agent_key, regime_key = jax.random.split(key)
    env = ptq.envs.changing_craftax(
        c.scenario,
        told=c.told_regime,
        phase_steps=(c.shortest_phase, c.longest_phase),
        key=regime_key,
    )
    view = ptq.EgocentricView(env.layout, env.num_actions)
    features = ptq.History(
        view, env.num_actions, causes=view.faced, marks=view.at_least(1), either_sign=True
    )
    agent = ptq.Perceiving(features, build_reward_learner(c, view, features, agent_key))

    effects = ptq.Effects(env.layout)
    if "actions" in c.active_adapters:
        agent = ptq.Adapting(ptq.ActionRoles(effects, env.num_actions), agent)
    if "channels" in c.active_adapters:
        agent = ptq.Adapting(ptq.ChannelRoles(effects), agent)
    return agent, env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_continual", Config, build, args)


if __name__ == "__main__":
    main()
