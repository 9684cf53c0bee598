"""A table of values that is read by nearest neighbours."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace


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
        self.keys = jnp.zeros((entries, as_size("key_size", key_size)), jnp.float32)
        self.values = jnp.zeros((entries, as_size("num_actions", num_actions)), jnp.float32)
        self.ages = jnp.full(entries, entries, jnp.int32)
        self.neighbours = min(as_size("neighbours", neighbours), entries)
        self.temperature = as_rate("temperature", temperature)
        self.threshold = as_rate("threshold", threshold, high=1)
        self.lr = as_rate("lr", lr, high=1)

    def get(self, features: Float[Array, " key"]) -> Float[Array, " actions"]:
        """An empty table gives 0."""
        near, rows = jax.lax.top_k(self._similarities(features), self.neighbours)
        logits = jnp.where(near < -1.5, -1e30, near / jnp.maximum(self.temperature, 1e-6))
        return jax.nn.softmax(logits) @ self.values[rows]

    def write(
        self, features: Float[Array, " key"], action: Int[Array, ""], target: Float[Array, ""]
    ) -> "NeighbourTable":
        """A new entry takes `target` for the action, and the table's estimate for the others."""
        similarities = self._similarities(features)
        found = similarities.max() >= self.threshold
        row = jnp.where(found, jnp.argmax(similarities), jnp.argmax(self.ages))
        old = jnp.where(found, self.values[row], self.get(features))
        share = jax.nn.one_hot(action, len(old)) * jnp.where(found, self.lr, 1.0)
        return replace(
            self,
            keys=self.keys.at[row].set(jnp.where(found, self.keys[row], _unit(features))),
            values=self.values.at[row].set(old + share * (target - old)),
            ages=(self.ages + (self.ages < self.ages[row]).astype(jnp.int32)).at[row].set(0),
        )

    def _similarities(self, features: Float[Array, " key"]) -> Float[Array, " entries"]:
        """Cosines, and −2 for empty entries."""
        return jnp.where(self.ages < len(self.ages), self.keys @ _unit(features), -2.0)


def _unit(x: Float[Array, " key"]) -> Float[Array, " key"]:
    return x * jax.lax.rsqrt(x @ x + 1e-12)
