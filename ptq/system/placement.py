"""Which devices a run uses, and how its seeds or its environments are dealt among them."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from ptq._core.arrays import Arrays
from ptq._core.branches import on_cpu
from ptq._core.errors import ConfigError
from ptq._core.mesh import ENVS
from ptq.system import hosts

_SEEDS = "seeds"
# The fields of a run's state whose arrays may have a row for each environment.
_PER_ENVIRONMENT = ("view", "env_states", "returns", "lengths")


class Placement:
    """Several seeds are dealt whole. One seed's environments are dealt, and its agent is copied.

    With several seeds, every array of the state has a leading axis that runs over them.

    Args:
        num_seeds: Seeds that run side by side.
        num_envs: Parallel environments of each seed.
        num_devices: By default all of them if there are several processes, and otherwise as many
            as the seeds can be dealt among evenly. Seeds that ask for more accelerators than there
            are get that default, so that one study runs on any machine.
        home: The device of a run that uses only one.
        on_host: The environment calls Python. Under `vmap` it would for resets that no seed needs.

    Attributes:
        vectorized: A device's seeds advance together under `vmap`. On a CPU they take turns, which
            is faster: there `vmap` turns branches into copies of the tables.
        splits_envs: The environments of a single seed are dealt among several devices.
        seeds_per_memory: How many seeds share one memory: a device's, or on a CPU, a process's.
    """

    def __init__(
        self, num_seeds: int, num_envs: int, num_devices: int | None, home: Any, on_host: bool
    ) -> None:
        devices = jax.devices(home.platform)
        num_devices = _count_devices(num_devices, devices, num_seeds=num_seeds)
        if num_seeds > 1:
            self._axis = _SEEDS
            num_dealt = num_seeds
        else:
            self._axis = ENVS
            num_dealt = num_envs
        if num_dealt % num_devices != 0:
            raise ConfigError(
                f"num_{self._axis} ({num_dealt}) cannot be split evenly over {num_devices} devices"
            )

        num_memories = hosts.count() if home.platform == "cpu" else num_devices
        self.home = home
        self.num_seeds = num_seeds
        self.vectorized = num_seeds > num_devices and not on_cpu() and not on_host
        self.splits_envs = num_seeds == 1 and num_devices > 1
        self.seeds_per_memory = num_seeds / num_memories
        self._num_envs = num_envs
        self._mesh = Mesh(devices[:num_devices], (self._axis,)) if num_devices > 1 else None

    def __str__(self) -> str:
        if self._mesh is None:
            return "one device"
        return f"{self._axis} over {self._mesh.size} devices"

    def describe(self, shapes: Arrays, shared: bool = False) -> Arrays:
        """One seed's shapes as the run's, with their shardings.

        `shared` arrays serve all of a seed's environments, and so are never split among them.
        """
        described = {}
        for name, array in shapes.items():
            if self.num_seeds > 1:
                shape = (self.num_seeds, *array.shape)
                split = True
            else:
                shape = array.shape
                split = not shared and self._has_row_per_env(name, array)
            sharding = self._sharding(split)
            described[name] = jax.ShapeDtypeStruct(shape, array.dtype, sharding=sharding)
        return described

    def stack(self, per_seed: list[Arrays]) -> Arrays:
        """Each seed's arrays as the run's, on the host."""
        if self.num_seeds == 1:
            return jax.device_get(per_seed[0])
        return jax.tree.map(lambda *arrays: np.stack(arrays), *per_seed)

    def unstack(self, tree: Any) -> list[Any]:
        """The inverse of `stack`."""
        if self.num_seeds == 1:
            return [tree]

        def of_seed(index: int) -> Any:
            # With the ellipsis, NumPy gives an array with no axes where it would give a scalar.
            return jax.tree.map(lambda array: array[index, ...], tree)

        return [of_seed(index) for index in range(self.num_seeds)]

    def over_seeds(self, loop: Callable[..., Any]) -> Callable[..., Any]:
        """One seed's `loop(state, env, count)` as the run's."""
        if self.num_seeds == 1:
            return loop

        def own_seeds(states: Arrays, envs: Arrays, count: Any) -> Any:
            if self.vectorized:
                return jax.vmap(loop, in_axes=(0, 0, None))(states, envs, count)

            def one_seed(pair: tuple[Arrays, Arrays]) -> Any:
                state, env = pair
                return loop(state, env, count)

            return jax.lax.map(one_seed, (states, envs))

        if self._mesh is None:
            return own_seeds
        by_seed = PartitionSpec(_SEEDS)
        whole = PartitionSpec()
        return jax.shard_map(
            own_seeds,
            mesh=self._mesh,
            in_specs=(by_seed, by_seed, whole),
            out_specs=by_seed,
            check_vma=False,  # Parts do not mark which of their values vary by device.
        )

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """While this is open, the functions of `ptq._core.mesh` lay out what is traced."""
        return jax.set_mesh(self._mesh) if self.splits_envs else contextlib.nullcontext()

    def _has_row_per_env(self, name: str, array: Any) -> bool:
        field = name.partition(".")[0]
        return field in _PER_ENVIRONMENT and array.shape[:1] == (self._num_envs,)

    def _sharding(self, split: bool) -> jax.sharding.Sharding:
        if self._mesh is None:
            return make_single_device_sharding(self.home)
        layout = PartitionSpec(self._axis) if split else PartitionSpec()
        return NamedSharding(self._mesh, layout)


def homes(num_seeds: int, num_devices: int | None) -> list[Any]:
    """The device to build each seed on, or `None` for JAX's default.

    Seeds are dealt among accelerators as in a run. The devices of a CPU share one memory.
    """
    if num_seeds == 1 or on_cpu():
        return [None] * num_seeds
    devices = jax.local_devices()
    count = min(len(devices), _count_devices(num_devices, jax.devices(), num_seeds))
    return [devices[index * count // num_seeds] for index in range(num_seeds)]


def building_on(device: Any) -> contextlib.AbstractContextManager[Any]:
    """New arrays go to this device, if one is given. Naming one makes JAX trace everything anew."""
    return contextlib.nullcontext() if device is None else jax.default_device(device)


def _count_devices(wanted: int | None, devices: list[Any], num_seeds: int) -> int:
    """How many of the devices a run uses."""
    available = len(devices)
    if hosts.count() > 1:
        if wanted not in (None, available):
            raise ConfigError(f"a run over several processes uses all their {available} devices")
        return available
    if wanted is None or (wanted > available and num_seeds > 1 and not on_cpu()):
        return max(count for count in range(1, available + 1) if num_seeds % count == 0)
    if wanted > available:
        raise ConfigError(
            f"num_devices is {wanted}, but JAX has only {available} ({devices[0].platform})"
        )
    return wanted


def place(arrays: Arrays, described: Arrays) -> Arrays:
    """Copy whole NumPy arrays, which every process holds, to the devices described."""
    return {name: _place_one(arrays[name], like) for name, like in described.items()}


def _place_one(whole: np.ndarray, like: Any) -> jax.Array:
    def shard(index: Any) -> np.ndarray:
        # A copy, since a CPU device may adopt the memory, and the loop writes over its state.
        return np.array(whole[index])

    return jax.make_array_from_callback(like.shape, like.sharding, shard)
