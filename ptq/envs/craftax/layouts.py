"""The symbolic observations of Craftax and Craftax-Classic, field by field."""

from ptq.features.layout import Layout, OneHot, Scalar


def _scalars(names: str, levels: int, step: float = 1.0, power: int = 1) -> list[Scalar]:
    """A field for each of the names, which are parted by spaces."""
    return [Scalar(name, levels=levels, step=step, power=power) for name in names.split()]


def _classic_layout() -> Layout:
    cell = (
        OneHot("block", 17),
        OneHot("zombie", 1),
        OneHot("cow", 1),
        OneHot("skeleton", 1),
        OneHot("arrow", 1),
    )
    # The game shows a count n as n / 10.
    extras: list[Scalar | OneHot] = []
    extras += _scalars("wood stone coal iron diamond sapling", levels=10, step=0.1)
    extras += _scalars("wood_pickaxe stone_pickaxe iron_pickaxe", levels=10, step=0.1)
    extras += _scalars("wood_sword stone_sword iron_sword", levels=10, step=0.1)
    extras += _scalars("health food drink energy", levels=10, step=0.1)
    extras += [OneHot("direction", 4)]
    extras += _scalars("light", levels=11, step=0.1)
    extras += _scalars("sleeping", levels=2)
    return Layout(rows=7, columns=9, cell=cell, extras=tuple(extras))


def _full_layout() -> Layout:
    cell = (
        OneHot("block", 37),
        OneHot("item", 5),
        OneHot("melee_mob", 8),
        OneHot("passive_mob", 8),
        OneHot("ranged_mob", 8),
        OneHot("mob_projectile", 8),
        OneHot("player_projectile", 8),
        OneHot("lit", 1),
    )
    supplies = "wood stone coal iron diamond sapphire ruby sapling torches arrows"
    potions = " ".join(f"potion_{index}" for index in range(6))
    attributes = "health food drink energy mana xp dexterity strength intelligence"
    armour = " ".join(f"armour_{index}" for index in range(4))
    enchantments = " ".join(f"armour_enchantment_{index}" for index in range(4))
    # The game shows a count n of supplies or potions as √n / 10, which a power of 2 undoes.
    extras: list[Scalar | OneHot] = []
    extras += _scalars(supplies, levels=100, step=0.1, power=2)
    extras += _scalars("books", levels=100, step=0.5)
    extras += _scalars("pickaxe sword", levels=5, step=0.25)
    extras += _scalars("sword_enchantment bow_enchantment bow", levels=3)
    extras += _scalars(potions, levels=100, step=0.1, power=2)
    extras += _scalars(attributes, levels=32, step=0.1)
    extras += [OneHot("direction", 4)]
    extras += _scalars(armour, levels=3, step=0.5)
    extras += _scalars(enchantments, levels=3)
    extras += _scalars("light", levels=11, step=0.1)
    extras += _scalars("sleeping resting fireball iceball", levels=2)
    extras += _scalars("floor", levels=9, step=0.1)
    extras += _scalars("floor_cleared boss_vulnerable", levels=2)
    return Layout(rows=9, columns=11, cell=cell, extras=tuple(extras))


CLASSIC_LAYOUT = _classic_layout()
FULL_LAYOUT = _full_layout()
