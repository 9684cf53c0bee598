"""The compiled training loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from ptq._core.arrays import Arrays, from_named_arrays, named_arrays
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import Trace, initial_state, rollout
from ptq.system import caches, hosts, machine, trace_cache
from ptq.system.placement import Placement, place

_STEPS_PER_CALL = 16_384


class Start(NamedTuple):
    """What one seed begins with."""

    agent: AbstractAgent
    env: AbstractEnvironment
    key: PRNGKeyArray


class Program:
    """`rollout` in a compiled loop that works in place, for one seed or several.

    The number of rollouts is an argument of the loop and not part of it, so how a run is cut into
    calls cannot change its result. Making a `Program` checks that it fits in memory, but compiles
    nothing.

    Args:
        starts: One for each seed. They differ only in the contents of their arrays.
        num_devices: As in `Placement`. A run on one device stays on its agent's.
        identity: If given, a JSON value that with the source code decides the agent's and the
            environment's structure. The traced loop is then kept on disk under it.

    Attributes:
        state: The shapes of the state, which is a `RunState` as named arrays.
        trace: The shapes of one seed's trace in a call.
        capacity: The most rollouts that one call can run.
    """

    def __init__(
        self,
        starts: Sequence[Start],
        num_envs: int,
        num_devices: int | None = None,
        identity: Any = None,
    ) -> None:
        self._starts, self._num_envs = list(starts), num_envs
        self._agent, self._env, self._key = starts[0]
        array = next(leaf for leaf in jax.tree.leaves(starts[0]) if isinstance(leaf, jax.Array))
        home = min(array.devices(), key=lambda device: device.id)
        self.placement = placement = Placement(len(starts), num_envs, num_devices, home)
        self.rollout_steps = self._agent.period * num_envs
        self.capacity = max(1, _STEPS_PER_CALL // self.rollout_steps)
        self._compiled = None

        env_arrays = [named_arrays(start.env) for start in starts]
        self._env_shapes = jax.eval_shape(lambda: env_arrays[0])
        described = placement.describe(self._env_shapes, shared=True)
        self._env_arrays = place(placement.stack(env_arrays), described)

        # A stored trace can be called, but no longer batched or laid out.
        storable = not (placement.vectorized or placement.splits_envs or self._env.on_host)
        if storable and identity is not None and (cache := caches.cache_folder()):
            identity = [identity, num_envs, home.platform]
            exported = trace_cache.exported(cache / "traces", identity, self._export)
            loop = exported.call
            shapes, self.trace = exported.out_tree.unflatten(exported.out_avals)
            self._require_memory(shapes)
        else:
            loop, shapes = self._define()
            with placement.active():
                shapes, self.trace = jax.eval_shape(loop, shapes, self._env_shapes, np.int32(0))
        self.state: Arrays = placement.describe(shapes)
        shardings = {name: x.sharding for name, x in self.state.items()}
        self._loop = jax.jit(
            placement.over_seeds(loop), donate_argnums=0, out_shardings=(shardings, None)
        )

    def start(self, agents: Sequence[AbstractAgent] | None = None) -> Arrays:
        """The state at step 0, from these agents or those of `starts`. They stay as they are."""
        states = [
            named_arrays(initial_state(agent, env, self._num_envs, key))
            for agent, (_, env, key) in zip(
                agents or [start.agent for start in self._starts], self._starts, strict=True
            )
        ]
        return place(self.placement.stack(states), self.state)

    def compile(self) -> jax.stages.Compiled:
        if self._compiled is None:
            with self.placement.active():
                lowered = self._loop.lower(self.state, self._env_arrays, np.int32(0))
            self._compiled = lowered.compile()
        return self._compiled

    def advance(self, state: Arrays, count: int) -> tuple[Arrays, list[Trace]]:
        """Run `count` rollouts. `state` is used up. Each seed's trace comes back on the host."""
        if not 0 <= count <= self.capacity:
            raise ValueError(f"one call runs 0 to {self.capacity} rollouts, not {count}")
        state, traces = self.compile()(state, self._env_arrays, np.int32(count))
        traces = self.placement.unstack(hosts.fetch(traces))
        return state, jax.tree.map(lambda rows: rows[:count], traces)

    def agents(self, state: Arrays) -> list[AbstractAgent]:
        """Each seed's agent, on the device that it was built on."""
        arrays = hosts.fetch({name: x for name, x in state.items() if name.startswith("agent.")})
        return [
            from_named_arrays({"agent": self._agent}, jax.device_put(own, self.placement.home))[
                "agent"
            ]
            for own in self.placement.unstack(arrays)
        ]

    def _define(self) -> tuple[Any, Arrays]:
        """One seed's loop, and the shapes of its state."""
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
        return jax.export.export(jax.jit(loop))(shapes, self._env_shapes, np.int32(0))

    def _require_memory(self, shapes: Arrays) -> None:
        """The state, and a rollout's records, taken to be as large as its views."""
        records = {
            f"rollout.{name}": jax.ShapeDtypeStruct((self._agent.period, *x.shape), x.dtype)
            for name, x in shapes.items()
            if name.partition(".")[0] == "view"
        }
        machine.require_memory(
            shapes | records, self.placement.home, self.placement.seeds_per_memory
        )
