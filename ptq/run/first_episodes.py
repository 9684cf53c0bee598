"""The first episode of each of some environments, played in short calls that can be abandoned."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import RunState, make_initial_state, rollout

_STEPS_PER_CALL = 2048  # Summed over environments. A signal waits for one call.


class Abandoned(Exception):
    """The episodes were given up before their end."""


class Episodes(NamedTuple):
    """The first episode of each environment, as far as it has come."""

    returns: Float[Array, " envs"]
    lengths: Int[Array, " envs"]
    ended: Bool[Array, " envs"]


def first_episodes(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    key: PRNGKeyArray,
    *,
    episodes: int,
    steps: int,
    should_stop: Callable[[], bool],
) -> Episodes:
    """So many episodes side by side, each until it ends or has taken `steps`.

    Raises:
        Abandoned: `should_stop` has returned true.
    """
    played = Episodes(
        returns=jnp.zeros(episodes, jnp.float32),
        lengths=jnp.zeros(episodes, jnp.int32),
        ended=jnp.zeros(episodes, bool),
    )
    state = _start(agent, env, episodes, key)
    while _some_go_on(played, steps):
        if should_stop():
            raise Abandoned
        agent = eqx.combine(state.agent, agent)
        state, played = _play_on(replace(state, agent=agent), played, env, steps)
    return jax.device_get(played)


def _some_go_on(played: Episodes, steps: int) -> Bool[Array, ""]:
    return (~played.ended & (played.lengths < steps)).any()


def _changes_only(state: RunState, earlier: AbstractAgent) -> RunState:
    """Leave out what the agent kept, such as its replay, which a compiled call would copy."""
    changes = jax.tree.map(lambda new, old: None if new is old else new, state.agent, earlier)
    return replace(state, agent=changes)


@eqx.filter_jit
def _start(
    agent: AbstractAgent, env: AbstractEnvironment, episodes: int, key: PRNGKeyArray
) -> RunState:
    return _changes_only(make_initial_state(agent, env, episodes, key), agent)


@eqx.filter_jit
def _play_on(
    state: RunState, played: Episodes, env: AbstractEnvironment, steps: int
) -> tuple[RunState, Episodes]:
    episodes = len(played.ended)
    most_rollouts = max(1, _STEPS_PER_CALL // (episodes * state.agent.period))
    arrays, static = eqx.partition(state, eqx.is_array)

    def goes_on(carry: tuple[Any, Episodes, Array]) -> Bool[Array, ""]:
        _, played, rollouts = carry
        return _some_go_on(played, steps) & (rollouts < most_rollouts)

    def one_rollout(carry: tuple[Any, Episodes, Array]) -> tuple[Any, Episodes, Array]:
        arrays, played, rollouts = carry
        state, trace = rollout(eqx.combine(arrays, static), env)
        done = trace["done"]  # [period, envs]
        ended_before = played.ended | (done.cumsum(axis=0) > done)
        within_limit = played.lengths + jnp.arange(len(done))[:, None] < steps
        counted = within_limit & ~ended_before
        count = counted.sum(axis=0, dtype=jnp.int32)
        latest_returns = trace["returns"][count - 1, jnp.arange(episodes)]
        played = Episodes(
            returns=jnp.where(count > 0, latest_returns, played.returns),
            lengths=played.lengths + count,
            ended=played.ended | (done & counted).any(axis=0),
        )
        return eqx.filter(state, eqx.is_array), played, rollouts + 1

    arrays, played, _ = jax.lax.while_loop(goes_on, one_rollout, (arrays, played, jnp.int32(0)))
    return _changes_only(eqx.combine(arrays, static), state.agent), played
