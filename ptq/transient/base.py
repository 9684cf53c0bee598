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

    def get_as_if_put(self, address: Any) -> Float[Array, " actions"]:
        """What `get` would give after a `put`, as it does for an agent that acts in training."""
        return self.put(address).get(address)

    def report(self: S) -> tuple[S, dict[str, Float[Array, ""]]]:
        """Named metrics since the last report, and the store with its tallies cleared."""
        return self, {}

    def put_batch(self: S, addresses: Any, mask: Bool[ArrayLike, " envs"]) -> S:
        """`put` the addresses where `mask` is set, in order."""
        if type(self).put is AbstractStore.put:  # Spare the compiled step a loop that does nothing.
            return self
        # A loop carries only arrays, and a user's store may hold other leaves too.
        arrays, static = eqx.partition(self, eqx.is_array)
        rows = jnp.flatnonzero(mask, size=jnp.size(mask))

        def put(turn: Array, arrays: Any) -> Any:
            address = jax.tree.map(lambda leaf: leaf[rows[turn]], addresses)
            store = eqx.combine(arrays, static).put(address)
            return eqx.filter(store, eqx.is_array)

        arrays = jax.lax.fori_loop(0, jnp.sum(mask), put, arrays)
        return eqx.combine(arrays, static)

    def update_batch(
        self: S, addresses: Any, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> S:
        """`update` each address, in order."""

        def update(store: S, row: tuple[Any, Array, Array]) -> tuple[S, None]:
            address, action, step = row
            return store.update(address, action, step), None

        store, _ = scan(update, self, (addresses, actions, steps))
        return store


class AbstractTransient(AbstractStore):
    """The fast part of a value function: a store that can address observations."""

    @abc.abstractmethod
    def address(self, obs: Shaped[ArrayLike, "..."]) -> Any:
        """A pytree of arrays that stands for `obs` in the other methods.

        An agent computes it once per observation and keeps it for the rollout, so it must not
        depend on anything that learning changes. `AbstractOnlineTransient` can lift that.
        """
