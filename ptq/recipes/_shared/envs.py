"""The environment of `--env`, `--env-options` and `--sticky`."""

from __future__ import annotations

import functools
from typing import Any

import ptq
from ptq.system.progress import notice


def sticky_env(
    name: str, sticky: float, action_levels: int = 3, options: dict[str, Any] | None = None
) -> ptq.envs.AbstractEnvironment:
    """Atari repeats actions frame by frame, and any other environment step by step."""
    options = options or {}
    if name.startswith("ALE/"):
        return ptq.envs.make(name, sticky=sticky, **options)
    env = ptq.envs.make(name, action_levels=action_levels, **options)
    return ptq.envs.StickyActions(env, sticky) if sticky else env


def check_options(options: dict[str, Any] | None) -> None:
    """Refuse the options that a recipe sets itself."""
    for name in ("name", "env", "action_levels", "sticky"):
        if name in (options or {}):
            raise ptq.ConfigError(f"--env-options cannot set {name}: see the flags in --help")


def check_env(name: str, options: dict[str, Any] | None, sticky: float) -> None:
    """As `check_options`, and say if an Atari game is not what its name means elsewhere."""
    check_options(options)
    if name.startswith("ALE/") and name.endswith("-v5") and not sticky:
        _say_not_sticky(name)


@functools.lru_cache(maxsize=256)  # Once for each game, though a study checks each of its runs.
def _say_not_sticky(name: str) -> None:
    notice(f"{name} has no sticky actions here. ALE's own has those of --sticky 0.25")
