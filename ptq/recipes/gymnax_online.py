"""Learn any environment of gymnax, Foragax or Gymnasium."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import ptq
from ptq.catalog.groups import Depth, InputNorm
from ptq.catalog.learner import build_agent
from ptq.catalog.settings import AgentConfig
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount
from ptq.recipes._shared.envs import check_options, sticky_env
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_QUICK = {"steps": 200_000, "epsilon_horizon": 100_000, "lr_end": 0.0, "lr_horizon": 220_000}
_AGENTS = {
    "ptq-neurips": {"transient_lr": 1e-3},
    "pt-dqn": {"transient_lr": 1e-3, "decay": 0.75},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn the environment named by --env. No paper has this experiment, so the defaults are ours,
    chosen on CartPole. `--preset quick` has 200k steps."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": _QUICK}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"": _AGENTS}
    task_dependent_flags: ClassVar[tuple[str, ...]] = ("action_levels", "tiles", "tilings")

    env: str = "CartPole-v1"
    """A name of gymnax's or Foragax's, gymnasium/NAME, or any other that ptq.envs.make takes."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as size=5."""
    sticky: Fraction = 0.0
    """The chance that the last action is repeated in place of the chosen one."""
    action_levels: Annotated[int, Bounds(2, 4096)] = 3
    """Continuous actions are cut into this many values along each axis."""
    tiles: Count = 8
    """For an observation without a grid: tiles across the range of each value."""
    tilings: Count = 4
    """For an observation without a grid: overlapping tilings of each value."""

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
    def task_name(self) -> str:
        return self.env

    def hidden_flags(self) -> set[str]:
        hidden = super().hidden_flags()
        return hidden if self.has_memory else hidden | {"tiles", "tilings"}

    def check(self) -> None:
        super().check()
        if self.needs_boundaries:
            raise ptq.ConfigError(f"{self.regularizer} needs a task that announces its switches")
        check_options(self.env_options)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = sticky_env(c.env, c.sticky, c.action_levels, c.env_options)
    tokenizer = None
    if c.has_memory and not env.layout.cell:
        tokenizer = ptq.TileTokens(env.layout, tiles=c.tiles, tilings=c.tilings)
    return build_agent(c, env, key, tokenizer), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gymnax_online", Config, build, args)


if __name__ == "__main__":
    main()
