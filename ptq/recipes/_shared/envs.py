"""The environment of `--env`, `--env-options` and `--sticky`."""

from __future__ import annotations

from typing import Any

import ptq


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


def sticky_by_name(name: str) -> dict[str, float]:
    """The default of `--sticky`, for a name that means sticky actions, as ALE's `-v5` names do."""
    return {"sticky": 0.25} if name.startswith("ALE/") and name.endswith("-v5") else {}
