"""Ways around the cost of tiny operations in XLA's CPU backend."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata

from ptq._core.branches import on_cpu
from ptq._core.compiler import cpu_hints_apply

_LARGEST_LOOP = 16  # The most rows that `row_by_row` runs one after another.


def one_kernel(
    function: Callable[..., Any], branching: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """On CPU, run `function` as a single kernel, and a small batch of it as a loop.

    XLA's CPU runtime schedules each operation by itself, which costs more than the arithmetic when
    arrays are tiny. It already merges small loops by marking them `xla_cpu_small_call`; this puts
    the same mark on a whole call. Such a kernel cannot hold the scatters that batching would
    introduce, hence the loop. A large batch pays for its scheduling, and is vectorised. Other
    devices get `function` unchanged.

    `function` takes and returns pytrees of arrays, and its first output must be used. `branching`,
    if given, computes the same with conditionals. It is used in the kernel, where they skip work.
    """
    if not cpu_hints_apply():
        return function

    @jax.jit
    def call(*args: Any) -> Any:
        # XLA aborts on a kernel with an unused argument, so all of them are also results.
        return (branching or function)(*args), jax.lax.optimization_barrier(args)

    def marked(*args: Any) -> Any:
        results, _ = call(*args)
        leaves, structure = jax.tree.flatten(results)
        # Metadata on a value lands on the operation that produced it: the call.
        leaves[0] = set_xla_metadata(leaves[0], xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(structure, leaves)

    return row_by_row(function, branching=marked)


def row_by_row(function: Callable[..., Any], branching: Callable[..., Any]) -> Callable[..., Any]:
    """On CPU, run `branching` in place of `function`, and a small batch of it as a loop.

    The two compute the same. `vmap` runs both sides of every conditional, so a few rows are faster
    one after another. A large batch, and any other device, gets `function`.
    """
    if not on_cpu():
        return function
    alone = custom_vmap(branching)

    @alone.def_vmap
    def batched(size: int, is_batched: list[Any], *args: Any) -> tuple[Any, Any]:
        args = _with_batch_axis(args, tuple(is_batched), size)
        if size > _LARGEST_LOOP:
            results = jax.vmap(function)(*args)
        else:
            results = jax.lax.map(lambda row: alone(*row), args)
        results_are_batched = jax.tree.map(lambda _: True, results)
        return results, results_are_batched

    return alone


def outside_traces() -> contextlib.AbstractContextManager[Any]:
    """While this is open, JAX computes at once, even if a caller is being traced."""
    return jax.core.eval_context()  # pyright: ignore[reportAttributeAccessIssue]


def _with_batch_axis(tree: Any, is_batched: Any, size: int) -> Any:
    """The tree with a leading axis of `size` on each array that `vmap` has not given one."""

    def broadcast(array: jax.Array, has_axis: bool) -> jax.Array:
        return array if has_axis else jax.lax.broadcast(array, (size,))

    return jax.tree.map(broadcast, tree, is_batched)
