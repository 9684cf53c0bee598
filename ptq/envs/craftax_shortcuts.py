"""Craftax's own step, less the parts of it that cannot change the state.

The game is written for a batch on a GPU, so every step works out every action and every spawn, and
then selects. For one environment on a CPU it is faster to branch. Here the package's functions are
run as they are, with some of those that they call put behind a condition. The package itself is
left untouched.
"""

import functools
import importlib
import importlib.metadata
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from ptq._core.trees import strongly_typed

# The conditions below were read from the source of these versions, and are tested against it.
KNOWN_VERSIONS = ("1.6.1",)

_Condition = Callable[..., Bool[Array, ""]]


def step_with_shortcuts(game: Any, package: str) -> Callable[..., Any]:
    """What `game.step_env` computes. With an unknown version of Craftax it is that method."""
    if package != "craftax_classic" or importlib.metadata.version("craftax") not in KNOWN_VERSIONS:
        return game.step_env
    logic = importlib.import_module(f"craftax.{package}.game_logic")
    parts = _classic_parts(logic)
    craftax_step = _calling(logic.craftax_step, parts)
    step_env = _calling(type(game).step_env, {"craftax_step": craftax_step})
    return functools.partial(step_env, game)


def _classic_parts(logic: Any) -> dict[str, Callable[..., Any]]:
    def crafts(state: Any, action: Array) -> Array:
        return _is_named(action, logic.Action, "MAKE_")

    def interacts(key: Array, state: Any, action: Array, sizes: Any) -> Array:
        return action == logic.Action.DO.value

    def places(state: Any, action: Array, sizes: Any) -> Array:
        return _is_named(action, logic.Action, "PLACE_")

    def has_plants(state: Any, sizes: Any) -> Array:
        return state.growing_plants_mask.any()

    return {
        "do_crafting": _only_if(crafts, logic.do_crafting),
        "do_action": _only_if(interacts, logic.do_action, state_at=1),
        "place_block": _only_if(places, logic.place_block),
        "update_plants": _only_if(has_plants, logic.update_plants),
        "spawn_mobs": _only_if(_may_spawn_in_classic, logic.spawn_mobs),
    }


def _may_spawn_in_classic(
    state: Any, key: PRNGKeyArray, params: Any, sizes: Any
) -> Bool[Array, ""]:
    """`spawn_mobs` may change the state, as when a kind with a free slot passes its roll."""
    darkness = jnp.square(1 - state.light_level)
    zombie_chance = params.spawn_zombie_base_chance + params.spawn_zombie_night_chance * darkness
    kinds = (
        (state.cows, params.spawn_cow_chance),
        (state.zombies, zombie_chance),
        (state.skeletons, params.spawn_skeleton_chance),
    )
    possible = jnp.bool(False)
    for mobs, chance in kinds:
        key, roll_key = jax.random.split(key)
        key, _ = jax.random.split(key)  # The game draws a place with this one.
        # The margin allows for the two chances being rounded differently.
        passes = jax.random.uniform(roll_key) < chance + 1e-6
        # With no slot free, the game still marks the first mob's cell, which another may have left.
        row, column = mobs.position[0]
        possible |= jnp.where(mobs.mask.all(), ~state.mob_map[row, column], passes)
    return possible


def _is_named(action: Int[Array, ""], actions: Any, prefix: str) -> Bool[Array, ""]:
    numbers = [member.value for member in actions if member.name.startswith(prefix)]
    return functools.reduce(jnp.logical_or, [action == number for number in numbers])


def _only_if(
    condition: _Condition, function: Callable[..., Any], state_at: int = 0
) -> Callable[..., Any]:
    """`function` where `condition` holds of its arguments, and elsewhere the state among them."""

    def guarded(*args: Any) -> Any:
        def run() -> Any:
            return strongly_typed(function(*args))

        def skip() -> Any:
            return strongly_typed(args[state_at])

        return jax.lax.cond(condition(*args), run, skip)

    return guarded


def _calling(function: Any, replacements: dict[str, Any]) -> Callable[..., Any]:
    """A function with the same code, which finds these in place of its module's own names."""
    return types.FunctionType(function.__code__, function.__globals__ | replacements)
