"""An environment by name: its flags and its builder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.cli.config import RunConfig
from ptq.cli.fields import option
from ptq.cli.numbers import Fraction, Real, StepCount

_WALK = 2**32 - 1  # No split of the agent's key reaches this number.


@dataclass(frozen=True, kw_only=True)
class EnvironmentFlags(RunConfig):
    help_title: ClassVar[str] = "recipe"
    selectors: ClassVar[tuple[str, ...]] = ("env",)

    env: str = "CartPole-v1"
    """A gymnax or MiniGrid name, gymnasium/NAME, or any other name that ptq.envs.make takes."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as size=5."""

    @property
    def task_name(self) -> str:
        return self.env

    def check(self) -> None:
        super().check()
        for name in ("name", "env", "action_levels", "sticky"):  # A recipe sets these itself.
            if name in (self.env_options or {}):
                raise ptq.ConfigError(f"--env-options cannot set {name}: see the flags in --help")


@dataclass(frozen=True, kw_only=True)
class StickyFlags(EnvironmentFlags):
    help_title: ClassVar[str] = "recipe"

    sticky: Fraction = 0.0
    """Sticky actions: the probability that the previous action is repeated, per step or, for
    Atari, per frame. ALE's -v5 names mean 0.25, unless the preset sets another value."""
    action_mask: bool = option(False, advanced=True)  # Runs from before this flag had no mask.
    """Take only legal actions, if a Gymnasium environment gives an action mask."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        name = chosen.get("env", cls.env)
        by_name = {"sticky": 0.25} if name.startswith("ALE/") and name.endswith("-v5") else {}
        return {"action_mask": True} | by_name | super().defaults(chosen)


@dataclass(frozen=True, kw_only=True)
class DriftFlags(StickyFlags):
    help_title: ClassVar[str] = "recipe"

    drift: str | None = option(None, advanced=True)
    """A parameter of the environment that changes gradually, such as gravity."""
    drift_path: Literal["wave", "ramp", "walk"] = option("wave", needs="drift")
    """How the parameter moves: as a cosine wave, once across its range, or as a random walk."""
    drift_range: tuple[Real, ...] | None = option(None, needs="drift")
    """The two ends of the parameter's range, such as 5,20. It starts at the first."""
    drift_steps: StepCount = option(100_000, needs="drift")
    """Steps in which the parameter crosses its range, summed over environments. For a random walk
    it is the typical time."""

    def check(self) -> None:
        super().check()
        if self.drift is not None and len(self.drift_range or ()) != 2:
            raise ptq.ConfigError("--drift needs --drift-range, with two values such as 5,20")


def make_environment(
    c: StickyFlags, action_levels: int | None = 3, name: str | None = None
) -> ptq.envs.AbstractEnvironment:
    """The environment of `--env`, or of another name.

    Atari repeats actions frame by frame, and any other environment step by step.
    """
    name = name or c.env
    options = c.env_options or {}
    if name.startswith("ALE/"):
        return ptq.envs.make(name, sticky=c.sticky, **options)
    if name.startswith("gymnasium/"):
        options = {"action_mask": "auto" if c.action_mask else False} | options
    env = ptq.envs.make(name, action_levels=action_levels, **options)
    return ptq.envs.StickyActions(env, c.sticky) if c.sticky else env


def with_drift(
    c: DriftFlags, env: ptq.envs.AbstractEnvironment, key: PRNGKeyArray, shown: bool = False
) -> ptq.envs.AbstractEnvironment:
    """The environment, with the parameter of `--drift` moving if there is one."""
    if c.drift is None or c.drift_range is None:
        return env
    first, last = c.drift_range
    steps = max(1, c.drift_steps // c.num_envs)
    if c.drift_path == "wave":
        path = ptq.envs.Wave(first, last, period=2 * steps)
    elif c.drift_path == "ramp":
        path = ptq.envs.Ramp({0: first, steps: last})
    else:
        path = ptq.envs.RandomWalk(first, last, steps, key=jax.random.fold_in(key, _WALK))
    return ptq.envs.Drifting(env, c.drift, path, shown=shown)
