"""Work that is not always needed, on each kind of device.

A CPU skips it with a branch. On an accelerator the host must fetch the condition before it can send
more work, so what may be needed at any step is always computed, and then selected. Work that is
heavy and seldom needed keeps its branch, which `vmap` must not turn into a selection.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Shaped

T = TypeVar("T")

# A context of JAX's, so that `jit` does not reuse what it traced for the other kind of device.
_AS_ON_ACCELERATOR = jax.make_user_context(default_value=False)


def on_cpu() -> bool:
    """Whether code that is being traced should be shaped for a CPU."""
    return jax.default_backend() == "cpu" and not _AS_ON_ACCELERATOR.value


def as_on_accelerator() -> contextlib.AbstractContextManager[Any]:
    """While this is open, a CPU runs the code that an accelerator would."""
    return _AS_ON_ACCELERATOR(True)


def choose(needed: Bool[Array, ""], if_so: Callable[[], T], if_not: Callable[[], T]) -> T:
    """`lax.cond` for light work, which an accelerator does both ways."""
    if on_cpu():
        # `cond` hashes its branches, and a module's bound method would hash its arrays.
        return jax.lax.cond(needed, functools.partial(if_so), functools.partial(if_not))
    return _select(needed, if_so(), if_not())


def seldom(needed: Bool[Array, ""], change: Callable[[T], T], arrays: T) -> T:
    """`change(arrays)` if needed, for heavy work. Under `vmap`, it runs if any seed needs it."""
    if on_cpu():  # Its seeds take turns.
        return jax.lax.cond(needed, change, lambda arrays: arrays, arrays)

    def change_where_needed(arrays: T) -> T:
        return _select(needed, change(arrays), arrays)

    return jax.lax.cond(most_in_batch(needed), change_where_needed, lambda arrays: arrays, arrays)


@custom_vmap
def most_in_batch(value: Shaped[Array, ""]) -> Shaped[Array, ""]:
    """The value itself, and under `vmap` the largest of the batch, which is one value for all.

    A condition or a loop's bound that is made from it is not batched. A batched one would run both
    branches, or copy the loop's whole state at every turn.
    """
    return value


@most_in_batch.def_vmap
def _most_of_rows(size: int, is_batched: list[bool], values: Array) -> tuple[Array, bool]:
    return most_in_batch(values.max()), False  # There may be another `vmap` around this one.


def only_if(needed: Bool[Array, ""], function: Callable[[], T], known: T) -> T:
    """`choose` within one environment. Under `vmap`, a CPU skips the work unless a row needs it."""
    return choose(most_in_batch(needed), lambda: _select(needed, function(), known), lambda: known)


def _select(needed: Bool[Array, ""], if_so: T, if_not: T) -> T:
    def select(one: Array, other: Array) -> Array:
        return one if one is other else jnp.where(needed, one, other)

    return jax.tree.map(select, if_so, if_not)
