"""Craftax's own step, less the parts of it that cannot change the state.

The game is written for a batch on a GPU, so every step works out every action and every spawn, and
then selects. For one environment on a CPU it is faster to branch. Here the package's functions are
run as they are, with some of those that they call put behind a condition. The package itself is
left untouched.
"""

import functools
import importlib
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from ptq._core.trees import strongly_typed
from ptq.envs.checked_source import source_digest

# The conditions below were read from this source, and are tested against it.
CHECKED_SOURCES = ("1b09346fe71359bb",)  # Version 1.6.1.

_Condition = Callable[..., Bool[Array, ""]]


def step_with_shortcuts(game: Any, package: str) -> Callable[..., Any]:
    """What `game.step_env` computes. With any other source of Craftax it is that method."""
    if source_digest("craftax") not in CHECKED_SOURCES:
        return game.step_env
    logic = importlib.import_module(f"craftax.{package}.game_logic")
    own_parts = _full_parts if package == "craftax" else _classic_parts
    craftax_step = calling(logic.craftax_step, _shared_parts(logic) | own_parts(logic))
    step_env = calling(type(game).step_env, {"craftax_step": craftax_step})
    return functools.partial(step_env, game)


def _shared_parts(logic: Any) -> dict[str, Callable[..., Any]]:
    def has_plants(state: Any, sizes: Any) -> Array:
        return state.growing_plants_mask.any()

    return {
        "do_crafting": _for_actions(logic, "MAKE_", logic.do_crafting),
        "do_action": _for_actions(logic, "DO$", logic.do_action, state_at=1),
        "place_block": _for_actions(logic, "PLACE_", logic.place_block),
        "update_plants": _only_if(has_plants, logic.update_plants),
    }


def _classic_parts(logic: Any) -> dict[str, Callable[..., Any]]:
    return {"spawn_mobs": _only_if(_may_spawn_in_classic, logic.spawn_mobs)}


def _full_parts(logic: Any) -> dict[str, Callable[..., Any]]:
    return {
        "shoot_projectile": _for_actions(logic, "SHOOT_", logic.shoot_projectile),
        "cast_spell": _for_actions(logic, "CAST_", logic.cast_spell),
        "read_book": _for_actions(logic, "READ_", logic.read_book, state_at=1),
        "enchant": _for_actions(logic, "ENCHANT_", logic.enchant, state_at=1),
        "spawn_mobs": _only_if(functools.partial(_may_spawn_in_full, logic), logic.spawn_mobs),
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
    return _any_may_spawn(kinds, state.mob_map, key)


def _may_spawn_in_full(
    logic: Any, state: Any, key: PRNGKeyArray, params: Any, sizes: Any
) -> Bool[Array, ""]:
    """The same, with the chances and the types of the player's floor."""
    floor = state.player_level
    passive, melee, ranged = jax.tree.map(
        lambda by_floor: by_floor[floor], (state.passive_mobs, state.melee_mobs, state.ranged_mobs)
    )
    passive_chance, melee_chance, ranged_chance, night_chance = logic.FLOOR_MOB_SPAWN_CHANCE[floor]
    darkness = jnp.square(1 - state.light_level)
    is_cleared = state.monsters_killed[floor] >= logic.MONSTERS_KILLED_TO_CLEAR_LEVEL
    danger = jnp.where(is_cleared, 1, 3)
    kinds = (
        (passive, passive_chance),
        (melee, danger * (melee_chance + night_chance * darkness)),
        (ranged, danger * ranged_chance),
    )
    possible = _any_may_spawn(kinds, state.mob_map[floor], key)
    # Whether or not a mob spawns, the game gives the slot that it would take the floor's type.
    for (mobs, _), floor_type in zip(kinds, logic.FLOOR_MOB_MAPPING[floor], strict=True):
        possible |= mobs.type_id[jnp.argmin(mobs.mask)] != floor_type
    return possible | logic.is_fighting_boss(state, sizes)  # That floor has rules of its own.


def _any_may_spawn(
    kinds: Sequence[tuple[Any, Any]], mob_map: Bool[Array, "rows columns"], key: PRNGKeyArray
) -> Bool[Array, ""]:
    """Repeat the game's roll for each kind of mob, given with its chance in the game's order."""
    possible = jnp.bool(False)
    for mobs, chance in kinds:
        key, roll_key = jax.random.split(key)
        key, _ = jax.random.split(key)  # The game draws a place with this one.
        # The margin allows for the two chances being rounded differently.
        passes = jax.random.uniform(roll_key) < chance + 1e-6
        # With no slot free, the game still marks the first mob's cell, which another may have left.
        row, column = mobs.position[0]
        possible |= jnp.where(mobs.mask.all(), ~mob_map[row, column], passes)
    return possible


def _for_actions(
    logic: Any, pattern: str, function: Callable[..., Any], state_at: int = 0
) -> Callable[..., Any]:
    """`function` only for actions whose names start so. It takes the action after the state."""
    numbers = [action.value for action in logic.Action if re.match(pattern, action.name)]

    def is_taken(*args: Any) -> Bool[Array, ""]:
        action = args[state_at + 1]
        return functools.reduce(jnp.logical_or, [action == number for number in numbers])

    return _only_if(is_taken, function, state_at)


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


def calling(function: Any, replacements: dict[str, Any]) -> Callable[..., Any]:
    """A function with the same code, which finds these in place of its module's own names."""
    names = function.__globals__ | replacements
    return types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
