"""Addresses, and what hashed tables have in common."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, UInt32

from ptq._core.checks import check_shape
from ptq._core.mesh import replicated
from ptq._core.trees import replace
from ptq.transient.base import AbstractStore

T = TypeVar("T", bound="AbstractTable")

# Stored values are true values over the scale. This range keeps them far from float32's limits.
_SCALE_RANGE = (2.0**-32, 2.0**32)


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
        self._check(address)
        return self.update_batch(*as_batch((address, action, step)))

    def decay(self: T, factor: Real[ArrayLike, ""]) -> T:
        def out_of_range(pair: tuple[Array, Array]) -> Array:
            return (pair[1] < _SCALE_RANGE[0]) | (pair[1] > _SCALE_RANGE[1])

        # A loop that runs at most once. Unlike `cond`, it copies nothing and stays lazy in `vmap`.
        values, scale = jax.lax.while_loop(
            out_of_range,
            lambda pair: (pair[0] * pair[1], jnp.ones_like(pair[1])),
            (self.values, self.scale * jnp.asarray(factor, jnp.float32)),
        )
        return replace(self, values=values, scale=scale)

    def _check(self, address: Address, *batch: int) -> None:
        check_shape("address.bins", address.bins, (*batch, self.num_tables))

    def _add(
        self: T,
        bins: Int[Array, "envs tables"],
        actions: Int[Array, " envs"],
        amounts: Float[Array, "envs tables *slots"],
    ) -> T:
        """Add `amounts` to the true values of `actions` in `bins`.

        Amounts that collide are summed first and written once, since the order of a scatter's
        additions, and so its rounding, is not fixed on a GPU.
        """
        bins, actions, amounts = replicated((bins, actions, amounts))
        collide = same_bin(bins) & (actions[:, None] == actions)[:, :, None]
        totals = jnp.einsum(
            "ijt,jt...->it...", collide.astype(jnp.float32), amounts, precision="highest"
        )
        first = ~(collide & earlier(len(actions))).any(axis=1)
        bins = jnp.where(first, bins, self.num_bins)
        cells = self.values.at[jnp.arange(self.num_tables), bins, ..., actions[:, None]]
        return replace(self, values=cells.add(totals / self.scale, mode="drop"))


def as_batch(tree: Any) -> Any:
    """A batch of one."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)


def same_bin(bins: Int[Array, "envs tables"]) -> Bool[Array, "envs envs tables"]:
    return bins[:, None] == bins[None, :]


def earlier(num_envs: int) -> Bool[Array, "envs envs 1"]:
    """Whether environment j comes before environment i, at [i, j]."""
    return jnp.tri(num_envs, k=-1, dtype=bool)[:, :, None]
