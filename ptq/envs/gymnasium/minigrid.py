"""MiniGrid and BabyAI, with their grids and missions as one-hot fields."""

import dataclasses
import functools
import itertools
from typing import Any

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq._core.trees import replace
from ptq.envs.gymnasium.adapter import Gymnasium, make_registered
from ptq.envs.identity import settings_text
from ptq.features.layout import OneHot

PREFIXES = ("MiniGrid-", "BabyAI-")


def minigrid(
    name: str,
    *,
    mission: bool = True,
    time_limit: Size | None = None,
    action_mask: bool | str | None = None,
    **options: Any,
) -> Gymnasium:
    """A task of the `minigrid` package, in the agent's own partial view.

    Each cell has the one-hot fields `object`, `colour` and `state`, and `direction` follows the
    grid. A mission such as "get a red key" becomes a one-hot field for each word that varies. A
    mission that never varies is left out.

    Args:
        name: Such as `MiniGrid-DoorKey-5x5-v0`.
        mission: If false, the agent sees no mission. BabyAI's are free text, and need this.
        time_limit: Replaces the task's `max_steps`, on which its rewards depend too.
        action_mask: As in `Gymnasium`.
        options: For `gymnasium.make`, such as `agent_view_size=5`.
    """
    require_extra(name, "minigrid")
    from minigrid.core import constants  # The import also registers the names.

    if time_limit is not None:
        options["max_steps"] = as_size("time_limit", time_limit)
    if mission and name.startswith("BabyAI-"):
        raise ConfigError(
            f"the missions of {name} are free text, which ptq cannot encode: give the option "
            "mission=False to train without them, or encode them in a Gymnasium wrapper"
        )
    make = functools.partial(_make, name, mission, options)
    cell = (
        OneHot("object", len(constants.OBJECT_TO_IDX)),
        OneHot("colour", len(constants.COLOR_TO_IDX)),
        OneHot("state", len(constants.STATE_TO_IDX)),
    )
    env = Gymnasium(
        make,
        time_limit=make().unwrapped.max_steps or None,  # BabyAI sets it anew for each episode.
        action_mask=action_mask,
        grid_axes="WHC",
        grid_values=[field.levels for field in cell],
    )
    direction, *words = env.observations.layout.extras
    extras = [OneHot(f"mission {index}", word.levels) for index, word in enumerate(words)]
    extras = (OneHot("direction", direction.levels), *extras)
    layout = dataclasses.replace(env.observations.layout, cell=cell, extras=extras)
    settings = options if mission else options | {"mission": False}
    observations = replace(env.observations, layout=layout)
    return replace(env, name=name, observations=observations, options=settings_text(settings))


def _make(name: str, shows_mission: bool, options: dict[str, Any]) -> Any:
    from gymnasium import spaces, wrappers

    env = make_registered(name, **options)
    given = env.observation_space
    choices = (given["mission"].ordered_placeholders or []) if shows_mission else []
    # The numbers of the words that fill each mission's blanks.
    missions = {}
    for filling in itertools.product(*map(enumerate, choices)) if choices else ():
        numbers, words = zip(*filling, strict=True)
        missions[given["mission"].mission_func(*words)] = numbers

    def encoded(obs: dict[str, Any]) -> tuple[Any, ...]:
        if choices and obs["mission"] not in missions:
            raise ConfigError(
                f"mission {obs['mission']!r} is not in its mission space: give the option "
                "mission=False"
            )
        return obs["image"], obs["direction"], *missions.get(obs["mission"], ())

    parts = [given["image"], given["direction"], *(spaces.Discrete(len(own)) for own in choices)]
    return wrappers.TransformObservation(env, encoded, spaces.Tuple(parts))
