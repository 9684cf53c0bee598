"""Craftax and Craftax-Classic, from the `craftax` package, with their symbolic observations."""

import functools
import importlib
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.kernel import one_kernel
from ptq._core.trees import strongly_typed
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.features.layout import Layout, OneHot, Scalar


def _scalars(names: str, levels: int, step: float = 1.0, power: int = 1) -> tuple[Scalar, ...]:
    return tuple(Scalar(name, levels, step, power) for name in names.split())


_CLASSIC = Layout(
    rows=7,
    columns=9,
    cell=(OneHot("block", 17), *(OneHot(m, 1) for m in ("zombie", "cow", "skeleton", "arrow"))),
    extras=(
        *_scalars("wood stone coal iron diamond sapling", 10, 0.1),
        *_scalars("wood_pickaxe stone_pickaxe iron_pickaxe", 10, 0.1),
        *_scalars("wood_sword stone_sword iron_sword", 10, 0.1),
        *_scalars("health food drink energy", 10, 0.1),
        OneHot("direction", 4),
        *_scalars("light", 11, 0.1),
        *_scalars("sleeping", 2),
    ),
)
_MOBS = "melee_mob", "passive_mob", "ranged_mob", "mob_projectile", "player_projectile"
_FULL = Layout(
    rows=9,
    columns=11,
    cell=(OneHot("block", 37), OneHot("item", 5), *(OneHot(m, 8) for m in _MOBS), OneHot("lit", 1)),
    extras=(
        *_scalars("wood stone coal iron diamond sapphire ruby sapling torches arrows", 100, 0.1, 2),
        *_scalars("books", 100, 0.5),
        *_scalars("pickaxe sword", 5, 0.25),
        *_scalars("sword_enchantment bow_enchantment bow", 3),
        *_scalars(" ".join(f"potion_{n}" for n in range(6)), 100, 0.1, 2),
        *_scalars("health food drink energy mana xp dexterity strength intelligence", 32, 0.1),
        OneHot("direction", 4),
        *_scalars(" ".join(f"armour_{n}" for n in range(4)), 3, 0.5),
        *_scalars(" ".join(f"armour_enchantment_{n}" for n in range(4)), 3),
        *_scalars("light", 11, 0.1),
        *_scalars("sleeping resting fireball iceball", 2),
        *_scalars("floor", 9, 0.1),
        *_scalars("floor_cleared boss_vulnerable", 2),
    ),
)


class _AbstractCraftax(AbstractEnvironment):
    package: ClassVar[str]
    time_limit: eqx.AbstractVar[int]
    reset_pool: eqx.AbstractVar[int | None]

    @property
    def achievements(self) -> tuple[str, ...]:
        return _names(self.package, "Achievement")

    @property
    def action_names(self) -> tuple[str, ...]:
        return _names(self.package, "Action")

    def pool_size(self, num_envs: int) -> int:
        # A CPU gains nothing from batching worlds, and would pay for those that go unused.
        return self.reset_pool or (1 if jax.default_backend() == "cpu" else -(-num_envs // 16))

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        return _reset(self.package, key)

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
        step = one_kernel(functools.partial(_step, self.package))
        obs, state, reward, over = step(state, jnp.asarray(action, jnp.int32), key)
        info = dict(zip(self.achievements, state.achievements, strict=True))
        return state, Outcome(obs, reward, over, state.timestep >= self.time_limit, info)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        """Return over the maximum, success percentages s, and exp(mean ln(1 + s)) − 1."""
        rates = {name: 100 * means[name] for name in self.achievements}
        return {
            "percent_of_maximum": 100 * means["return"] / (self.max_return or math.nan),
            "crafter_score": math.expm1(sum(map(math.log1p, rates.values())) / len(rates)),
            "achievement_rates": rates,
        }


class CraftaxClassic(_AbstractCraftax):
    """Craftax-Classic (Matthews et al., 2024), with its rules and rewards unchanged.

    Death terminates an episode and the time limit truncates it; death wins a tie. The outcome's
    `info` says which of the 22 achievements the episode has unlocked.

    Args:
        time_limit: Steps after which an episode is truncated.
        reset_pool: How many worlds a batch builds at a time, when episodes have ended. By default
            one for every 16 environments, or one on a CPU.
    """

    package: ClassVar[str] = "craftax_classic"
    time_limit: int = eqx.field(static=True)
    reset_pool: int | None = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, time_limit: Size = 10_000, reset_pool: Size | None = None) -> None:
        self.time_limit = as_size("time_limit", time_limit)
        self.reset_pool = None if reset_pool is None else as_size("reset_pool", reset_pool)
        self.layout, self.num_actions = _CLASSIC, 17

    @property
    def max_return(self) -> float:
        return 22.0


class Craftax(_AbstractCraftax):
    """The full game, with nine floors and 67 achievements. Beating the boss terminates too.

    The arguments are those of `CraftaxClassic`.
    """

    package: ClassVar[str] = "craftax"
    time_limit: int = eqx.field(static=True)
    reset_pool: int | None = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, time_limit: Size = 100_000, reset_pool: Size | None = None) -> None:
        self.time_limit = as_size("time_limit", time_limit)
        self.reset_pool = None if reset_pool is None else as_size("reset_pool", reset_pool)
        self.layout, self.num_actions = _FULL, 43

    @property
    def max_return(self) -> float:
        return 226.0


@functools.cache
def _load(package: str) -> Any:
    name = "Craftax-Symbolic-v1" if package == "craftax" else "Craftax-Classic-Symbolic-v1"
    # Importing Craftax is slow and builds arrays, which must not become tracers of a caller's jit.
    with jax.ensure_compile_time_eval():
        from craftax.craftax_env import make_craftax_env_from_name

        return make_craftax_env_from_name(name, auto_reset=False)


@functools.cache
def _names(package: str, enum: str) -> tuple[str, ...]:
    """An enumeration's names in order of value, which is not always the order of its source."""
    _load(package)
    members = getattr(importlib.import_module(f"craftax.{package}.constants"), enum)
    return tuple(member.name.lower() for member in sorted(members, key=lambda m: m.value))


@functools.partial(jax.jit, static_argnums=0)
def _reset(package: str, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
    game = _load(package)
    obs, state = game.reset_env(key, game.default_params)
    return strongly_typed((jax.tree.map(jnp.asarray, state), obs))


def _step(
    package: str, state: Any, action: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Array, Any, Array, Bool[Array, ""]]:
    game = _load(package)
    obs, state, reward, _, _ = game.step_env(key, state, action, game.default_params)
    # The game's own `done` merges its ending with its time limit, so ask with the clock at 0.
    over = game.is_terminal(state.replace(timestep=0), game.default_params)
    return strongly_typed((obs, state, reward, over))
