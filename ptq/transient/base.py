"""What every transient learner offers."""

import abc
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from ptq._core.trees import scan

S = TypeVar("S", bound="AbstractStore")


class AbstractStore(eqx.Module):
    """Action values held under addresses. Methods that learn return a new store.

    A subclass writes `get`, `update` and `decay` for one address. The batched forms, whose
    addresses have a leading axis of environments, are derived from those; override them for speed.
    """

    @abc.abstractmethod
    def get(self, address: Any) -> Float[Array, " actions"]:
        """Q_T(s, ·)."""

    @abc.abstractmethod
    def update(self: S, address: Any, action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]) -> S:
        """Move Q_T(s, action) by `step`, which is α·δ."""

    @abc.abstractmethod
    def decay(self: S, factor: Real[ArrayLike, ""]) -> S:
        """Multiply all values by `factor`."""

    def put(self: S, address: Any) -> S:
        """Make room for an address that has just been seen. By default there is nothing to do."""
        return self

    def report(self: S) -> tuple[S, dict[str, Float[Array, ""]]]:
        """Named metrics since the last report, and the store with its tallies cleared."""
        return self, {}

    def put_batch(self: S, addresses: Any, mask: Bool[ArrayLike, " envs"]) -> S:
        """`put` the addresses where `mask` is set, in order."""
        if type(self).put is AbstractStore.put:
            return self
        arrays, static = eqx.partition(self, eqx.is_array)
        order = jnp.flatnonzero(mask, size=jnp.size(mask))

        def put(turn: Array, arrays: Any) -> Any:
            address = jax.tree.map(lambda leaf: leaf[order[turn]], addresses)
            return eqx.filter(eqx.combine(arrays, static).put(address), eqx.is_array)

        return eqx.combine(jax.lax.fori_loop(0, jnp.sum(mask), put, arrays), static)

    def update_batch(
        self: S, addresses: Any, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> S:
        """`update` each address, in order."""
        return scan(lambda store, x: (store.update(*x), None), self, (addresses, actions, steps))[0]


class AbstractTransient(AbstractStore):
    """The fast part of a value function: a store that can address observations."""

    @abc.abstractmethod
    def address(self, obs: Shaped[ArrayLike, "..."]) -> Any:
        """A pytree of arrays that stands for `obs` in the other methods.

        An agent computes it once per observation and keeps it for the rollout, so it must not
        depend on anything that learning changes.
        """
