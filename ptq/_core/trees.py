"""Small pytree helpers."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ptq._core.branches import seldom

T = TypeVar("T")


def replace(module: T, **fields: Any) -> T:
    """A copy of a module with some fields changed. The module passed in stays as it is.

    This is how a part that learns returns its next self. `dataclasses.replace` would call
    `__init__`, which for most parts takes sizes and a key, and not the fields. `eqx.tree_at` cannot
    change a static field. This calls no constructor, and so checks no value: inside the training
    loop, a new array must have the shape and type of the old one.

    Args:
        module: An Equinox module, or any other dataclass.
        fields: The new values, by the names of their fields. The other fields are shared with
            `module`, and no array is copied.

    Raises:
        AttributeError: The module has no field of such a name.

    Example:
        ```python
        class Mean(eqx.Module):
            total: jax.Array
            count: ptq.Counter

            def add(self, x):
                return ptq.replace(self, total=self.total + x, count=self.count.add(1))
        ```
    """
    changed = copy.copy(module)
    for name, value in fields.items():
        getattr(changed, name)  # A misspelt field raises here.
        object.__setattr__(changed, name, value)  # The module's own method refuses: it is frozen.
    return changed


def strongly_typed(tree: T) -> T:
    """Drop weak types, which a checkpoint does not keep and which change the compiled program."""

    def cast(leaf: Any) -> Any:
        # A PRNG key is an array without this attribute.
        if isinstance(leaf, jax.Array) and getattr(leaf, "weak_type", False):
            return jnp.asarray(leaf, leaf.dtype)
        return leaf

    return jax.tree.map(cast, tree)


def scan(step: Any, carry: T, xs: Any) -> tuple[T, Any]:
    """`lax.scan` over a carry that may hold other leaves than arrays, as users' modules do."""
    arrays, static = eqx.partition(carry, eqx.is_array)

    def on_arrays(arrays: Any, x: Any) -> tuple[Any, Any]:
        carry, y = step(eqx.combine(arrays, static), x)
        return eqx.filter(carry, eqx.is_array), y

    arrays, ys = jax.lax.scan(on_arrays, arrays, xs)
    return eqx.combine(arrays, static), ys


def cond(needed: Bool[Array, ""], change: Callable[[T], T], tree: T) -> T:
    """`change(tree)` if needed and otherwise `tree`, which may hold other leaves than arrays."""
    arrays, static = eqx.partition(tree, eqx.is_array)

    def changed(arrays: Any) -> Any:
        return eqx.filter(change(eqx.combine(arrays, static)), eqx.is_array)

    return eqx.combine(seldom(needed, changed, arrays), static)


def learn_if(
    ready: Bool[Array, ""] | bool, learn: Callable[[T], tuple[T, Any]], tree: T
) -> tuple[T, Any]:
    """`learn(tree)`, which gives a tree and metrics. If not ready, `tree` and metrics of zero."""
    if ready is True:  # Known while tracing, so the program needs no branch.
        return learn(tree)
    jitted = eqx.filter_jit(learn)  # Traced once, for the shapes and for the call.
    _, metric_shapes = eqx.filter_eval_shape(jitted, tree)
    zeros = jax.tree.map(jnp.zeros_like, metric_shapes)

    def learn_from_pair(pair: tuple[T, Any]) -> tuple[T, Any]:
        tree, _ = pair
        return jitted(tree)

    return cond(jnp.asarray(ready), learn_from_pair, (tree, zeros))


def redo_rows(
    needed: Bool[Array, " rows"], make: Callable[[Array, T], T], batch: T, pool: int
) -> T:
    """`batch` with `make(row, batch)` in each needed row, computed `pool` rows at a time.

    A `where` would compute `make` for every row. This pays only for the rows that need it.
    """
    size = len(needed)

    def any_pending(carry: tuple[Array, T]) -> Bool[Array, ""]:
        pending, _ = carry
        return pending.any()

    def redo_some(carry: tuple[Array, T]) -> tuple[Array, T]:
        pending, batch = carry
        if pool == 1:
            rows = jnp.argmax(pending)
            fresh = make(rows, batch)
        else:
            # Spare places point past the end, where writes are dropped, and each to another row.
            rows = jnp.flatnonzero(pending, size=min(pool, size), fill_value=size)
            rows = jnp.where(rows < size, rows, size + jnp.arange(len(rows)))
            fresh = jax.vmap(make, in_axes=(0, None))(rows % size, batch)

        def write(old: Array, new: Array | bool) -> Array:
            return old.at[rows].set(new, mode="drop", unique_indices=True)

        return write(pending, False), jax.tree.map(write, batch, fresh)

    def redo_the_only_row(batch: T) -> T:
        _, redone = redo_some((needed, batch))
        return redone

    if size == 1:  # XLA knows the row, and would lift its work out of a loop to do it always.
        return seldom(needed[0], redo_the_only_row, batch)
    _, redone = jax.lax.while_loop(any_pending, redo_some, (needed, batch))
    return redone


class NonTrainable(eqx.Module):
    """Base class for a part of a permanent learner that optimisers must leave alone."""


def split_trainable(model: T) -> tuple[T, T]:
    """The floating-point arrays outside any `NonTrainable`, and everything else."""
    return eqx.partition(model, eqx.is_inexact_array, is_leaf=_is_non_trainable)


def join_trainable(parameters: T, rest: T) -> T:
    """The inverse of `split_trainable`."""
    return eqx.combine(parameters, rest, is_leaf=_is_non_trainable)


def scale_trainable(model: T, factor: Any) -> T:
    """The model with every trainable parameter multiplied by `factor`."""
    parameters, rest = split_trainable(model)
    scaled = jax.tree.map(lambda leaf: leaf * factor, parameters)
    return join_trainable(scaled, rest)


def toward(target: T, model: T, share: Any) -> T:
    """A Polyak update of a target network: θ′ ← θ′ + share · (θ − θ′).

    What is not trained, such as a norm's statistics, is copied from the model.
    """
    target_parameters, _ = split_trainable(target)
    parameters, rest = split_trainable(model)
    moved = jax.tree.map(lambda old, new: old + share * (new - old), target_parameters, parameters)
    return join_trainable(moved, rest)


def _is_non_trainable(node: Any) -> bool:
    return isinstance(node, NonTrainable)
