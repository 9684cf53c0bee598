"""Craftax and Craftax-Classic, from the `craftax` package, with their symbolic observations."""

import functools
import importlib
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ptq._core.branches import on_cpu
from ptq._core.checks import Size, as_size
from ptq._core.kernel import one_kernel
from ptq._core.trees import strongly_typed
from ptq._core.unroll import unrolled
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.envs.craftax.importing import drawing_postponed
from ptq.envs.craftax.layouts import CLASSIC_LAYOUT, FULL_LAYOUT
from ptq.envs.craftax.shortcuts import step_with_shortcuts
from ptq.features.layout import Layout

_ENVS_PER_WORLD = 16  # On an accelerator, a batch builds one world at a time for so many.


class _GameStep(NamedTuple):
    obs: Array
    state: Any
    reward: Array
    terminated: Array


class _AbstractCraftax(AbstractEnvironment):
    """What the two games share. `package` is the game's subpackage in `craftax`."""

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
        if self.reset_pool is not None:
            return self.reset_pool
        # A CPU gains nothing from batching worlds, and would pay for those that go unused.
        if on_cpu():
            return 1
        return math.ceil(num_envs / _ENVS_PER_WORLD)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        return _reset(self.package, key)

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
        plain = functools.partial(_step, self.package, shortcuts=False)
        branching = functools.partial(_step, self.package, shortcuts=True)
        step_game = one_kernel(plain, branching) if on_cpu() else unrolled(plain)
        step = step_game(state, jnp.asarray(action, jnp.int32), key)
        unlocked = dict(zip(self.achievements, step.state.achievements, strict=True))
        outcome = Outcome(
            obs=step.obs,
            reward=step.reward,
            terminated=step.terminated,
            truncated=step.state.timestep >= self.time_limit,
            info=unlocked,
        )
        return step.state, outcome

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        """Return over the maximum, success percentages s, and exp(mean ln(1 + s)) − 1."""
        rates = {name: 100 * means[name] for name in self.achievements}
        mean_log_rate = sum(math.log1p(rate) for rate in rates.values()) / len(rates)
        return {
            "percent_of_maximum": 100 * means["return"] / (self.max_return or math.nan),
            "crafter_score": math.expm1(mean_log_rate),
            "achievement_rates": rates,
        }


class CraftaxClassic(_AbstractCraftax):
    """Craftax-Classic (Matthews et al., 2024), with its rules and rewards unchanged.

    Death terminates an episode and the time limit truncates it; death wins a tie. The outcome's
    `info` says which of the 22 achievements the episode has unlocked.

    Args:
        time_limit: Steps after which an episode is truncated.
        reset_pool: How many worlds a batch builds at a time, when episodes have ended. By default
            one on a CPU, and an accelerator builds its worlds ahead.

    Example:
        ```python
        env = ptq.envs.CraftaxClassic()
        state, obs = env.reset(jax.random.key(0))
        state, outcome = env.step(state, env.action_names.index("do"), jax.random.key(1))
        ```
    """

    package: ClassVar[str] = "craftax_classic"
    time_limit: int = eqx.field(static=True)
    reset_pool: int | None = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, time_limit: Size = 10_000, reset_pool: Size | None = None) -> None:
        self.time_limit = as_size("time_limit", time_limit)
        self.reset_pool = None if reset_pool is None else as_size("reset_pool", reset_pool)
        self.layout = CLASSIC_LAYOUT
        self.num_actions = 17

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
        self.layout = FULL_LAYOUT
        self.num_actions = 43

    @property
    def max_return(self) -> float:
        return 226.0


@functools.cache
def _load(package: str) -> Any:
    name = "Craftax-Symbolic-v1" if package == "craftax" else "Craftax-Classic-Symbolic-v1"
    # Importing Craftax is slow and builds arrays, which must not become tracers of a caller's jit.
    with jax.ensure_compile_time_eval(), drawing_postponed():
        from craftax.craftax_env import make_craftax_env_from_name

        return make_craftax_env_from_name(name, auto_reset=False)


@functools.cache
def _names(package: str, enum: str) -> tuple[str, ...]:
    """An enumeration's names in order of value, which is not always the order of its source."""
    _load(package)
    constants = importlib.import_module(f"craftax.{package}.constants")
    members = sorted(getattr(constants, enum), key=lambda member: member.value)
    return tuple(member.name.lower() for member in members)


@functools.partial(jax.jit, static_argnums=0)
def _reset(package: str, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
    game = _load(package)
    obs, state = game.reset_env(key, game.default_params)
    # A new state holds Python numbers. A compiled loop needs the types that a step returns.
    state = jax.tree.map(jnp.asarray, state)
    return strongly_typed((state, obs))


def _step(
    package: str, state: Any, action: Int[Array, ""], key: PRNGKeyArray, *, shortcuts: bool
) -> _GameStep:
    game = _load(package)
    step_env = step_with_shortcuts(game, package) if shortcuts else game.step_env
    obs, state, reward, _, _ = step_env(key, state, action, game.default_params)
    # The game's own `done` merges its ending with its time limit, so ask with the clock at 0.
    terminated = game.is_terminal(state.replace(timestep=0), game.default_params)
    return strongly_typed(_GameStep(obs=obs, state=state, reward=reward, terminated=terminated))
