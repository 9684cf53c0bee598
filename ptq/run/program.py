"""The compiled training loop."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run import machine, trace_cache
from ptq.run.arrays import Arrays, from_named_arrays, named_arrays
from ptq.run.loop import Trace, initial_state, rollout

_STEPS_PER_CALL = 16_384


class Program:
    """`rollout` in a compiled loop that works in place, on the device where the agent is.

    The number of rollouts is an argument of the loop and not part of it, so how a run is cut into
    calls cannot change its result. Making a `Program` checks that it fits in memory, but compiles
    nothing.

    Args:
        identity: If given, a JSON value that with the source code decides the agent's and the
            environment's structure. The traced loop is then kept on disk under it.

    Attributes:
        state: The shapes of the state, which is a `RunState` as named arrays.
        trace: The shapes of a call's trace.
        capacity: The most rollouts that one call can run.
    """

    def __init__(
        self,
        agent: AbstractAgent,
        env: AbstractEnvironment,
        num_envs: int,
        key: PRNGKeyArray,
        identity: Any = None,
    ) -> None:
        arrays = [leaf for leaf in jax.tree.leaves((agent, key)) if isinstance(leaf, jax.Array)]
        self.device = min(arrays[0].devices(), key=lambda device: device.id)
        self.rollout_steps = agent.period * num_envs
        self.capacity = max(1, _STEPS_PER_CALL // self.rollout_steps)
        self._sharding = jax.sharding.SingleDeviceSharding(self.device)
        self._agent, self._env, self._num_envs, self._key = agent, env, num_envs, key
        self._env_arrays = jax.device_put(named_arrays(env), self._sharding)
        self._compiled = None

        if identity is None or (cache := machine.cache_folder()) is None:
            loop, shapes = self._define()
            shapes, self.trace = jax.eval_shape(loop, shapes, self._env_arrays, np.int32(0))
        else:
            identity = [identity, num_envs, self.device.platform]
            exported = trace_cache.exported(cache / "traces", identity, self._export)
            loop = exported.call
            shapes, self.trace = exported.out_tree.unflatten(exported.out_avals)
            self._require_memory(shapes)
        self._loop = jax.jit(loop, donate_argnums=0)
        self.state: Arrays = {
            name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding)
            for name, x in shapes.items()
        }

    def start(self) -> Arrays:
        """The state at step 0. It shares no memory with the agent, since `advance` reuses it."""
        key = jax.device_put(self._key, self._sharding)
        state = initial_state(self._agent, self._env, self._num_envs, key)
        return jax.device_put(named_arrays(state), self._sharding, may_alias=False)

    def compile(self) -> jax.stages.Compiled:
        if self._compiled is None:
            self._compiled = self._loop.lower(self.state, self._env_arrays, np.int32(0)).compile()
        return self._compiled

    def advance(self, state: Arrays, count: int) -> tuple[Arrays, Trace]:
        """Run `count` rollouts, which fill the start of the trace. `state` is used up."""
        if not 0 <= count <= self.capacity:
            raise ValueError(f"one call runs 0 to {self.capacity} rollouts, not {count}")
        return self.compile()(state, self._env_arrays, np.int32(count))

    def agent(self, state: Arrays) -> AbstractAgent:
        return from_named_arrays({"agent": self._agent}, state)["agent"]

    def _define(self) -> tuple[Any, Arrays]:
        """The loop, and the shapes of its state."""
        like = eqx.filter_eval_shape(
            initial_state, self._agent, self._env, self._num_envs, self._key
        )
        shapes = named_arrays(like)
        self._require_memory(shapes)

        @jax.jit
        def step(arrays: Arrays, env_arrays: Arrays) -> tuple[Arrays, Trace]:
            env = from_named_arrays(self._env, env_arrays)
            state, trace = rollout(from_named_arrays(like, arrays), env)
            return named_arrays(state), trace

        def loop(arrays: Arrays, env_arrays: Arrays, count: Int[Array, ""]) -> tuple[Arrays, Trace]:
            def body(index: Array, carry: tuple[Arrays, Trace]) -> tuple[Arrays, Trace]:
                arrays, trace = step(carry[0], env_arrays)
                return arrays, jax.tree.map(lambda xs, x: xs.at[index].set(x), carry[1], trace)

            row = jax.eval_shape(step, arrays, env_arrays)[1]
            rows = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), row)
            return jax.lax.fori_loop(0, count, body, (arrays, rows))

        return loop, shapes

    def _export(self) -> jax.export.Exported:
        loop, shapes = self._define()
        export = jax.export.export(jax.jit(loop))
        return export(shapes, self._env_arrays, np.int32(0))

    def _require_memory(self, shapes: Arrays) -> None:
        """The state, and a rollout's records, taken to be as large as its views."""
        records = {
            f"rollout.{name}": jax.ShapeDtypeStruct((self._agent.period, *x.shape), x.dtype)
            for name, x in shapes.items()
            if name.partition(".")[0] == "view"
        }
        machine.require_memory(shapes | records, self.device)
