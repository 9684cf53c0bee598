"""Learn any environment of gymnax, Foragax or Gymnasium."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.bonuses import BonusFlags
from ptq.catalog.environments import DriftFlags, make_environment, with_drift
from ptq.catalog.general import build_general
from ptq.catalog.network import Depth, InputNorm
from ptq.catalog.spec import Task, task_of
from ptq.cli.fields import option
from ptq.cli.launch import launch
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount
from ptq.recipes.presets import gymnax

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(DriftFlags, BonusFlags):
    """Learn the environment named by --env, with any agent for discrete actions."""

    presets = gymnax.PRESETS
    agent_defaults = gymnax.AGENT_DEFAULTS
    task_dependent_flags = ("action_levels", "action_mask", "tiles", "tilings")
    announces_switches = False

    action_levels: Annotated[int, Bounds(2, 4096)] = 3
    """Continuous actions are discretised into this many values along each axis."""
    tiles: Annotated[int, Bounds(1, 2**20)] = option(8, needs="has_memory")
    """Tile coding, for an observation without a grid: tiles across the range of each value."""
    tilings: Annotated[int, Bounds(1, 4096)] = option(4, needs="has_memory")
    """Tile coding, for an observation without a grid: overlapping tilings of each value."""
    journal: bool = option(False, advanced=True)
    """Add a summary of the episode so far to the learner's input."""
    recentre: bool = option(False, needs="journal")
    """Centre a one-hot grid on the player, if it has no middle cell. The player is taken to be the
    first channel with exactly one active cell."""

    epsilon_start: Fraction = 0.5
    epsilon_end: Fraction | None = 0.02
    epsilon_horizon: StepCount = 250_000
    width: Count = 128
    depth: Depth = 2
    input_norm: InputNorm = "none"
    lr: Rate = 1e-3
    lr_end: Rate | None = None
    minibatches: Count = 2
    transient_lr: Rate = 0.5
    decay: Fraction = 0.7
    rho: Fraction = 0.5
    num_tables: Count = 8
    band_length: Count = 8
    num_slots: Count = 4
    transient_width: Count = 128

    @property
    def has_contexts(self) -> bool:
        return self.journal

    @property
    def has_milestones(self) -> bool:
        return self.journal


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = with_drift(c, make_environment(c, c.action_levels), key)
    return build_for(c, task_of(env), key), env


def build_for(c: Config, task: Task, key: PRNGKeyArray) -> ptq.AbstractAgent:
    """The agent, with tokens and a network that suit the task's layout."""
    has_grid = bool(task.layout.cell)
    if c.journal:
        c = c if has_grid else dataclasses.replace(c, windows=None)
        return build_general(c, task, key, recentre=c.recentre)
    if c.has_memory and not has_grid:
        tokenizer = ptq.TileTokens(task.layout, tiles=c.tiles, tilings=c.tilings)
        task = dataclasses.replace(task, tokenizer=tokenizer)
    return c.agent_spec(c.agent).build(c, task, key)


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gymnax_online", Config, build, args)


if __name__ == "__main__":
    main()
