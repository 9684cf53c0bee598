"""Training as pure functions from one state to the next."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped, UInt32

from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan, strongly_typed
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.envs.spares import build_spares, step_with_spares, steps_per_spare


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


class _StepOutput(NamedTuple):
    """What one step of every environment leaves for the end of its rollout."""

    record: Any  # The agent's own.
    reward: Float[Array, "*period envs"]
    done: Bool[Array, "*period envs"]
    returns: Float[Array, "*period envs"]  # Up to and including this step.
    lengths: Counter
    info: dict[str, Shaped[Array, "*period envs"]]


def make_initial_state(
    agent: AbstractAgent, env: AbstractEnvironment, num_envs: int, key: PRNGKeyArray
) -> RunState:
    """The state before the first step: fresh environments, and an agent that has seen them."""
    if agent.continuous != env.continuous:
        raise ConfigError(
            f"{type(agent).__name__} takes {_action_kind(agent.continuous)} actions, but the "
            f"environment's are {_action_kind(env.continuous)}"
        )
    reset_key, key = jax.random.split(key)
    env_states, obs = env.reset_batch(num_envs, reset_key)
    agent, view = agent.start(obs)
    state = RunState(
        agent=agent,
        view=view,
        env_states=env_states,
        returns=jnp.zeros(num_envs, jnp.float32),
        lengths=Counter(shape=(num_envs,)),
        key=key,
    )
    return strongly_typed(state)


initial_state = eqx.filter_jit(make_initial_state)


def rollout(
    state: RunState,
    env: AbstractEnvironment,
    measure: Callable[[Any], dict[str, Array]] | None = None,
) -> tuple[RunState, Trace]:
    """`agent.period` steps of every environment, then the agent's end-of-rollout learning.

    What `measure` reads from the agent after each step is added to the trace's `info`.
    """

    def step(
        step_envs: Callable[..., Any], state: RunState, keys: PRNGKeyArray
    ) -> tuple[RunState, _StepOutput]:
        action_key = keys[0]
        env_key = keys[1]
        actions = state.agent.act(state.view, action_key)
        env_states, transition, info = step_envs(state.env_states, actions, env_key)
        agent, view, record = state.agent.learn(state.view, transition)
        done = transition.done
        if measure is not None:
            for name, value in measure(agent).items():
                # `info` has a row for each environment.
                info[name] = jnp.broadcast_to(value, (len(done), *value.shape))

        def restart(total: Array) -> Array:
            return jnp.where(done, 0, total)

        returns = state.returns + transition.reward
        lengths = state.lengths.add(1)
        next_state = RunState(
            agent=agent,
            view=view,
            env_states=env_states,
            returns=restart(returns),
            lengths=jax.tree.map(restart, lengths),
            key=state.key,
        )
        output = _StepOutput(
            record=record,
            reward=transition.reward,
            done=done,
            returns=returns,
            lengths=lengths,
            info=info,
        )
        return next_state, output

    def steps_on_spares(state: RunState, keys: PRNGKeyArray) -> tuple[RunState, _StepOutput]:
        # No split of that key reaches so high a number, so these worlds have keys of their own.
        worlds_key = jax.random.fold_in(keys[0, 1], 2**32 - 1)
        spares = build_spares(env, len(state.returns), worlds_key)
        step_envs = functools.partial(step_with_spares, env, spares)
        return scan(functools.partial(step, step_envs), state, keys)

    next_key, steps_key, end_key = jax.random.split(state.key, 3)
    step_keys = jax.random.split(steps_key, (state.agent.period, 2))
    stretch = steps_per_spare(env, state.agent.period)
    if stretch is None:
        state, steps = scan(functools.partial(step, env.step_batch), state, step_keys)
    else:
        state, steps = scan(steps_on_spares, state, step_keys.reshape(-1, stretch, 2))
        steps = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), steps)
    agent, view, metrics = state.agent.end_rollout(state.view, steps.record, end_key)
    state = replace(state, agent=agent, view=view, key=next_key)

    if "reward" in metrics:
        raise ConfigError("the column name 'reward' is reserved by the run's logs")
    trace = Trace(
        done=steps.done,
        returns=steps.returns,
        lengths=(steps.lengths.high, steps.lengths.low),
        info=steps.info,
        metrics=metrics | {"reward": steps.reward.mean()},
    )
    return strongly_typed((state, trace))


def _action_kind(continuous: bool) -> str:
    return "continuous" if continuous else "numbered"
