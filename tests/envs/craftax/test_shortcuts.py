"""The faster steps of Craftax and Foragax are the packages' own, leaf for leaf."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from craftax.craftax_env import make_craftax_env_from_name

import ptq
from ptq._core.trees import strongly_typed
from ptq.envs.checked_source import source_digest
from ptq.envs.craftax import shortcuts as craftax_shortcuts
from ptq.envs.gymnax import foragax_shortcuts

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def differences(ours, theirs):
    """For each leaf, whether any value differs."""

    def differs(own, other):
        if jnp.issubdtype(own.dtype, jax.dtypes.prng_key):
            own = jax.random.key_data(own)
            other = jax.random.key_data(other)
        return (own != other).any()

    return jax.tree.map(differs, ours, theirs)


def leaves_that_differ(found):
    flat = jax.tree.leaves_with_path(found)
    return [jax.tree_util.keystr(path) for path, steps in flat if steps.any()]


def test_craftax_classic_steps_as_its_package_does_through_deaths_nights_and_mobs():
    env = ptq.envs.CraftaxClassic()
    game = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)

    def step(state, key):
        action_key, step_key = jax.random.split(key)
        action = jax.random.choice(action_key, jnp.array([*range(17), 1, 2, 3, 4, 5, 5, 5, 5]))
        after, outcome = env.step(state, action, step_key)
        obs, theirs, reward, done, _ = game.step_env(step_key, state, action, game.default_params)
        ours = after, outcome.obs, outcome.reward, outcome.terminated
        seen = {
            "death": done,
            "night": after.light_level < 0.1,
            "zombie spawned": after.zombies.mask.sum() > state.zombies.mask.sum(),
            "cow spawned": after.cows.mask.sum() > state.cows.mask.sum(),
            "skeleton spawned": after.skeletons.mask.sum() > state.skeletons.mask.sum(),
            "plant ripened": (after.growing_plants_age == 600).any(),
        } | outcome.info
        # The player is revived and supplied, so that one world shows every action succeed.
        supplies = jax.tree.map(lambda count: jnp.maximum(count, 2), after.inventory)
        after = after.replace(player_health=jnp.where(done, 9, after.player_health))
        after = after.replace(inventory=supplies, player_food=9, player_drink=9)
        return after, (differences(ours, (theirs, obs, reward, done)), seen)

    @jax.jit
    def play(state, key):
        return jax.lax.scan(step, state, jax.random.split(key, 1500))[1]

    met = set()
    for key in jax.random.split(KEY, 4):
        found, seen = play(env.reset(key)[0], key)
        assert leaves_that_differ(found) == []
        met |= {name for name, steps in seen.items() if steps.any()}
    assert met >= {"death", "night", "zombie spawned", "cow spawned", "skeleton spawned"}
    assert met >= {"plant ripened", "collect_stone", "wake_up"}
    assert met >= {name for name in env.achievements if name.startswith(("place", "make"))}


@pytest.mark.exhaustive
def test_full_craftax_steps_as_its_package_does_on_every_floor():
    env = ptq.envs.Craftax()
    game = make_craftax_env_from_name("Craftax-Symbolic-v1", auto_reset=False)
    blocks = importlib.import_module("craftax.craftax.constants").BlockType

    def supplied(state, key):
        """Alive, with all that any action needs, and moved to the next floor every 250 steps."""
        floor = state.timestep // 250 % 9
        arrives = floor != state.player_level
        position = jnp.where(arrives, state.up_ladders[floor], state.player_position)
        # Now and then a table stands to the player's left, for crafting or for enchanting.
        row, column = position
        tables = [blocks.CRAFTING_TABLE, blocks.ENCHANTMENT_TABLE_FIRE] + [blocks.GRASS] * 2
        table = jax.random.choice(key, jnp.array([block.value for block in tables]))
        return state.replace(
            player_level=floor,
            player_position=position,
            map=state.map.at[floor, row, column - 1].set(table),
            inventory=jax.tree.map(lambda count: jnp.full_like(count, 1), state.inventory).replace(
                wood=5, stone=5
            ),
            player_health=jnp.where(state.player_health <= 0, 9, state.player_health),
            player_mana=9,
            is_resting=False,
            is_sleeping=False,
            monsters_killed=jnp.full_like(state.monsters_killed, 10 * (state.timestep // 100 % 2)),
        )

    def step(state, key):
        action_key, step_key, table_key = jax.random.split(key, 3)
        state = strongly_typed(jax.tree.map(jnp.asarray, supplied(state, table_key)))
        action = jax.random.choice(action_key, jnp.array([*range(43), *[1, 2, 3, 4, 5] * 4]))
        after, outcome = env.step(state, action, step_key)
        obs, theirs, reward, _, _ = game.step_env(step_key, state, action, game.default_params)
        seen = {"death": outcome.terminated, "night": after.light_level < 0.1} | outcome.info
        for kind in ("passive_mobs", "melee_mobs", "ranged_mobs"):
            seen[kind] = getattr(after, kind).mask.sum() > getattr(state, kind).mask.sum()
        found = differences((after, outcome.obs, outcome.reward), (theirs, obs, reward))
        return after, (found, seen)

    _, (found, seen) = jax.lax.scan(step, env.reset(KEY)[0], jax.random.split(KEY, 4500))
    assert leaves_that_differ(found) == []
    met = {name for name, steps in seen.items() if steps.any()}
    assert met >= {"death", "night", "passive_mobs", "melee_mobs", "ranged_mobs"}
    assert met >= {"fire_bow", "cast_fireball", "learn_iceball", "enchant_sword", "place_torch"}
    assert met >= {"make_stone_sword", "place_plant", "collect_sapling", "enter_graveyard"}


def test_foragax_steps_as_its_package_does():
    pytest.importorskip("foragax")
    env = ptq.envs.make("ForagaxNeverEndingRelearning-v1", aperture_size=9)

    def step(state, key):
        action = env.random_action(key)
        after, outcome = env.step(state, action, key)
        obs, theirs, reward, _, _ = env.game.step_env(key, state, action, env.params)
        gone = (after.object_state.object_id == 0) & (state.object_state.object_id > 0)
        found = differences((after, outcome.obs, outcome.reward), (theirs, obs.ravel(), reward))
        return after, (found, gone.any() & (reward == 0), reward)

    _, (found, expired, rewards) = jax.lax.scan(
        step, env.reset(KEY)[0], jax.random.split(KEY, 1500)
    )
    assert leaves_that_differ(found) == []
    assert expired.sum() > 10
    assert np.count_nonzero(rewards) > 10


def test_a_source_that_was_not_checked_gets_the_packages_plain_step(monkeypatch):
    game = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    for shortcuts, package in ((craftax_shortcuts, "craftax"), (foragax_shortcuts, "foragax")):
        assert source_digest(package) in shortcuts.CHECKED_SOURCES
        monkeypatch.setattr(shortcuts, "CHECKED_SOURCES", ())
    assert craftax_shortcuts.step_with_shortcuts(game, "craftax_classic") == game.step_env
    assert foragax_shortcuts.step_with_shortcuts(game) == game.step_env


def test_an_edit_of_a_package_changes_its_digest(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    sources = {"plain": b"A = 1\n", "windows": b"A = 1\r\n", "edited": b"A = 2\n"}
    for name, source in sources.items():
        (tmp_path / f"rules_{name}/logic").mkdir(parents=True)
        (tmp_path / f"rules_{name}/__init__.py").touch()
        (tmp_path / f"rules_{name}/logic/step.py").write_bytes(source)
    plain, windows, edited = (source_digest(f"rules_{name}") for name in sources)
    assert plain == windows != edited
