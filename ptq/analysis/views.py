"""Pictures of observations: what the agent sees, and nothing that it does not."""

import functools
import importlib.resources
from typing import Any

import numpy as np

from ptq.envs import AbstractEnvironment, Craftax, CraftaxClassic, Scalar
from ptq.features.tokens import GridTokens

_TILE = 16

# The file in Craftax's assets for each level of a cell's fields, in drawing order. "-" is none.
# Craftax's own renderer is not used: it first writes a cache into its installation.
_SPRITES = {
    "block": "- - grass water stone tree wood path coal iron diamond table furnace sand lava "
    "plant_on_grass ripe_plant_on_grass wall2 - wall_moss stalagmite sapphire ruby chest fountain "
    "fire_grass ice_grass gravel fire_tree ice_shrub enchantment_table_fire enchantment_table_ice "
    "necromancer grave grave2 grave3 necromancer_vulnerable",
    "item": "- torch_in_inventory ladder_down ladder_up ladder_down_blocked",
    "melee_mob": "zombie gnome_warrior orc_soldier lizard knight troll pigman frost_troll",
    "passive_mob": "cow bat snail - - - - -",
    "ranged_mob": "skeleton gnome_archer orc_mage kobold knight_archer deep_thing fire_elemental "
    "ice_elemental",
    **dict.fromkeys(
        ("mob_projectile", "player_projectile"),
        "arrow-up dagger fireball iceball arrow-up slimeball fireball iceball",
    ),
    **{"zombie": "zombie", "cow": "cow", "skeleton": "skeleton", "arrow": "arrow-up", "lit": "-"},
}
_VITALS = ("health", "food", "drink", "energy", "mana")
_UNSAID = ("direction", "light", "sleeping", "dexterity", "strength", "intelligence", *_VITALS)


def view(env: AbstractEnvironment, obs: np.ndarray) -> tuple[np.ndarray, str]:
    """An RGB picture of an observation, and a caption of what the picture leaves out."""
    if isinstance(env, Craftax | CraftaxClassic):
        return _craftax(env, obs)
    from matplotlib import colormaps  # Slow to import.

    rows, columns, channels = shape = env.layout.grid_shape
    if not rows * columns * channels:
        return colormaps["viridis"](np.clip(np.ravel(obs), 0, 1)[None].astype(float))[..., :3], ""
    grid = np.ravel(obs)[: rows * columns * channels].reshape(shape)
    if channels in (1, 3) and isinstance(env.layout.cell[0], Scalar):
        return np.broadcast_to(np.clip(grid, 0, 1), (rows, columns, 3)), ""
    grid = grid > 0.5
    last = channels - 1 - grid[..., ::-1].argmax(axis=-1)
    return colormaps["tab20"](last % 20)[..., :3] * grid.any(axis=-1, keepdims=True), ""


def _craftax(env: AbstractEnvironment, obs: np.ndarray) -> tuple[np.ndarray, str]:
    from PIL import Image

    tokenizer, layout = GridTokens(env.layout), env.layout
    facts: dict[Any, int] = tokenizer.decode(*tokenizer(obs))
    picture = Image.new("RGBA", (layout.columns * _TILE, layout.rows * _TILE), "black")
    tiles = [
        (_SPRITES[fact[0]].split()[level], *fact[1:])
        for fact, level in facts.items()
        if isinstance(fact, tuple)
    ]
    pose = "sleep" if facts["sleeping"] else ("left", "right", "up", "down")[facts["direction"]]
    for name, row, column in [*tiles, (f"player-{pose}", layout.rows // 2, layout.columns // 2)]:
        if name != "-":
            picture.alpha_composite(_sprite(name), (column * _TILE, row * _TILE))
    held = [(n, level) for n, level in facts.items() if isinstance(n, str) and n not in _UNSAID]
    lines = [(n, facts[n]) for n in _VITALS if n in facts], [pair for pair in held if pair[1]]
    caption = "\n".join(", ".join(f"{n} {level}" for n, level in line) for line in lines)
    brightness = 0.55 + 0.045 * facts["light"]
    return np.asarray(picture)[..., :3] / 255 * min(brightness, 1), caption.replace("_", " ")


@functools.cache
def _sprite(name: str) -> Any:
    from PIL import Image

    path = importlib.resources.files("craftax") / "craftax" / "assets" / f"{name}.png"
    with path.open("rb") as file:
        return Image.open(file).convert("RGBA").resize((_TILE, _TILE), Image.Resampling.NEAREST)
