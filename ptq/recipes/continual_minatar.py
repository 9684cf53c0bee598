"""Learn a sequence of MinAtar games that switch without warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.config import SwitchingConfig
from ptq.catalog.learner import build_agent
from ptq.catalog.network import Depth, InputNorm
from ptq.catalog.optimizer import OptimizerName
from ptq.cli.launch import launch
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes.presets import minatar

__all__ = ["Config", "build", "main"]

Game = Literal["asterix", "breakout", "freeway", "seaquest", "space-invaders"]


@dataclass(frozen=True, kw_only=True)
class Config(SwitchingConfig):
    """Learn continual MinAtar. With no flags the task is that of Anand and Precup (2023)."""

    presets = minatar.PRESETS
    agent_defaults = minatar.AGENT_DEFAULTS
    cpu_presets = ("quick",)

    games: tuple[Game, ...] = ("breakout", "space-invaders", "freeway")
    """The tasks, from 0: any of asterix, breakout, freeway, seaquest and space-invaders."""
    order: Literal["random", "cycle"] = "random"
    """Sample each phase's game, which may repeat, or cycle through the games."""
    sticky: Fraction = 0.1
    """Sticky actions: the probability that the previous action is repeated."""

    steps: StepCount = 3_500_000
    switch_every: Count = 500_000
    log_every: StepCount = 4000
    epsilon_end: Fraction | None = None
    filters: tuple[Count, ...] | None = (16,)
    width: Count = 128
    depth: Depth = 1
    input_norm: InputNorm = "none"
    optimizer: OptimizerName = "adam"
    lr: Rate = 3e-4
    lr_end: Rate | None = None
    minibatches: Count = 2
    ewc_strength: Rate = 1.0
    transient_lr: Rate = 0.5
    num_slots: Count = 4
    transient_width: Count = 128
    transient_depth: Depth = 1

    @property
    def task_name(self) -> str:
        return "continual MinAtar"


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. A seed's order of games is the same for every agent."""
    agent_key, order_key = jax.random.split(key)
    env = ptq.envs.TaskSequence(
        [ptq.envs.minatar(game, c.sticky) for game in c.games],
        steps_per_task=c.switch_every // c.num_envs,
        order="random" if c.order == "random" else None,
        announced=c.needs_boundaries,
        key=order_key,
    )
    return build_agent(c, env, agent_key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("continual_minatar", Config, build, args)


if __name__ == "__main__":
    main()
