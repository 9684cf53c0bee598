"""Learn Craftax online, from one or two environments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ptq
from ptq.catalog.agents import Task, build_agent, build_learner
from ptq.catalog.settings import AgentConfig
from ptq.cli.config import Count, Rate, Steps
from ptq.recipes._shared.craftax_presets import AGENT_DEFAULTS, PRESETS
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn Craftax-Classic online. The defaults shown are the paper's experiment, which takes
    about a day on a CPU. `--preset small` is the same with 2x256 networks and 1M steps.
    `--preset best` is our strongest agent for 1M steps of one environment, and `--preset quick` is
    the same for 400k steps, which take under five minutes."""

    presets: ClassVar[dict[str, dict[str, Any]]] = PRESETS
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = AGENT_DEFAULTS

    steps: Steps = 16_000_000
    num_envs: Count = 2
    env: Literal["craftax-classic", "craftax"] = "craftax-classic"
    """The game."""
    reset_pool: Count | None = None
    """New worlds built at a time. By default one per 16 environments, or one on a CPU."""
    crop: Count = 7
    """Side of the central square of the view that is tokenized: an odd number. For --view grid."""
    view: Literal["grid", "egocentric", "upright"] = "grid"
    """What the learner is shown. grid: the observation. egocentric: features of it, turned with
    the agent. upright: the same features, not turned."""
    radius: Count = 2
    """For the last two views: how many steps away cells are told apart."""
    history: bool = False
    """For the last two views: also show what has been held and rewarded in the episode."""
    mirror: bool = False
    """For the last two views: swap left and right in half of the rehearsed stretches."""
    novelty: Rate | None = None
    """For the last two views: the first scale of a bonus for seldom visited contexts. It falls to 0
    over --epsilon-horizon."""
    tokens: Literal["faced", "near"] = "faced"
    """For the last two views: the cells that address the memory, with what the agent holds."""

    @property
    def task_name(self) -> str:
        return self.env

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.view == "grid":
            unused |= {"radius", "tokens"}
        if self.view != "grid" or not self.has_memory:
            unused.add("crop")
        if not self.has_memory:
            unused.add("tokens")
        if not self.stretches:
            unused.add("mirror")
        if self.novelty is not None:
            unused.discard("epsilon_horizon")
        return unused

    def check(self) -> None:
        super().check()
        if self.view == "grid" and (self.history or self.mirror or self.novelty is not None):
            raise ptq.ConfigError("--history, --mirror and --novelty cannot have --view grid")
        if self.novelty is not None and (self.q_lambda is None or "ptq-" not in self.agent):
            raise ptq.ConfigError("--novelty is for the ptq agents with --q-lambda")
        if self.view != "grid" and self.filters:
            raise ptq.ConfigError("--filters needs --view grid")
        if self.needs_boundaries:
            raise ptq.ConfigError(
                f"{self.regularizer} acts when a task ends, and Craftax's never does"
            )


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make(c.env, reset_pool=c.reset_pool)
    if c.view == "grid":
        return build_agent(c, env, key, ptq.GridTokens(env.layout, c.crop)), env
    view = ptq.EgocentricView(env.layout, env.num_actions, c.radius, turn=c.view == "egocentric")
    held = view.at_least(1)
    perception = ptq.History(view, env.num_actions, view.faced, held) if c.history else view
    size, novelty = perception.layout.size, None
    if c.novelty is not None:
        contexts = ptq.ChosenTokens(size, [*view.faced, *view.around, *held, *view.at_least(2)])
        novelty = ptq.Novelty(contexts, ptq.LinearSchedule(c.novelty, 0, float(c.epsilon_horizon)))
    symmetry = perception.mirror() if c.mirror else None
    task = Task(perception.layout, env.num_actions, symmetry, novelty)
    tokenizer = ptq.ChosenTokens(size, [*getattr(view, c.tokens), *held])
    return ptq.Perceiving(perception, build_learner(c, task, key, tokenizer)), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_online", Config, build, args)


if __name__ == "__main__":
    main()
