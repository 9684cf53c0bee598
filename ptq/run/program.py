"""The compiled training loop."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from ptq._core.arrays import Arrays, from_named_arrays, named_arrays
from ptq._core.compiler import compiler_options
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import Trace, initial_state, rollout
from ptq.system import hosts
from ptq.system.memory import require_memory
from ptq.system.placement import Placement, building_on, place

_STEPS_PER_CALL = 16_384  # This sizes the buffers of a call's trace.
_ANY_COUNT = np.int32(0)  # For tracing, where only the type of the number of rollouts matters.

# `loop(state, env_arrays, count)` runs that many rollouts, and gives the state and their trace.
_Loop = Callable[[Arrays, Arrays, Int[Array, ""]], tuple[Arrays, Trace]]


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
        num_envs: Parallel environments of each seed.
        num_devices: As in `Placement`. A run on one device stays on its agent's.
        deterministic_ops: As in `train`.
        float32_matmul: As in `train`.

    Attributes:
        state: The shapes of the state, which is a `RunState` as named arrays.
        trace: The shapes of one seed's trace in a call.
        rollout_steps: The steps of one seed in a rollout, summed over environments.
        capacity: The most rollouts that one call can run.
    """

    def __init__(
        self,
        starts: Sequence[Start],
        num_envs: int,
        num_devices: int | None = None,
        *,
        deterministic_ops: bool = False,
        float32_matmul: bool = False,
    ) -> None:
        self._starts = list(starts)
        self._first = starts[0]  # It stands for all of them wherever only structure matters.
        self._num_envs = num_envs
        self._deterministic_ops = deterministic_ops
        self._float32_matmul = float32_matmul
        self._compiled = None
        self.placement = Placement(
            num_seeds=len(starts),
            num_envs=num_envs,
            num_devices=num_devices,
            home=_home_device(self._first),
            on_host=self._first.env.on_host,
        )
        self.rollout_steps = self._first.agent.period * num_envs
        self.capacity = max(1, _STEPS_PER_CALL // self.rollout_steps)

        # The environment's arrays are an argument of the loop, so each seed can have its own.
        env_arrays = [named_arrays(start.env) for start in starts]
        self._env_shapes = jax.eval_shape(lambda: env_arrays[0])
        described = self.placement.describe(self._env_shapes, shared=True)
        self._env_arrays = place(self.placement.stack(env_arrays), described)

        loop, shapes = self._define()
        with self.placement.active():
            shapes, self.trace = jax.eval_shape(loop, shapes, self._env_shapes, _ANY_COUNT)
        self.state: Arrays = self.placement.describe(shapes)
        shardings = {name: like.sharding for name, like in self.state.items()}
        # With the state donated and returned in the same layout, XLA updates the tables in place.
        self._loop = jax.jit(
            self.placement.over_seeds(loop), donate_argnums=0, out_shardings=(shardings, None)
        )

    def start(self, agents: Sequence[AbstractAgent] | None = None) -> Arrays:
        """The state at step 0, from these agents or those of `starts`. They stay as they are."""
        agents = agents or [start.agent for start in self._starts]
        states = []
        for agent, start in zip(agents, self._starts, strict=True):
            device = _home_device(start)
            with self._precision(), building_on(None if device == self.placement.home else device):
                state = initial_state(agent, start.env, self._num_envs, start.key)
            states.append(named_arrays(state))
        return place(self.placement.stack(states), self.state)

    def compile(self) -> jax.stages.Compiled:
        """The compiled loop. Only the first call compiles."""
        if self._compiled is None:
            self._compiled = self._lower().compile(self._options())
        return self._compiled

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Compile on another thread while this is open. Closing it waits, unless on an error."""
        if self._compiled is not None:
            yield
            return
        # Lowering may trace, and the settings of a caller's `with jax...` hold only on its thread.
        lowered = self._lower()
        pool = ThreadPoolExecutor(1)
        compiled = pool.submit(lowered.compile, self._options())
        pool.shutdown(wait=False)
        yield
        self._compiled = compiled.result()

    def advance(self, state: Arrays, count: int) -> tuple[Arrays, list[Trace]]:
        """Run `count` rollouts. `state` is used up. Each seed's trace comes back on the host."""
        if not 0 <= count <= self.capacity:
            raise ValueError(f"one call runs 0 to {self.capacity} rollouts, not {count}")
        loop = self.compile()
        state, buffers = loop(state, self._env_arrays, np.int32(count))
        by_seed = self.placement.unstack(hosts.fetch(buffers))
        traces = jax.tree.map(lambda rows: rows[:count], by_seed)
        return state, traces

    def agents(self, state: Arrays) -> list[AbstractAgent]:
        """Each seed's agent, on the device that it was built on."""
        arrays = {name: array for name, array in state.items() if name.startswith("agent.")}
        like = {"agent": self._first.agent}  # So that its arrays are named as in the state.
        agents = []
        by_seed = self.placement.unstack(hosts.fetch(arrays))
        for on_host, start in zip(by_seed, self._starts, strict=True):
            on_device = jax.device_put(on_host, _home_device(start))
            agents.append(from_named_arrays(like, on_device)["agent"])
        return agents

    def _lower(self) -> jax.stages.Lowered:
        with self.placement.active():
            return self._loop.lower(self.state, self._env_arrays, _ANY_COUNT)

    def _options(self) -> dict[str, str | bool]:
        return compiler_options(
            deterministic=self._deterministic_ops, devices_communicate=self.placement.splits_envs
        )

    def _define(self) -> tuple[_Loop, Arrays]:
        """One seed's loop, and the shapes of its state."""
        agent, env, key = self._first
        like = eqx.filter_eval_shape(initial_state, agent, env, self._num_envs, key)
        shapes = named_arrays(like)
        self._require_memory(shapes)

        @jax.jit  # So that it is traced once, for the shapes of a trace and for the loop.
        def step(arrays: Arrays, env_arrays: Arrays) -> tuple[Arrays, Trace]:
            own_env = from_named_arrays(env, env_arrays)
            with self._precision():
                state, trace = rollout(from_named_arrays(like, arrays), own_env)
            return named_arrays(state), trace

        def empty_buffer(row: jax.ShapeDtypeStruct) -> Array:
            return jnp.zeros((self.capacity, *row.shape), row.dtype)

        def loop(arrays: Arrays, env_arrays: Arrays, count: Int[Array, ""]) -> tuple[Arrays, Trace]:
            def body(index: Array, carry: tuple[Arrays, Trace]) -> tuple[Arrays, Trace]:
                arrays, buffers = carry
                arrays, trace = step(arrays, env_arrays)
                buffers = jax.tree.map(lambda rows, row: rows.at[index].set(row), buffers, trace)
                return arrays, buffers

            # `scan` would stack the traces itself, but its length is part of the program.
            _, trace_shapes = jax.eval_shape(step, arrays, env_arrays)
            buffers = jax.tree.map(empty_buffer, trace_shapes)
            return jax.lax.fori_loop(0, count, body, (arrays, buffers))

        return loop, shapes

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        """While this is open, products are traced at the run's precision."""
        if self._float32_matmul:
            return jax.default_matmul_precision("highest")
        return contextlib.nullcontext()

    def _require_memory(self, shapes: Arrays) -> None:
        """The state must fit, with a rollout's records, taken to be as large as its views."""
        records = {}
        for name, like in shapes.items():
            if name.partition(".")[0] == "view":
                shape = (self._first.agent.period, *like.shape)
                records[f"rollout.{name}"] = jax.ShapeDtypeStruct(shape, like.dtype)
        require_memory(
            shapes | records,
            self.placement.home,
            copies=self.placement.seeds_per_memory,
            host_copies=self.placement.num_seeds,
        )


def _home_device(start: Start) -> Any:
    """The device that a seed was built on. There is always an array to ask: its key."""
    array = next(leaf for leaf in jax.tree.leaves(start) if isinstance(leaf, jax.Array))
    return min(array.devices(), key=lambda device: device.id)
