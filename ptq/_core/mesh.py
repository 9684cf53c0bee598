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
    if _num_devices() == 1:
        return function
    rows = PartitionSpec(ENVS)
    return jax.shard_map(function, in_specs=rows, out_specs=rows, check_vma=False)


def replicated(tree: T) -> T:
    """A whole copy on each device. Without it, a write to shared tables is summed over them all."""
    if _num_devices() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())


def spread(tree: T, axis: int) -> T:
    """Deal out one axis of each array, where it divides."""
    num_devices = _num_devices()
    if num_devices == 1:
        return tree
    mesh_axes = [None] * axis + [ENVS]  # The axes before it stay whole.
    layout = PartitionSpec(*mesh_axes)

    def deal(array: Any) -> Any:
        if array.shape[axis] % num_devices != 0:
            return array
        return jax.lax.with_sharding_constraint(array, layout)

    return jax.tree.map(deal, tree)


def _num_devices() -> int:
    """How many devices the environments are spread over, at this point of the trace."""
    mesh = jax.sharding.get_abstract_mesh()
    # Inside `per_device` the axis is no longer automatic, and the code sees one device.
    return mesh.shape[ENVS] if ENVS in mesh.auto_axes else 1
