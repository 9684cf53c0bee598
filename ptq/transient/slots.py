"""Slot tables: Algorithms 3 to 5 of the paper."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, UInt32

from ptq._core.branches import most_in_batch, on_cpu
from ptq._core.checks import Size, as_rate, as_size
from ptq._core.mesh import replicated
from ptq._core.room import require_room
from ptq._core.trees import replace
from ptq.transient.table import AbstractTable, Address, as_batch, earlier, same_bin

_FEW = 16  # Up to this many environments, an accelerator makes a round of puts for each.


class SlotTables(AbstractTable):
    """The paper's slot memory: hash tables whose bins are caches of tagged action values.

    There are T tables. A full bin evicts the slot that was put least recently.

        Q_T(s, a) = Σ_tables Σ_slots w · value[a]        update: value[a] += w · step / T

    In the address's bin, w is ρ for the slot with its tag and (1 − ρ)/n for each of the n other
    occupied slots. A slot alone in its bin has w = 1, where the paper's pseudocode gives ρ. A table
    without the tag has w = 0 throughout.

    A slot's age is its rank in its bin, 0 for the latest put, and `num_slots` while it is empty.
    There is no clock, so nothing can overflow.

    To look at the tables, read `true_values`. The field `values` is those over `scale`, which
    gathers the decays, and so it can be far too large.

    Args:
        num_tables: T.
        num_bins: Bins in each table.
        num_slots: Slots in each bin.
        num_actions: Number of action values.
        rho: ρ, the weight of an observation's own slot.

    Example:
        ```python
        tables = ptq.SlotTables(num_tables=2, num_bins=8, num_slots=4, num_actions=3, rho=0.85)
        address = ptq.Address(bins=[5, 1], tag=42)
        tables = tables.put(address).update(address, action=0, step=1.0)
        tables.get(address)  # [1, 0, 0]
        ```
    """

    values: Float[Array, "tables bins slots actions"]
    tags: UInt32[Array, "tables bins slots"]
    ages: Int[Array, "tables bins slots"]
    scale: Float[Array, ""]
    rho: Float[Array, ""]
    occupied: UInt32[Array, ""]  # Slots in use, counted so that a report need not read the tables.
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
        num_actions = as_size("num_actions", num_actions)
        shape = (self.num_tables, self.num_bins, self.num_slots)
        require_room("the slots' values", (*shape, num_actions))
        self.values = jnp.zeros((*shape, num_actions), jnp.float32)
        self.tags = jnp.zeros(shape, jnp.uint32)
        self.ages = jnp.full(shape, self.num_slots, jnp.int32)
        self.scale = jnp.ones((), jnp.float32)
        self.occupied = jnp.zeros((), jnp.uint32)
        self.tally = jnp.zeros(3, jnp.uint32)

    def get(self, address: Address) -> Float[Array, " actions"]:
        self.check_address(address)
        values = self.values[jnp.arange(self.num_tables), address.bins]
        weighted = self._weights(address)[:, :, None] * values
        return self.scale * weighted.sum(axis=(0, 1))

    def get_as_if_put(self, address: Address) -> Float[Array, " actions"]:
        # A put reads and writes only the address's bins, so a copy of those stands for the tables.
        self.check_address(address)
        own_bins = jnp.arange(self.num_tables), address.bins
        excerpt = replace(
            self,
            values=self.values[own_bins][:, None],
            tags=self.tags[own_bins][:, None],
            ages=self.ages[own_bins][:, None],
            num_bins=1,
        )
        address = Address(bins=jnp.zeros_like(address.bins), tag=address.tag)
        return excerpt.put(address).get(address)

    def put(self, address: Address) -> "SlotTables":
        """Refresh the tag's age, or give it the first empty slot, or else the oldest.

        A new slot starts at the mean of the bin's other occupied slots, or at 0 if there are none.
        """
        self.check_address(address)
        every_table = jnp.ones((1, self.num_tables), bool)
        return self._put_in_distinct_bins(as_batch(address), active=every_table)

    def put_batch(self, addresses: Address, mask: Bool[ArrayLike, " envs"]) -> "SlotTables":
        """The result of putting in order, in as many rounds as the busiest bin has addresses.

        Puts to different bins do not affect each other. So round k makes the k-th put of every bin
        at once, which takes far fewer rounds than there are environments.
        """
        # Each device holds the whole tables, and so must make every environment's put.
        addresses, mask = replicated((addresses, jnp.asarray(mask)))
        num_envs = len(mask)
        self.check_address(addresses, num_envs)

        # At [i, j, t]: environment j puts into i's bin of table t, and does so before i.
        precedes = same_bin(addresses.bins) & earlier(num_envs) & mask[None, :, None]
        # At [i, t]: the last such environment, or −1.
        previous = jnp.where(precedes, jnp.arange(num_envs)[:, None], -1).max(axis=1)

        # Straight after the same tag in its bin, a put is a hit that changes nothing. It needs no
        # round, which matters when many environments are in the same state.
        is_repeat = (previous >= 0) & (addresses.tag[previous] == addresses.tag[:, None])
        num_repeats = (is_repeat & mask[:, None]).sum(dtype=jnp.uint32)
        put_and_hit = jnp.array([1, 1, 0], jnp.uint32)
        counted = replace(self, tally=self.tally + num_repeats * put_and_hit)

        # At [i, t]: the round in which the put is made, or −1 for none.
        puts_before = (precedes & ~is_repeat).sum(axis=1)
        rounds = jnp.where(mask[:, None] & ~is_repeat, puts_before, -1)

        def put_round(number: Array, tables: SlotTables) -> SlotTables:
            return tables._put_in_distinct_bins(addresses, active=rounds == number)

        if num_envs <= _FEW and not on_cpu():
            # Idle rounds cost an accelerator less than telling the host how many are needed.
            return jax.lax.fori_loop(0, num_envs, put_round, counted, unroll=min(num_envs, 4))
        return jax.lax.fori_loop(0, most_in_batch(rounds.max()) + 1, put_round, counted)

    def update_batch(
        self, addresses: Address, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> "SlotTables":
        self.check_address(addresses, num_envs=jnp.size(actions))
        shares = jnp.asarray(steps, jnp.float32)[:, None, None] / self.num_tables
        amounts = jax.vmap(self._weights)(addresses) * shares
        return self.add_values(bins=addresses.bins, actions=jnp.asarray(actions), amounts=amounts)

    def report(self) -> tuple["SlotTables", dict[str, Float[Array, ""]]]:
        """The shares of puts that found their tag or evicted another, and of slots in use."""
        puts, hits, evictions = self.tally.astype(jnp.float32)
        puts = jnp.maximum(puts, 1)
        metrics = {
            "hit_rate": hits / puts,
            "occupancy": self.occupied.astype(jnp.float32) / float(self.tags.size),
            "eviction_rate": evictions / puts,
        }
        return replace(self, tally=jnp.zeros_like(self.tally)), metrics

    def _weights(self, address: Address) -> Float[Array, "tables slots"]:
        """w, for each slot of the address's bins."""
        tables = jnp.arange(self.num_tables)
        occupied = self.ages[tables, address.bins] < self.num_slots
        has_tag = occupied & (self.tags[tables, address.bins] == address.tag)
        num_others = occupied.sum(axis=1, keepdims=True, dtype=jnp.float32) - 1

        own_weight = jnp.where(num_others > 0, self.rho, 1.0)
        other_weight = (1 - self.rho) / jnp.maximum(num_others, 1)
        weights = jnp.where(has_tag, own_weight, other_weight)
        bin_has_tag = has_tag.any(axis=1, keepdims=True)
        return jnp.where(occupied & bin_has_tag, weights, 0.0)

    def _put_in_distinct_bins(
        self, addresses: Address, active: Bool[Array, "envs tables"]
    ) -> "SlotTables":
        """Put at once the active addresses, no two of which share a bin."""
        # These are [envs, tables, slots]: the bin of each address in each table.
        tables = jnp.arange(self.num_tables)
        ages = self.ages[tables, addresses.bins]
        occupied = ages < self.num_slots
        has_tag = occupied & (self.tags[tables, addresses.bins] == addresses.tag[:, None, None])

        # An empty slot is older than any other, and the tag's own is made to seem older still. So
        # one argmax finds the tag, or else the first empty slot, or else the oldest.
        slot = jnp.argmax(jnp.where(has_tag, self.num_slots + 1, ages), axis=-1)
        chosen = jnp.arange(self.num_slots) == slot[..., None]
        chosen_age = jnp.where(chosen, ages, 0).max(axis=-1)  # A mask fuses, unlike a gather.

        # What the slot starts at, if it is new.
        others = (occupied & ~chosen)[..., None]
        others_total = jnp.where(others, self.values[tables, addresses.bins], 0.0).sum(axis=-2)
        num_others = others.sum(axis=-2, dtype=jnp.float32)
        others_mean = others_total / jnp.maximum(num_others, 1)

        # The slot becomes the youngest, and those that it overtakes move back by one.
        new_ages = jnp.where(ages < chosen_age[..., None], ages + 1, ages)
        new_ages = jnp.where(chosen, 0, new_ages)

        misses = active & ~has_tag.any(axis=-1)
        hits = active & ~misses
        fills = misses & (chosen_age == self.num_slots)
        evictions = misses & ~fills
        tally = jnp.stack([active, hits, evictions]).sum(axis=(1, 2), dtype=jnp.uint32)

        # Shapes are fixed, so every address writes, if only past the last bin.
        put_bins = (tables, self.bins_to_write(addresses.bins, active))
        new_slots = (tables, self.bins_to_write(addresses.bins, misses), slot)

        def write(array: Array, cells: tuple[Array, ...], new: Array) -> Array:
            return array.at[cells].set(new, mode="drop", unique_indices=True)

        return replace(
            self,
            values=write(self.values, new_slots, others_mean),
            tags=write(self.tags, new_slots, addresses.tag[:, None]),
            ages=write(self.ages, put_bins, new_ages),
            occupied=self.occupied + fills.sum(dtype=jnp.uint32),
            tally=self.tally + tally,
        )
