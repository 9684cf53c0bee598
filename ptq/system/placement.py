"""Which devices a run uses, and how its seeds or its environments are dealt among them."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from ptq._core.arrays import Arrays
from ptq._core.errors import ConfigError
from ptq._core.mesh import ENVS
from ptq.system import hosts

_SEEDS = "seeds"
_PER_ENVIRONMENT = ("view", "env_states", "returns", "lengths")


class Placement:
    """Several seeds are dealt whole. One seed's environments are dealt, and its agent is copied.

    With several seeds, every array of the state has a leading axis that runs over them.

    Args:
        num_devices: By default all of them if there are several processes, and otherwise as many
            as the seeds can be dealt among evenly.
        home: The device of a run that uses only one.

    Attributes:
        vectorized: A device's seeds advance together under `vmap`. On a CPU they take turns, which
            is faster: there `vmap` turns branches into copies of the tables.
    """

    def __init__(self, num_seeds: int, num_envs: int, num_devices: int | None, home: Any) -> None:
        devices = jax.devices(home.platform)
        if hosts.count() > 1 and num_devices not in (None, len(devices)):
            raise ConfigError(f"a run over several processes uses all their {len(devices)} devices")
        if num_devices is None:
            even = max(n for n in range(1, len(devices) + 1) if num_seeds % n == 0)
            num_devices = len(devices) if hosts.count() > 1 else even
        if num_devices > len(devices):
            raise ConfigError(
                f"num_devices is {num_devices}, but JAX has only {len(devices)} ({home.platform})"
            )
        self._axis, size = (_SEEDS, num_seeds) if num_seeds > 1 else (ENVS, num_envs)
        if size % num_devices:
            raise ConfigError(
                f"num_{self._axis} ({size}) cannot be dealt evenly among {num_devices} devices"
            )
        self.home, self.num_seeds, self._num_envs = home, num_seeds, num_envs
        self.vectorized = num_seeds > num_devices and home.platform != "cpu"
        self.splits_envs = num_seeds == 1 and num_devices > 1
        self.seeds_per_memory = num_seeds / (
            hosts.count() if home.platform == "cpu" else num_devices
        )
        self._mesh = Mesh(devices[:num_devices], (self._axis,)) if num_devices > 1 else None

    def __str__(self) -> str:
        return f"{self._axis} over {self._mesh.size} devices" if self._mesh else "one device"

    def describe(self, shapes: Arrays, shared: bool = False) -> Arrays:
        """One seed's shapes as the run's, with their shardings. `shared` arrays are never split."""
        seeds = (self.num_seeds,) if self.num_seeds > 1 else ()
        described = {}
        for name, x in shapes.items():
            own = name.partition(".")[0] in _PER_ENVIRONMENT and x.shape[:1] == (self._num_envs,)
            sharding = self._sharding(split=bool(seeds) or (own and not shared))
            described[name] = jax.ShapeDtypeStruct((*seeds, *x.shape), x.dtype, sharding=sharding)
        return described

    def stack(self, per_seed: list[Arrays]) -> Arrays:
        """Each seed's arrays as the run's, on the host."""
        if self.num_seeds == 1:
            return jax.device_get(per_seed[0])
        return jax.tree.map(lambda *xs: np.stack(xs), *per_seed)

    def unstack(self, tree: Any) -> list[Any]:
        """The inverse of `stack`."""
        if self.num_seeds == 1:
            return [tree]
        return [jax.tree.map(lambda x, i=i: x[i, ...], tree) for i in range(self.num_seeds)]

    def over_seeds(self, loop: Callable[..., Any]) -> Callable[..., Any]:
        """One seed's `loop(state, env, count)` as the run's."""
        if self.num_seeds == 1:
            return loop

        def own_seeds(state: Arrays, env: Arrays, count: Any) -> Any:
            if self.vectorized:
                return jax.vmap(loop, (0, 0, None))(state, env, count)
            return jax.lax.map(lambda pair: loop(*pair, count), (state, env))

        if self._mesh is None:
            return own_seeds
        rows = PartitionSpec(_SEEDS)
        specs = rows, rows, PartitionSpec()
        return jax.shard_map(
            own_seeds, mesh=self._mesh, in_specs=specs, out_specs=rows, check_vma=False
        )

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """While this is open, the functions of `ptq._core.mesh` lay out what is traced."""
        return jax.set_mesh(self._mesh) if self.splits_envs else contextlib.nullcontext()

    def _sharding(self, split: bool) -> jax.sharding.Sharding:
        if self._mesh is None:
            return SingleDeviceSharding(self.home)
        return NamedSharding(self._mesh, PartitionSpec(self._axis) if split else PartitionSpec())


def place(arrays: Arrays, described: Arrays) -> Arrays:
    """Copy whole NumPy arrays, which every process holds, to the devices described."""
    return {
        name: jax.make_array_from_callback(
            x.shape, x.sharding, lambda index, whole=arrays[name]: np.array(whole[index])
        )
        for name, x in described.items()
    }
