"""The index hash table."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real

from ptq._core.checks import Size, as_size
from ptq._core.room import require_room
from ptq.transient.table import AbstractTable, Address


class IndexHashTable(AbstractTable):
    """The index hash table (IHT): rows without tags, so colliding observations share values.

    `get` adds one row from each of the T tables, and `update` gives each of them step / T.
    To look at the tables, read `true_values`: the field `values` leaves out the decays in `scale`.

    Args:
        num_tables: T.
        num_bins: Rows of each table.
        num_actions: Number of action values.
    """

    values: Float[Array, "tables bins actions"]
    scale: Float[Array, ""]
    num_tables: int = eqx.field(static=True)
    num_bins: int = eqx.field(static=True)

    def __init__(self, num_tables: Size, num_bins: Size, num_actions: Size) -> None:
        self.num_tables = as_size("num_tables", num_tables)
        self.num_bins = as_size("num_bins", num_bins)
        num_actions = as_size("num_actions", num_actions)
        require_room("the tables' values", (self.num_tables, self.num_bins, num_actions))
        self.values = jnp.zeros((self.num_tables, self.num_bins, num_actions), jnp.float32)
        self.scale = jnp.ones((), jnp.float32)

    def get(self, address: Address) -> Float[Array, " actions"]:
        self.check_address(address)
        rows = self.values[jnp.arange(self.num_tables), address.bins]
        return self.scale * rows.sum(axis=0)

    def update_batch(
        self, addresses: Address, actions: Int[ArrayLike, " envs"], steps: Real[ArrayLike, " envs"]
    ) -> "IndexHashTable":
        self.check_address(addresses, num_envs=jnp.size(actions))
        shares = jnp.asarray(steps, jnp.float32)[:, None] / self.num_tables
        amounts = jnp.broadcast_to(shares, addresses.bins.shape)
        return self.add_values(bins=addresses.bins, actions=jnp.asarray(actions), amounts=amounts)
