"""Learn any environment of gymnax, Foragax or Gymnasium."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog.groups import Depth, InputNorm
from ptq.catalog.learner import build_agent
from ptq.catalog.settings import AgentConfig
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, Real, StepCount
from ptq.recipes._shared import general
from ptq.recipes._shared.envs import check_options, sticky_by_name, sticky_env
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_WALK = 2**32 - 1  # No split of the agent's key reaches this number.
_QUICK = {"steps": 200_000, "epsilon_horizon": 100_000, "lr_end": 0.0, "lr_horizon": 220_000}
_DRIFT_FLAGS = {"drift_path", "drift_range", "drift_steps"}
_AGENTS = {
    "ptq-neurips": {"transient_lr": 1e-3},
    "pt-dqn": {"transient_lr": 1e-3, "decay": 0.75},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn the environment named by --env. No paper has this experiment, so the defaults are ours,
    chosen on CartPole. `--preset quick` has 200k steps. `--preset general` is the agent of that
    name in craftax_online."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "quick": _QUICK,
        "general": general.PRESET | {"journal": True, "recentre": True},
    }
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "": _AGENTS,
        "general": general.AGENT_DEFAULTS,
    }
    task_dependent_flags: ClassVar[tuple[str, ...]] = ("action_levels", "tiles", "tilings")

    env: str = "CartPole-v1"
    """A name of gymnax's or Foragax's, gymnasium/NAME, or any other that ptq.envs.make takes."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as size=5."""
    sticky: Fraction = 0.0
    """The chance that the last action is repeated in place of the chosen one. ALE's -v5 names
    mean 0.25."""
    drift: str | None = None
    """A parameter of the environment that changes gradually, such as gravity."""
    drift_path: Literal["wave", "ramp", "walk"] = "wave"
    """How it moves: to and fro, once across its range, or at random."""
    drift_range: tuple[Real, ...] | None = None
    """The two ends of its range, such as 5,20. It starts at the first."""
    drift_steps: StepCount = 100_000
    """Steps in which it crosses the range, summed over environments. A walk takes about as long."""
    action_levels: Annotated[int, Bounds(2, 4096)] = 3
    """Continuous actions are cut into this many values along each axis."""
    tiles: Annotated[int, Bounds(1, 2**20)] = 8
    """For an observation without a grid: tiles across the range of each value."""
    tilings: Annotated[int, Bounds(1, 4096)] = 4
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

    journal: bool = False
    """Also show the learner a record of the episode so far."""
    recentre: bool = False
    """With --journal: roll a one-hot grid that has no middle cell, so that it follows the first
    thing that is alone in it."""
    novelty: Rate | None = None
    """With --journal: the first scale of a bonus for seldom seen values after the grid."""
    rarity: Rate | None = None
    """With --journal: the bonus for raising such a value above 0, if no episode has before."""
    landmarks: Fraction | None = None
    """With --journal: the share of --stretches that lead up to such rare steps."""

    @property
    def task_name(self) -> str:
        return self.env

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return sticky_by_name(chosen.get("env", cls.env)) | super().defaults(chosen)

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.drift is None:
            unused |= _DRIFT_FLAGS
        if not self.journal:
            unused.add("recentre")
        if not self.journal or not self.learns_bonuses:
            unused |= {"novelty", "rarity", "landmarks"}
        if not self.stretches:
            unused.add("landmarks")
        if "novelty" not in unused and self.novelty is not None:
            unused.discard("epsilon_horizon")
        return unused

    def minor_flags(self) -> set[str]:
        minor = super().minor_flags()
        if self.drift is None:
            minor.add("drift")
        if not self.journal:
            minor |= {"journal", "recentre"}
        return minor

    def hidden_flags(self) -> set[str]:
        hidden = super().hidden_flags()
        return hidden if self.has_memory else hidden | {"tiles", "tilings"}

    def check(self) -> None:
        super().check()
        if self.needs_boundaries:
            raise ptq.ConfigError(f"{self.regularizer} needs a task that announces its switches")
        check_options(self.env_options)
        if self.drift is not None and len(self.drift_range or ()) != 2:
            raise ptq.ConfigError("--drift needs --drift-range, with two values such as 5,20")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = sticky_env(c.env, c.sticky, c.action_levels, c.env_options)
    if c.drift is not None:
        env = ptq.envs.Drifting(env, c.drift, _drift_path(c, jax.random.fold_in(key, _WALK)))
    if c.journal:
        if not env.layout.cell:
            c = dataclasses.replace(c, windows=None)  # They would have nothing to look at.
        agent = general.build_with_journal(
            c,
            env,
            key,
            novelty=c.novelty,
            rarity=c.rarity,
            landmarks=c.landmarks,
            recentre=c.recentre,
        )
        return agent, env
    tokenizer = None
    if c.has_memory and not env.layout.cell:
        tokenizer = ptq.TileTokens(env.layout, tiles=c.tiles, tilings=c.tilings)
    return build_agent(c, env, key, tokenizer), env


def _drift_path(c: Config, key: PRNGKeyArray) -> ptq.envs.AbstractDrift:
    assert c.drift_range is not None
    first, last = c.drift_range
    steps = max(1, c.drift_steps // c.num_envs)
    if c.drift_path == "wave":
        return ptq.envs.Wave(first, last, period=2 * steps)
    if c.drift_path == "ramp":
        return ptq.envs.Ramp({0: first, steps: last})
    return ptq.envs.RandomWalk(first, last, steps, key=key)


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gymnax_online", Config, build, args)


if __name__ == "__main__":
    main()
