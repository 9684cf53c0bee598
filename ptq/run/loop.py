"""The compiled part of training: pure functions from one state to the next."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._counter import Counter
from ptq._trees import replace, scan, strongly_typed
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.arrays import is_array
from ptq.run.machine import require_memory

_STEPS_PER_TRACE = 16_384


class RunState(eqx.Module):
    """Everything that decides the rest of a run. A checkpoint holds all its arrays."""

    agent: AbstractAgent
    view: Any
    env_states: Any
    returns: Float[Array, " envs"]  # Of the episodes in progress.
    lengths: Counter
    key: PRNGKeyArray


class Trace(eqx.Module):
    """What rollouts leave for the logs. Episode fields matter only where `done` is set."""

    done: Bool[Array, "*rollouts period envs"]
    returns: Float[Array, "*rollouts period envs"]
    lengths: Counter
    info: dict[str, Shaped[Array, "*rollouts period envs"]]
    metrics: dict[str, Float[Array, "*rollouts"]]


@eqx.filter_jit
def initial_state(
    agent: AbstractAgent, env: AbstractEnvironment, num_envs: int, key: PRNGKeyArray
) -> RunState:
    reset_key, key = jax.random.split(key)
    env_states, obs = env.reset_batch(num_envs, reset_key)
    agent, view = agent.start(obs)
    returns, lengths = jnp.zeros(num_envs, jnp.float32), Counter(shape=(num_envs,))
    return strongly_typed(RunState(agent, view, env_states, returns, lengths, key))


@eqx.filter_jit
def rollout(state: RunState, env: AbstractEnvironment) -> tuple[RunState, Trace]:
    """`agent.period` steps of every environment, then the agent's end-of-rollout learning."""

    def step(state: RunState, keys: Array) -> tuple[RunState, Any]:
        actions = state.agent.act(state.view, keys[0])
        env_states, transition, info = env.step_batch(state.env_states, actions, keys[1])
        agent, view, record = state.agent.learn(state.view, transition)
        done = transition.done
        totals = state.returns + transition.reward, state.lengths.add(1)
        returns, lengths = jax.tree.map(lambda total: jnp.where(done, 0, total), totals)
        state = RunState(agent, view, env_states, returns, lengths, state.key)
        return state, (record, (done, *totals, info))

    key, steps_key, end_key = jax.random.split(state.key, 3)
    keys = jax.random.split(steps_key, (state.agent.period, 2))
    state, (records, episodes) = scan(step, state, keys)
    agent, view, metrics = state.agent.end_rollout(state.view, records, end_key)
    state = replace(state, agent=agent, view=view, key=key)
    return strongly_typed((state, Trace(*episodes, metrics)))


class Program:
    """`rollout` in a compiled loop that works in place, on the device where the agent is.

    The number of rollouts is an argument of the compiled loop and not part of it, so how a run is
    cut into calls cannot change its result. Making a `Program` checks that it fits in memory, but
    compiles nothing.

    Attributes:
        state: The shapes of the run's state.
        trace: The shapes of one rollout's trace.
        capacity: The most rollouts that one call can run.
    """

    def __init__(
        self, agent: AbstractAgent, env: AbstractEnvironment, num_envs: int, key: PRNGKeyArray
    ) -> None:
        arrays = [leaf for leaf in jax.tree.leaves((agent, key)) if isinstance(leaf, jax.Array)]
        self.device = min(arrays[0].devices(), key=lambda device: device.id)
        self._sharding = jax.sharding.SingleDeviceSharding(self.device)
        self._env, key = self._place(env), self._place(key)
        self._origin = agent, self._env, num_envs, key
        state = eqx.filter_eval_shape(initial_state, *self._origin)
        shapes, self._static = eqx.partition(state, is_array)
        self._shapes = jax.tree.map(lambda x: x.update(sharding=self._sharding), shapes)
        self.state = eqx.combine(self._shapes, self._static)
        views = jax.tree.map(lambda x: x.update(shape=(agent.period, *x.shape)), shapes.view)
        require_memory({"state": shapes, "rollout": views}, self.device)
        self.trace = eqx.filter_eval_shape(rollout, state, self._env)[1]
        self.rollout_steps = agent.period * num_envs
        self.capacity = max(1, _STEPS_PER_TRACE // self.rollout_steps)
        self._compiled = None

    def start(self) -> RunState:
        """The state at step 0. It shares no memory with the agent, since `advance` reuses it."""
        return self._place(initial_state(*self._origin), may_alias=False)

    def compile(self) -> jax.stages.Compiled:
        if self._compiled is None:
            env_arrays = eqx.filter(self._env, eqx.is_array)
            function = jax.jit(self._loop, donate_argnums=0)
            self._compiled = function.lower(self._shapes, env_arrays, np.int32(0)).compile()
        return self._compiled

    def advance(self, state: RunState, count: int) -> tuple[RunState, Trace]:
        """Run `count` rollouts, which fill the start of the trace. `state` is used up."""
        if not 0 <= count <= self.capacity:
            raise ValueError(f"one call runs 0 to {self.capacity} rollouts, not {count}")
        arrays, env_arrays = eqx.filter((state, self._env), eqx.is_array)
        arrays, traces = self.compile()(arrays, env_arrays, np.int32(count))
        return eqx.combine(arrays, self._static), traces

    def _loop(self, arrays: Any, env_arrays: Any, count: Int[Array, ""]) -> tuple[Any, Trace]:
        env = eqx.combine(env_arrays, self._env)

        def body(index: Array, carry: tuple[Any, Trace]) -> tuple[Any, Trace]:
            state, trace = rollout(eqx.combine(carry[0], self._static), env)
            traces = jax.tree.map(lambda rows, row: rows.at[index].set(row), carry[1], trace)
            return eqx.filter(state, eqx.is_array), traces

        traces = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), self.trace)
        return jax.lax.fori_loop(0, count, body, (arrays, traces))

    def _place(self, tree: Any, may_alias: bool | None = None) -> Any:
        arrays, static = eqx.partition(tree, eqx.is_array)
        return eqx.combine(jax.device_put(arrays, self._sharding, may_alias=may_alias), static)
