"""Addresses, and what hashed tables have in common."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, UInt32

from ptq._core.checks import check_actions, check_shape
from ptq._core.mesh import replicated
from ptq._core.trees import replace
from ptq.transient.base import AbstractStore

T = TypeVar("T", bound="AbstractTable")

# Stored values are true values over the scale. This range keeps them far from float32's limits.
_MIN_SCALE = 2.0**-32
_MAX_SCALE = 2.0**32


class Address(eqx.Module):
    """Where an observation lives: a bin in each table, and a tag that tells it from neighbours."""

    bins: Int[Array, "*batch tables"]
    tag: UInt32[Array, "*batch"]

    def __init__(self, bins: Any, tag: Any) -> None:
        self.bins = jnp.asarray(bins, jnp.int32)
        self.tag = jnp.asarray(tag, jnp.uint32)
        if self.bins.ndim == 0:
            raise ValueError("`bins` has shape (), expected (tables,)")
        check_shape("tag", self.tag, self.bins.shape[:-1])


class AbstractTable(AbstractStore):
    """Tables of bins, addressed by `Address`.

    A true value is `scale * values[...]`, so that a decay touches one number and not the tables.

    A subclass declares the four fields below, and writes `get` and `update_batch`. `update` and
    `decay` come from this class. `get` must multiply by `scale`, and `update_batch` should write
    through `add_values`, which divides by it. A table that allots room writes `put` too.

    Attributes:
        values: The true values over `scale`. Any axes, such as slots, may lie before the actions.
        scale: The product of the decays that are not yet in `values`. It starts at 1.
        num_tables: How many bins an address names. It is static.
        num_bins: Bins in each table. It is static.

    Example:
        A table that is read by its median, to be given to `HashedMemory`:

        ```python
        class MedianTable(ptq.AbstractTable):
            values: jax.Array  # [tables, bins, actions]
            scale: jax.Array
            num_tables: int = eqx.field(static=True)
            num_bins: int = eqx.field(static=True)

            def get(self, address):
                self.check_address(address)
                rows = self.values[jnp.arange(self.num_tables), address.bins]
                return self.scale * jnp.median(rows, axis=0)

            def update_batch(self, addresses, actions, steps):
                amounts = jnp.broadcast_to(steps[:, None], addresses.bins.shape)
                return self.add_values(addresses.bins, actions, amounts)
        ```
    """

    values: eqx.AbstractVar[Float[Array, "tables bins *slots actions"]]
    scale: eqx.AbstractVar[Float[Array, ""]]
    num_tables: eqx.AbstractVar[int]
    num_bins: eqx.AbstractVar[int]

    @property
    def true_values(self) -> Float[Array, "tables bins ..."]:
        """What the tables hold now. The field `values` leaves out the decays still in `scale`."""
        return self.scale * self.values

    def update(
        self: T, address: Address, action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]
    ) -> T:
        self.check_address(address)
        return self.update_batch(as_batch(address), as_batch(action), as_batch(step))

    def decay(self: T, factor: Real[ArrayLike, ""]) -> T:
        def scale_is_extreme(carry: tuple[Array, Array]) -> Array:
            _, scale = carry
            return (scale < _MIN_SCALE) | (scale > _MAX_SCALE)

        def move_scale_into_values(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            values, scale = carry
            return values * scale, jnp.ones_like(scale)

        scale = self.scale * jnp.asarray(factor, jnp.float32)
        # A loop that runs at most once. Unlike `cond`, it copies nothing and stays lazy in `vmap`.
        values, scale = jax.lax.while_loop(
            scale_is_extreme, move_scale_into_values, (self.values, scale)
        )
        return replace(self, values=values, scale=scale)

    def check_address(self, address: Address, num_envs: int | None = None) -> None:
        """Raise unless this is one address for these tables, or a batch of `num_envs` of them."""
        expected = (self.num_tables,) if num_envs is None else (num_envs, self.num_tables)
        check_shape("address.bins", address.bins, expected)

    def add_values(
        self: T,
        bins: Int[Array, "envs tables"],
        actions: Int[Array, " envs"],
        amounts: Float[Array, "envs tables *slots"],
    ) -> T:
        """Add `amounts` to the true values of `actions` in `bins`.

        Amounts that collide are summed first and written once, since the order of a scatter's
        additions, and so its rounding, is not fixed on a GPU.
        """
        check_actions(actions, self.values.shape[-1])
        # Each device holds the whole tables, and so must make every environment's write.
        bins, actions, amounts = replicated((bins, actions, amounts))

        # At [i, j, t]: environments i and j write to the same cell of table t.
        same_action = actions[:, None] == actions
        collide = same_bin(bins) & same_action[:, :, None]
        # At the default precision, a GPU would round the amounts to fewer bits.
        totals = jnp.einsum(
            "ijt,jt...->it...", collide.astype(jnp.float32), amounts, precision="highest"
        )

        # The first environment at a cell writes the total.
        is_first = ~(collide & earlier(len(actions))).any(axis=1)
        bins = self.bins_to_write(bins, is_first)
        cells = self.values.at[jnp.arange(self.num_tables), bins, ..., actions[:, None]]
        values = cells.add(totals / self.scale, mode="drop", unique_indices=True)
        return replace(self, values=values)

    def bins_to_write(
        self, bins: Int[Array, "envs tables"], writes: Bool[Array, "envs tables"]
    ) -> Int[Array, "envs tables"]:
        """`bins` where `writes` is set, and elsewhere bins past the last, where writes are dropped.

        Those differ too, since a deterministic GPU serialises a scatter whose indices may repeat.
        """
        return jnp.where(writes, bins, self.num_bins + jnp.arange(len(bins))[:, None])


def as_batch(tree: Any) -> Any:
    """A batch of one."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)


def same_bin(bins: Int[Array, "envs tables"]) -> Bool[Array, "envs envs tables"]:
    """Whether environments i and j have the same bin in table t, at [i, j, t]."""
    return bins[:, None] == bins[None, :]


def earlier(num_envs: int) -> Bool[Array, "envs envs 1"]:
    """Whether environment j comes before environment i, at [i, j]."""
    return jnp.tri(num_envs, k=-1, dtype=bool)[:, :, None]
