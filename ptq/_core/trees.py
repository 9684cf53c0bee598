"""Small pytree helpers."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

T = TypeVar("T")


def replace(module: T, **fields: Any) -> T:
    """A copy of a module with some fields changed, whatever its `__init__` takes."""
    module = copy.copy(module)
    for name, value in fields.items():
        getattr(module, name)  # A misspelt field raises here.
        object.__setattr__(module, name, value)
    return module


def strongly_typed(tree: T) -> T:
    """Drop weak types, which a checkpoint does not keep and which change the compiled program."""

    def cast(leaf: Any) -> Any:
        weak = isinstance(leaf, jax.Array) and getattr(leaf, "weak_type", False)  # Keys have none.
        return jnp.asarray(leaf, leaf.dtype) if weak else leaf

    return jax.tree.map(cast, tree)


def scan(step: Any, carry: T, xs: Any) -> tuple[T, Any]:
    """`lax.scan` over a carry that may hold other leaves than arrays, as users' modules do."""
    arrays, static = eqx.partition(carry, eqx.is_array)

    def on_arrays(arrays: Any, x: Any) -> tuple[Any, Any]:
        carry, y = step(eqx.combine(arrays, static), x)
        return eqx.filter(carry, eqx.is_array), y

    arrays, ys = jax.lax.scan(on_arrays, arrays, xs)
    return eqx.combine(arrays, static), ys


def cond(needed: Array, change: Callable[[T], T], tree: T) -> T:
    """`change(tree)` if needed and otherwise `tree`, which may hold other leaves than arrays."""
    arrays, static = eqx.partition(tree, eqx.is_array)

    def on_arrays(arrays: Any) -> Any:
        return eqx.filter(change(eqx.combine(arrays, static)), eqx.is_array)

    return eqx.combine(jax.lax.cond(needed, on_arrays, lambda arrays: arrays, arrays), static)


def learn_if(ready: Array | bool, learn: Callable[[T], tuple[T, Any]], tree: T) -> tuple[T, Any]:
    """`learn(tree)`, which gives a tree and metrics. If not ready, `tree` and metrics of zero."""
    if ready is True:
        return learn(tree)
    learn = eqx.filter_jit(learn)  # Traced once, for the shapes and for the call.
    zeros = jax.tree.map(jnp.zeros_like, eqx.filter_eval_shape(learn, tree)[1])
    return cond(jnp.asarray(ready), lambda pair: learn(pair[0]), (tree, zeros))


def redo_rows(needed: Array, make: Callable[[Array, T], T], batch: T, pool: int) -> T:
    """`batch` with `make(row, batch)` in each needed row, computed `pool` rows at a time."""
    size = len(needed)

    def redo(carry: tuple[Array, T]) -> tuple[Array, T]:
        pending, batch = carry
        if pool == 1:
            rows = jnp.argmax(pending)
            fresh = make(rows, batch)
        else:  # Spare places point past the end, where writes are dropped.
            rows = jnp.flatnonzero(pending, size=min(pool, size), fill_value=size)
            fresh = jax.vmap(make, (0, None))(rows % size, batch)
        batch = jax.tree.map(lambda xs, x: xs.at[rows].set(x, mode="drop"), batch, fresh)
        return pending.at[rows].set(False, mode="drop"), batch

    if size == 1:  # XLA knows the row, and would lift its work out of a loop to do it always.
        return jax.lax.cond(needed[0], lambda: redo((needed, batch))[1], lambda: batch)
    return jax.lax.while_loop(lambda carry: carry[0].any(), redo, (needed, batch))[1]


class NonTrainable(eqx.Module):
    """Base class for a part of a permanent learner that optimisers must leave alone."""


def split_trainable(model: T) -> tuple[T, T]:
    """The floating-point arrays outside any `NonTrainable`, and everything else."""
    return eqx.partition(
        model, eqx.is_inexact_array, is_leaf=lambda node: isinstance(node, NonTrainable)
    )


def join_trainable(parameters: T, rest: T) -> T:
    """The inverse of `split_trainable`."""
    return eqx.combine(parameters, rest, is_leaf=lambda node: isinstance(node, NonTrainable))


def scale_trainable(model: T, factor: Any) -> T:
    """The model with every trainable parameter multiplied by `factor`."""
    parameters, rest = split_trainable(model)
    return join_trainable(jax.tree.map(lambda leaf: leaf * factor, parameters), rest)


def toward(target: T, model: T, share: Any) -> T:
    """A target copy, moved a share of the way to its model. It takes the model's statistics."""
    (old, _), (new, rest) = split_trainable(target), split_trainable(model)
    return join_trainable(jax.tree.map(lambda a, b: a + share * (b - a), old, new), rest)
