"""Craftax's images, and their tokens."""

import importlib
from pathlib import Path

import craftax
import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.envs.craftax import pixels as craftax_pixels
from ptq.features.layout import image_layout
from ptq.recipes import craftax_online
from ptq.run import loop
from tests.toys import refusal

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def installed_files():
    root = Path(craftax.__file__).parent
    return {path for path in root.rglob("*") if "__pycache__" not in path.parts}


@pytest.mark.parametrize("package", ["craftax_classic", "craftax"])
def test_the_sizes_are_the_packages(package):
    constants = importlib.import_module(f"craftax.{package}.constants")
    sizes = (constants.BLOCK_PIXEL_SIZE_AGENT, constants.INVENTORY_OBS_HEIGHT)
    assert craftax_pixels._SIZES[package] == sizes


def test_the_image_shows_the_game_and_nothing_is_written_to_its_package():
    before = installed_files()
    env = ptq.envs.make("craftax-classic-pixels")
    state, obs = eqx.filter_jit(env.reset)(KEY)
    assert installed_files() == before
    assert obs.shape == (env.obs_size,) and env.layout.grid_shape == (63, 63, 3)
    np.testing.assert_allclose(255 * obs, np.round(255 * obs), atol=1e-3)

    # Cells have one pattern exactly if they hold one block. The player covers the middle one.
    _, symbols = ptq.envs.CraftaxClassic().reset(KEY)
    blocks = np.delete(np.reshape(symbols[: 63 * 21], (63, 21)).argmax(axis=1), 31)
    tokens, _ = ptq.PatchTokens(env.layout, env.tile, range(63))(obs)
    patterns = np.delete(np.asarray(tokens) % (2**31 // 63), 31)
    assert len(set(blocks)) > 1
    assert len(set(zip(blocks, patterns, strict=True))) == len(set(blocks)) == len(set(patterns))
    assert env.tiles_around_player(3) == [21, 22, 23, 30, 31, 32, 39, 40, 41, *range(63, 81)]
    assert state.timestep == 0


def test_a_patchs_token_follows_its_pattern_and_not_the_light():
    tokenizer = ptq.PatchTokens(image_layout(2, 4, 1), side=2)
    image = np.array([[0.8, 0.2, 0.8, 0.2], [0.2, 0.2, 0.2, 0.2]], np.float32)
    tokens, mask = tokenizer(image.ravel())
    assert mask.all() and tokens[0] != tokens[1]
    assert np.array_equal(tokenizer(0.5 * image.ravel())[0], tokens)
    image[1, 3] = 0.8
    assert (tokenizer(image.ravel())[0] == tokens).tolist() == [True, False]
    with pytest.raises(ptq.ConfigError, match="do not fill a 2x4 image"):
        ptq.PatchTokens(image_layout(2, 4, 1), side=3)


def test_the_recipe_reads_pixels_a_tile_at_a_time(capsys):
    flags = ["--preset", "small", "--env", "craftax-classic-pixels"]
    c = ptq.recipes.parse(craftax_online.Config, flags)
    agent, env = craftax_online.build(c, KEY)
    assert agent.permanent.windows == ((7, 7), (3, 1))
    assert isinstance(agent.transient.tokenizer, ptq.PatchTokens)
    eqx.filter_eval_shape(lambda: loop.rollout(loop.initial_state(agent, env, 2, KEY), env))
    line = "--preset best --env craftax-pixels"
    assert "no hand-made features" in refusal(craftax_online.main, line, capsys)


def test_a_craftax_without_the_known_renderer_is_refused(monkeypatch):
    renderer = importlib.import_module("craftax.craftax_classic.renderer")
    monkeypatch.delattr(renderer, "make_craftax_pixel_renderer")
    with pytest.raises(ptq.ConfigError, match="lacks the renderer"):
        craftax_pixels._renderer.__wrapped__("craftax_classic", 7)
