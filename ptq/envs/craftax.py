"""Craftax-Classic, from the `craftax` package, with its symbolic observation."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ptq._checks import Size, as_size
from ptq._kernel import one_kernel
from ptq._trees import strongly_typed
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.features.layout import Layout, OneHot, Scalar

_TOOLS = [f"{kind}_{tool}" for tool in ("pickaxe", "sword") for kind in ("wood", "stone", "iron")]
_COUNTS = ["wood", "stone", "coal", "iron", "diamond", "sapling", *_TOOLS]
_VITALS = ["health", "food", "drink", "energy"]
_LAYOUT = Layout(
    rows=7,
    columns=9,
    cell=(OneHot("block", 17), *(OneHot(m, 1) for m in ("zombie", "cow", "skeleton", "arrow"))),
    extras=(
        *(Scalar(name, levels=10, step=0.1) for name in _COUNTS + _VITALS),
        OneHot("direction", 4),
        Scalar("light", levels=11, step=0.1),
        Scalar("sleeping", levels=2),
    ),
)


class CraftaxClassic(AbstractEnvironment):
    """Craftax-Classic (Matthews et al., 2024), with its rules and rewards unchanged.

    Death terminates an episode and the time limit truncates it; death wins a tie. The outcome's
    `info` says which of the 22 achievements the episode has unlocked.

    Args:
        time_limit: Steps after which an episode is truncated.
    """

    time_limit: int = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, time_limit: Size = 10_000) -> None:
        self.time_limit = as_size("time_limit", time_limit)
        self.layout = _LAYOUT
        self.num_actions = 17

    @property
    def achievements(self) -> tuple[str, ...]:
        return _load()[1]

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        return _reset(key)

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
        obs, state, reward = one_kernel(_step)(state, jnp.asarray(action, jnp.int32), key)
        return state, Outcome(
            obs,
            reward,
            terminated=state.player_health <= 0,  # Lava takes all health too.
            truncated=state.timestep >= self.time_limit,
            info=dict(zip(self.achievements, state.achievements, strict=True)),
        )

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        """Return as a percentage of 22, success percentages s, and exp(mean ln(1 + s)) − 1."""
        rates = {name: 100 * means[name] for name in self.achievements}
        return {
            "percent_of_maximum": 100 * means["return"] / len(rates),
            "crafter_score": math.expm1(sum(map(math.log1p, rates.values())) / len(rates)),
            "achievement_rates": rates,
        }


@functools.cache
def _load() -> tuple[Any, tuple[str, ...]]:
    # Importing Craftax is slow and builds arrays, which must not become tracers of a caller's jit.
    with jax.ensure_compile_time_eval():
        from craftax.craftax_classic.constants import Achievement
        from craftax.craftax_env import make_craftax_env_from_name

        game = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    return game, tuple(achievement.name.lower() for achievement in Achievement)


@jax.jit
def _reset(key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
    game = _load()[0]
    obs, state = game.reset_env(key, game.default_params)
    return strongly_typed((jax.tree.map(jnp.asarray, state), obs))


def _step(state: Any, action: Int[Array, ""], key: PRNGKeyArray) -> tuple[Array, Any, Array]:
    game = _load()[0]
    obs, state, reward, _, _ = game.step_env(key, state, action, game.default_params)
    return strongly_typed((obs, state, reward))
