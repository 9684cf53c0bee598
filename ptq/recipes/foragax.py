"""Learn Foragax's never-ending relearning, in which two fields of food swap their rewards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.config import AgentConfig, build_learner
from ptq.catalog.foraging import PTQ_LINEAR, cells_beside
from ptq.catalog.rollout import AgentName
from ptq.catalog.spec import Task
from ptq.cli.fields import option
from ptq.cli.launch import launch
from ptq.cli.numbers import Bounds, Count, Fraction
from ptq.recipes.presets import foragax

__all__ = ["Config", "build", "main"]

_GAME = "ForagaxNeverEndingRelearning-v1"


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn ForagaxNeverEndingRelearning-v1, in about ten minutes on a CPU. `--agent dqn` is the
    published DQN with CReLU. Every agent's input includes its last action and reward."""

    presets = foragax.PRESETS
    agent_defaults = foragax.AGENT_DEFAULTS
    extra_agents = (PTQ_LINEAR,)
    announces_switches = False

    aperture: Annotated[int, Bounds(3, 15)] = 9
    """The side of the agent's field of view. It must be odd."""
    payoffs: bool = option(False, needs=lambda c: not c.ablate)
    """Add the latest reward of each colour, and its age, to the learner's input."""
    restless: Fraction | None = None
    """Temporally extended exploration: the probability per step of starting to repeat a random
    action, after --patience steps without a positive reward."""
    patience: Count = option(30, needs="restless", advanced=True)
    """Steps without a positive reward before --restless applies."""
    squash_reward: bool = option(True, advanced=True)
    """Encode the last reward as two values below 1, so that the replay buffer can store bytes."""

    preset: str = "best"
    agent: AgentName = "ptq-linear"

    @property
    def task_name(self) -> str:
        return _GAME

    def check(self) -> None:
        super().check()
        if self.aperture % 2 == 0:
            raise ptq.ConfigError(f"--aperture must be odd, got {self.aperture}")
        if self.payoffs and not self.ablate and self.num_envs > 1:
            raise ptq.ConfigError("--payoffs follows one agent's place, and needs --num-envs 1")
        if self.restless and self.agent == "ppo":
            raise ptq.ConfigError("ppo cannot learn from the actions that --restless chooses")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make(_GAME, aperture_size=c.aperture)
    perception = ptq.LastStep(env.layout, env.num_actions, squashed=c.squash_reward)
    layout = perception.layout
    if c.payoffs and not c.ablate:
        things = ptq.Things(layout.size, cells_beside(layout), by_action=False)
        adapter = ptq.RecentPayoffs(layout, things)
        task = Task(layout=adapter.layout, num_actions=env.num_actions)
        learner = ptq.Adapting(adapter, build_learner(c, task, key))
    else:
        learner = build_learner(c, Task(layout=layout, num_actions=env.num_actions), key)

    agent = ptq.Perceiving(perception, learner)
    if c.restless is None:
        return agent, env
    runs_key = jax.random.fold_in(key, 1)
    return ptq.Restless(agent, env.num_actions, c.patience, c.restless, key=runs_key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("foragax", Config, build, args)


if __name__ == "__main__":
    main()
