"""How a step is laid out when its environments are spread over devices.

Each function does nothing unless a mesh with an `"envs"` axis is set (`jax.set_mesh`). They decide
only where work is done, and never its result.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import PartitionSpec

T = TypeVar("T")
ENVS = "envs"


def per_device(function: Callable[..., T]) -> Callable[..., T]:
    """Give each device its own rows of every argument and result, with no traffic between them."""
    if _devices() == 1:
        return function
    rows = PartitionSpec(ENVS)
    return jax.shard_map(function, in_specs=rows, out_specs=rows, check_vma=False)


def replicated(tree: T) -> T:
    """A whole copy on each device. Without it, a write to shared tables is summed over them all."""
    return tree if _devices() == 1 else jax.lax.with_sharding_constraint(tree, PartitionSpec())


def spread(tree: T, axis: int) -> T:
    """Deal out one axis of each array, where it divides."""

    def deal(x: Any) -> Any:
        if x.shape[axis] % _devices():
            return x
        return jax.lax.with_sharding_constraint(x, PartitionSpec(*[None] * axis, ENVS))

    return tree if _devices() == 1 else jax.tree.map(deal, tree)


def _devices() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[ENVS] if ENVS in mesh.auto_axes else 1
