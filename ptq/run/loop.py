"""Training as pure functions from one state to the next."""

from collections.abc import Callable
from typing import Any, TypedDict

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped, UInt32

from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan, strongly_typed
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment


class RunState(eqx.Module):
    """Everything that decides the rest of a run. A checkpoint holds all its arrays."""

    agent: AbstractAgent
    view: Any
    env_states: Any
    returns: Float[Array, " envs"]  # Of the episodes in progress.
    lengths: Counter
    key: PRNGKeyArray


class Trace(TypedDict):
    """What rollouts leave for the logs. Episode fields matter only where `done` is set."""

    done: Bool[Array, "*rollouts period envs"]
    returns: Float[Array, "*rollouts period envs"]
    lengths: tuple[UInt32[Array, "*rollouts period envs"], ...]  # High and low words.
    info: dict[str, Shaped[Array, "*rollouts period envs"]]
    metrics: dict[str, Float[Array, "*rollouts"]]


@eqx.filter_jit
def initial_state(
    agent: AbstractAgent, env: AbstractEnvironment, num_envs: int, key: PRNGKeyArray
) -> RunState:
    if agent.continuous != env.continuous:
        kinds = "numbered", "continuous"
        raise ConfigError(
            f"{type(agent).__name__} takes {kinds[agent.continuous]} actions, but the "
            f"environment's are {kinds[env.continuous]}"
        )
    reset_key, key = jax.random.split(key)
    env_states, obs = env.reset_batch(num_envs, reset_key)
    agent, view = agent.start(obs)
    returns, lengths = jnp.zeros(num_envs, jnp.float32), Counter(shape=(num_envs,))
    return strongly_typed(RunState(agent, view, env_states, returns, lengths, key))


def rollout(
    state: RunState,
    env: AbstractEnvironment,
    measure: Callable[[Any], dict[str, Array]] | None = None,
) -> tuple[RunState, Trace]:
    """`agent.period` steps of every environment, then the agent's end-of-rollout learning.

    What `measure` reads from the agent after each step is added to the trace's `info`.
    """

    def step(state: RunState, keys: Array) -> tuple[RunState, Any]:
        actions = state.agent.act(state.view, keys[0])
        env_states, transition, info = env.step_batch(state.env_states, actions, keys[1])
        agent, view, record = state.agent.learn(state.view, transition)
        done = transition.done
        for name, value in (measure(agent) if measure else {}).items():
            info[name] = jnp.broadcast_to(value, (len(done), *value.shape))
        totals = state.returns + transition.reward, state.lengths.add(1)
        returns, lengths = jax.tree.map(lambda total: jnp.where(done, 0, total), totals)
        state = RunState(agent, view, env_states, returns, lengths, state.key)
        return state, (record, transition.reward, (done, totals, info))

    key, steps_key, end_key = jax.random.split(state.key, 3)
    keys = jax.random.split(steps_key, (state.agent.period, 2))
    state, (records, rewards, (done, (returns, lengths), info)) = scan(step, state, keys)
    agent, view, metrics = state.agent.end_rollout(state.view, records, end_key)
    state = replace(state, agent=agent, view=view, key=key)
    if "reward" in metrics:
        raise ConfigError("the column name 'reward' is reserved by the run's logs")
    metrics = metrics | {"reward": rewards.mean()}
    words = lengths.high, lengths.low
    trace = Trace(done=done, returns=returns, lengths=words, info=info, metrics=metrics)
    return strongly_typed((state, trace))
