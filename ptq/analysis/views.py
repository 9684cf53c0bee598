"""Pictures of observations: what the agent sees, and nothing that it does not."""

import functools
import importlib.resources
from typing import Any

import numpy as np

from ptq.envs import AbstractEnvironment, Craftax, CraftaxClassic, Layout, Scalar
from ptq.features.tokens import GridTokens

_TILE = 16
_PROJECTILES = "arrow-up dagger fireball iceball arrow-up slimeball fireball iceball"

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
    "mob_projectile": _PROJECTILES,
    "player_projectile": _PROJECTILES,
    "lit": "-",
    "zombie": "zombie",
    "cow": "cow",
    "skeleton": "skeleton",
    "arrow": "arrow-up",
}
_DIRECTIONS = ("left", "right", "up", "down")
_VITALS = ("health", "food", "drink", "energy", "mana")
_NOT_INVENTORY = ("direction", "light", "sleeping", "dexterity", "strength", "intelligence")


def view(env: AbstractEnvironment, obs: np.ndarray) -> tuple[np.ndarray, str]:
    """An RGB picture of an observation, and a caption of what the picture leaves out."""
    if isinstance(env, Craftax | CraftaxClassic):
        return _craftax(env, obs)
    return _picture(env.layout, np.ravel(obs)), ""


def _picture(layout: Layout, obs: np.ndarray) -> np.ndarray:
    """An image as it is, another grid with a colour for each channel, or else a strip of values."""
    from matplotlib import colormaps  # Slow to import.

    rows, columns, channels = layout.grid_shape
    grid_size = rows * columns * channels
    if grid_size == 0:
        strip = np.clip(obs, 0, 1)[None].astype(float)
        return colormaps["viridis"](strip)[..., :3]
    grid = obs[:grid_size].reshape(rows, columns, channels)
    if channels in (1, 3) and isinstance(layout.cell[0], Scalar):
        return np.broadcast_to(np.clip(grid, 0, 1), (rows, columns, 3))
    # A cell takes the colour of the last channel that is set in it, and is black if none is.
    is_set = grid > 0.5
    last_set = channels - 1 - is_set[..., ::-1].argmax(axis=-1)
    colours = colormaps["tab20"](last_set % 20)[..., :3]
    return np.where(is_set.any(axis=-1, keepdims=True), colours, 0.0)


def _craftax(env: AbstractEnvironment, obs: np.ndarray) -> tuple[np.ndarray, str]:
    tokenizer = GridTokens(env.layout)
    tokens, mask = tokenizer(obs)
    facts = tokenizer.decode(tokens, mask)
    return _craftax_picture(env.layout, facts), _craftax_caption(facts)


def _craftax_picture(layout: Layout, facts: dict[Any, int]) -> np.ndarray:
    from PIL import Image

    picture = Image.new("RGBA", (layout.columns * _TILE, layout.rows * _TILE), "black")

    def draw(sprite: str, row: int, column: int) -> None:
        if sprite != "-":
            picture.alpha_composite(_sprite(sprite), (column * _TILE, row * _TILE))

    for fact, level in facts.items():
        if isinstance(fact, tuple):  # A fact about a cell.
            field, row, column = fact
            draw(_SPRITES[field].split()[level], row=row, column=column)
    pose = "sleep" if facts["sleeping"] else _DIRECTIONS[facts["direction"]]
    draw(f"player-{pose}", row=layout.rows // 2, column=layout.columns // 2)
    brightness = min(0.55 + 0.045 * facts["light"], 1)
    return np.asarray(picture)[..., :3] / 255 * brightness


def _craftax_caption(facts: dict[Any, int]) -> str:
    """A line of the player's vitals, and a line of what it holds."""
    vitals = [f"{name} {facts[name]}" for name in _VITALS if name in facts]
    inventory = [
        f"{name} {level}"
        for name, level in facts.items()
        if isinstance(name, str) and level > 0 and name not in _VITALS + _NOT_INVENTORY
    ]
    caption = ", ".join(vitals) + "\n" + ", ".join(inventory)
    return caption.replace("_", " ")


@functools.cache
def _sprite(name: str) -> Any:
    from PIL import Image

    path = importlib.resources.files("craftax") / "craftax" / "assets" / f"{name}.png"
    with path.open("rb") as file:
        return Image.open(file).convert("RGBA").resize((_TILE, _TILE), Image.Resampling.NEAREST)
