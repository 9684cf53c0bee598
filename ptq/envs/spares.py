"""Craftax worlds that are built ahead, so that an accelerator's step needs no branch.

Building a world costs more than a step. A CPU does it when an episode has ended. An accelerator
builds one for every environment every few steps, and an episode that ends in between takes its
environment's. Environments never share a world. An episode that both starts and ends within those
few steps is followed by one in the same world.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, Shaped

from ptq._core.branches import on_cpu
from ptq._core.mesh import per_device
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome, Transition, where_done
from ptq.envs.changing import ChangingRules
from ptq.envs.craftax.games import Craftax, CraftaxClassic
from ptq.envs.craftax.pixels import CraftaxPixels
from ptq.envs.wrappers import FrameStack, StickyActions, _AbstractWrapper

_MOST_STEPS = 16  # So a world for every 16 steps, as in the paper. Hardly an episode is shorter.
_FEWEST_STEPS = 8  # With fewer, the unused worlds would cost more than the branches.

# These pass their key on to the game, and never shorten an episode. Of a user's own wrapper or
# subclass that is not known: it may choose its worlds by their keys.
_WRAPPERS = (ChangingRules, CraftaxPixels, FrameStack, StickyActions)
_GAMES = (Craftax, CraftaxClassic)


def steps_per_spare(env: AbstractEnvironment, period: int) -> int | None:
    """How many steps a set of spares serves, which divides `period`. `None` means no spares."""
    game = _innermost(env)
    if on_cpu() or type(game) not in _GAMES or game.reset_pool is not None:
        return None
    lengths = range(_FEWEST_STEPS, min(_MOST_STEPS, game.time_limit) + 1)
    return max((length for length in lengths if period % length == 0), default=None)


def build_spares(env: AbstractEnvironment, num_envs: int, key: PRNGKeyArray) -> Any:
    """A first state and observation of the game for each environment."""
    return per_device(jax.vmap(_innermost(env).reset))(jax.random.split(key, num_envs))


def step_with_spares(
    env: AbstractEnvironment, spares: Any, states: Any, actions: Array, key: PRNGKeyArray
) -> tuple[Any, Transition, dict[str, Shaped[Array, " envs"]]]:
    """As `env.step_batch`, with each new episode in its environment's spare world."""

    def step(spares: Any, *arguments: Any) -> Any:
        return env._step_and_restart(*arguments, restart=functools.partial(_restart, env, spares))

    step_keys, reset_keys = jax.random.split(key, (2, len(actions)))
    return per_device(step)(spares, states, jnp.asarray(actions), step_keys, reset_keys)


def _restart(
    env: AbstractEnvironment,
    spares: Any,
    done: Bool[Array, " envs"],
    states: Any,
    obs: Array,
    keys: Array,
) -> tuple[Any, Array]:
    def next_episode(spare: Any, state: Any, key: PRNGKeyArray) -> tuple[Any, Array]:
        return _starting_in(spare, env).next_episode(state, key)

    return where_done(done, jax.vmap(next_episode)(spares, states, keys), (states, obs))


class _Prebuilt(_AbstractWrapper):
    """A game whose next episode is already built. It stands in only while that episode starts."""

    env: AbstractEnvironment
    spare: Any

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        return self.spare

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        return self.env.step(state, action, key)


def _starting_in(spare: Any, env: Any) -> AbstractEnvironment:
    if type(env) in _WRAPPERS:
        return replace(env, env=_starting_in(spare, env.env))
    return _Prebuilt(env=env, spare=spare)  # pyright: ignore[reportCallIssue]


def _innermost(env: Any) -> Any:
    return _innermost(env.env) if type(env) in _WRAPPERS else env
