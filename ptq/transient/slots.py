"""Slot tables: Algorithms 3 to 5 of the paper."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, UInt32

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.mesh import replicated
from ptq._core.trees import replace
from ptq.transient.table import AbstractTable, Address, as_batch, earlier, same_bin


class SlotTables(AbstractTable):
    """T tables of bins, each bin a least-recently-put cache of tagged action values.

        Q_T(s, a) = Σ_tables Σ_slots w · value[a]        update: value[a] += w · step / T

    In the address's bin, w is ρ for the slot with its tag and (1 − ρ)/n for each of the n other
    occupied slots. A slot alone in its bin has w = 1, where the paper's pseudocode gives ρ. A table
    without the tag has w = 0 throughout.

    A slot's age is its rank in its bin, 0 for the latest put, and `num_slots` while it is empty.
    There is no clock, so nothing can overflow.

    To look at the tables, read `true_values`. The field `values` is those over `scale`, which
    gathers the decays, and so it can be far too large.
    """

    values: Float[Array, "tables bins slots actions"]
    tags: UInt32[Array, "tables bins slots"]
    ages: Int[Array, "tables bins slots"]
    scale: Float[Array, ""]
    rho: Float[Array, ""]
    occupied: UInt32[Array, ""]
    tally: UInt32[Array, "3"]  # Puts, hits and evictions since the last report, over all tables.
    num_tables: int = eqx.field(static=True)
    num_bins: int = eqx.field(static=True)
    num_slots: int = eqx.field(static=True)

    def __init__(
        self, num_tables: Size, num_bins: Size, num_slots: Size, num_actions: Size, rho: ArrayLike
    ) -> None:
        self.num_tables = as_size("num_tables", num_tables)
        self.num_bins = as_size("num_bins", num_bins)
        self.num_slots = as_size("num_slots", num_slots)
        self.rho = as_rate("rho", rho, high=1)
        shape = (self.num_tables, self.num_bins, self.num_slots)
        self.values = jnp.zeros((*shape, as_size("num_actions", num_actions)), jnp.float32)
        self.tags = jnp.zeros(shape, jnp.uint32)
        self.ages = jnp.full(shape, self.num_slots, jnp.int32)
        self.scale = jnp.ones((), jnp.float32)
        self.occupied = jnp.zeros((), jnp.uint32)
        self.tally = jnp.zeros(3, jnp.uint32)

    def get(self, address: Address) -> Float[Array, " actions"]:
        self._check(address)
        values = self.values[jnp.arange(self.num_tables), address.bins]
        return self.scale * (self._weights(address)[:, :, None] * values).sum(axis=(0, 1))

    def put(self, address: Address) -> "SlotTables":
        """Refresh the tag's age, or give it the first empty slot, or else the oldest.

        A new slot starts at the mean of the bin's other occupied slots, or at 0 if there are none.
        """
        self._check(address)
        return self._put_apart(as_batch(address), jnp.ones((1, self.num_tables), bool))

    def put_batch(self, addresses: Address, mask: Bool[ArrayLike, " envs"]) -> "SlotTables":
        """The result of putting in order, in as many rounds as the busiest bin has addresses."""
        addresses, mask = replicated((addresses, jnp.asarray(mask)))
        self._check(addresses, len(mask))
        ahead = same_bin(addresses.bins) & earlier(len(mask)) & mask[None, :, None]
        # Straight after the same tag in its bin, a put is a hit that changes nothing.
        previous = jnp.where(ahead, jnp.arange(len(mask))[:, None], -1).max(axis=1)
        repeat = (previous >= 0) & (addresses.tag[previous] == addresses.tag[:, None])
        repeats = (repeat & mask[:, None]).sum(dtype=jnp.uint32)
        rank = jnp.where(mask[:, None] & ~repeat, (ahead & ~repeat).sum(axis=1), -1)
        return jax.lax.fori_loop(
            0,
            rank.max() + 1,
            lambda turn, tables: tables._put_apart(addresses, rank == turn),
            replace(self, tally=self.tally + repeats * jnp.array([1, 1, 0], jnp.uint32)),
        )

    def update_batch(
        self, addresses: Address, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> "SlotTables":
        self._check(addresses, jnp.size(actions))
        shares = jnp.asarray(steps, jnp.float32)[:, None, None] / self.num_tables
        amounts = jax.vmap(self._weights)(addresses) * shares
        return self._add(addresses.bins, jnp.asarray(actions), amounts)

    def report(self) -> tuple["SlotTables", dict[str, Float[Array, ""]]]:
        """The shares of puts that found their tag or evicted another, and of slots in use."""
        puts, hits, evictions = self.tally.astype(jnp.float32)
        return replace(self, tally=jnp.zeros_like(self.tally)), {
            "hit_rate": hits / jnp.maximum(puts, 1),
            "occupancy": self.occupied.astype(jnp.float32) / float(self.tags.size),
            "eviction_rate": evictions / jnp.maximum(puts, 1),
        }

    def _weights(self, address: Address) -> Float[Array, "tables slots"]:
        rows = jnp.arange(self.num_tables), address.bins
        occupied = self.ages[rows] < self.num_slots
        match = occupied & (self.tags[rows] == address.tag)
        others = occupied.sum(axis=1, keepdims=True, dtype=jnp.float32) - 1
        own = jnp.where(others > 0, self.rho, 1.0)
        weights = jnp.where(match, own, (1 - self.rho) / jnp.maximum(others, 1))
        return jnp.where(occupied & match.any(axis=1, keepdims=True), weights, 0.0)

    def _put_apart(self, addresses: Address, active: Bool[Array, "envs tables"]) -> "SlotTables":
        """Put at once the active addresses, no two of which share a bin."""
        tables = jnp.arange(self.num_tables)
        ages = self.ages[tables, addresses.bins]
        occupied = ages < self.num_slots
        match = occupied & (self.tags[tables, addresses.bins] == addresses.tag[:, None, None])
        slot = jnp.argmax(jnp.where(match, self.num_slots + 1, ages), axis=-1)
        chosen = jnp.arange(self.num_slots) == slot[..., None]
        age = jnp.where(chosen, ages, 0).max(axis=-1)

        others = (occupied & ~chosen)[..., None]
        total = jnp.where(others, self.values[tables, addresses.bins], 0.0).sum(axis=-2)
        mean = total / jnp.maximum(others.sum(axis=-2, dtype=jnp.float32), 1)
        ages = jnp.where(chosen, 0, jnp.where(ages < age[..., None], ages + 1, ages))

        new = active & ~match.any(axis=-1)
        fills = new & (age == self.num_slots)
        tally = jnp.stack([active, active & ~new, new & ~fills]).sum((1, 2), dtype=jnp.uint32)
        # Writes to the bin past the last one are dropped.
        touched = tables, jnp.where(active, addresses.bins, self.num_bins)
        written = tables, jnp.where(new, addresses.bins, self.num_bins), slot
        return replace(
            self,
            values=self.values.at[written].set(mean, mode="drop"),
            tags=self.tags.at[written].set(addresses.tag[:, None], mode="drop"),
            ages=self.ages.at[touched].set(ages, mode="drop"),
            occupied=self.occupied + fills.sum(dtype=jnp.uint32),
            tally=self.tally + tally,
        )
