"""Foragax's own step, without its search for expired objects on the steps that have none."""

import copy
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from ptq._core.kernel import row_by_row
from ptq.envs.checked_source import source_digest

# The condition below was read from this source, and is tested against it.
CHECKED_SOURCES = ("e766ecd412bd766b",)  # Version 0.58.0.


def is_foragax(game: Any) -> bool:
    """It is the package's own game, and neither a wrapper nor a subclass."""
    return type(game).__module__ == "foragax.env"


def step_with_shortcuts(game: Any) -> Callable[..., Any]:
    """What `game.step_env` computes, less its `info`. With any other source it is that method."""
    if source_digest("foragax") not in CHECKED_SOURCES:
        return game.step_env

    def expire_objects(key: PRNGKeyArray, state: Any, objects: Any) -> tuple[PRNGKeyArray, Any]:
        lifespans = game.object_expiry_time[objects.object_id]
        is_due = (lifespans >= 0) & (state.time - objects.spawn_time >= lifespans)
        # The game's own method sorts every cell before it looks whether any is due.
        return jax.lax.cond(
            is_due.any(), lambda: game.expire_objects(key, state, objects), lambda: (key, objects)
        )

    shortened = copy.copy(game)
    shortened.expire_objects = expire_objects
    return row_by_row(_without_info(game.step_env), branching=_without_info(shortened.step_env))


def _without_info(step_env: Callable[..., Any]) -> Callable[..., Any]:
    """XLA does not prune the unused results of a loop over rows, and Foragax's are costly."""

    def step(*args: Any) -> tuple[Any, ...]:
        obs, state, reward, ended, _ = step_env(*args)
        return obs, state, reward, ended, {}

    return step
