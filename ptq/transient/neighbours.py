"""A table of values that is read by nearest neighbours."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ptq._core.checks import Size, as_rate, as_size, check_actions
from ptq._core.room import require_room
from ptq._core.trees import replace

_EMPTY = -2.0  # The similarity of an empty entry, which is below any cosine.


class NeighbourTable(eqx.Module):
    """Action values under unit vectors, read as a weighted mean of the nearest.

        Q(x, ·) = Σ_i softmax(cos(x, key_i) / temperature)_i · value_i, over the nearest keys

    Args:
        entries: Size of the table. When it is full, the least recently written entry goes.
        key_size: Length of a key.
        num_actions: Number of action values.
        neighbours: How many entries a read takes.
        temperature: Of the softmax.
        threshold: τ. A write to a key at least this similar to an entry's changes that entry.
        lr: η, how far such an entry moves.
    """

    keys: Float[Array, "entries key"]
    values: Float[Array, "entries actions"]
    ages: Int[Array, " entries"]  # The rank by last write, or `entries` while empty.
    temperature: Float[Array, ""]
    threshold: Float[Array, ""]
    lr: Float[Array, ""]
    neighbours: int = eqx.field(static=True)

    def __init__(
        self,
        entries: Size,
        key_size: Size,
        num_actions: Size,
        *,
        neighbours: Size = 16,
        temperature: ArrayLike = 0.1,
        threshold: ArrayLike = 0.85,
        lr: ArrayLike = 0.3,
    ) -> None:
        entries = as_size("entries", entries)
        key_size = as_size("key_size", key_size)
        num_actions = as_size("num_actions", num_actions)
        require_room("the table's keys", (entries, key_size))
        self.keys = jnp.zeros((entries, key_size), jnp.float32)
        self.values = jnp.zeros((entries, num_actions), jnp.float32)
        self.ages = jnp.full(entries, entries, jnp.int32)
        self.neighbours = min(as_size("neighbours", neighbours), entries)
        self.temperature = as_rate("temperature", temperature)
        self.threshold = as_rate("threshold", threshold, high=1)
        self.lr = as_rate("lr", lr, high=1)

    @property
    def occupied(self) -> Bool[Array, " entries"]:
        """Which entries have been written."""
        return self.ages < len(self.ages)

    def get(self, features: Float[Array, " key"]) -> Float[Array, " actions"]:
        """Q(features, ·). An empty table gives 0."""
        similarities, rows = jax.lax.top_k(self._similarities(features), self.neighbours)
        logits = similarities / jnp.maximum(self.temperature, 1e-6)
        # Finite, since the softmax of an empty table would be NaN if all its logits were −∞.
        logits = jnp.where(similarities == _EMPTY, -1e30, logits)
        return jax.nn.softmax(logits) @ self.values[rows]

    def write(
        self, features: Float[Array, " key"], action: Int[Array, ""], target: Float[Array, ""]
    ) -> "NeighbourTable":
        """Move the nearest entry toward `target`, or if none is near enough, make a new one.

        A new entry takes `target` for the action, and the table's estimate for the others.
        """
        check_actions(action, self.values.shape[1])
        similarities = self._similarities(features)
        found = similarities.max() >= self.threshold
        nearest = jnp.argmax(similarities)
        oldest = jnp.argmax(self.ages)  # An empty entry, while there is one.
        row = jnp.where(found, nearest, oldest)

        key = jnp.where(found, self.keys[row], _unit_vector(features))
        old_values = jnp.where(found, self.values[row], self.get(features))
        rate = jnp.where(found, self.lr, 1.0)
        rate_by_action = jax.nn.one_hot(action, len(old_values)) * rate
        new_values = old_values + rate_by_action * (target - old_values)

        # The entry becomes the youngest, and those that it overtakes move back by one.
        ages = jnp.where(self.ages < self.ages[row], self.ages + 1, self.ages)
        return replace(
            self,
            keys=self.keys.at[row].set(key),
            values=self.values.at[row].set(new_values),
            ages=ages.at[row].set(0),
        )

    def _similarities(self, features: Float[Array, " key"]) -> Float[Array, " entries"]:
        cosines = self.keys @ _unit_vector(features)
        return jnp.where(self.occupied, cosines, _EMPTY)


def _unit_vector(x: Float[Array, " key"]) -> Float[Array, " key"]:
    return x * jax.lax.rsqrt(x @ x + 1e-12)  # After a ReLU, x can be all zeros.
