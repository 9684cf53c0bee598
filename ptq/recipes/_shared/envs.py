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
        game = ptq.envs.make(name, sticky=sticky, **options)
        if name.endswith("-v5") and not sticky:
            _say_not_sticky(name)
        return game
    env = ptq.envs.make(name, action_levels=action_levels, **options)
    return ptq.envs.StickyActions(env, sticky) if sticky else env


def check_options(options: dict[str, Any] | None) -> None:
    """Refuse the options that a recipe sets itself."""
    for name in ("name", "env", "action_levels", "sticky"):
        if name in (options or {}):
            raise ptq.ConfigError(f"--env-options cannot set {name}: see the flags in --help")


@functools.lru_cache(maxsize=256)  # Once for each game, though it is built for each seed.
def _say_not_sticky(name: str) -> None:
    notice(f"{name} has no sticky actions here. ALE's own has those of --sticky 0.25")
