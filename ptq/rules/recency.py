"""A sampler for tasks that change: partly recent sequences, and partly any."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace
from ptq.rules.replay import Replay

_BLOCK = 16  # Rows that share a priority.
_CANDIDATES = 16


class RecencySampler(eqx.Module):
    """Samples some places uniformly from the newest steps, and the rest by priority from all.

    Each of the latter is drawn in proportion to priority from 16 uniform candidates, so the cost
    does not grow with the replay. A priority is 1 at first. No importance weights correct for it.

    Args:
        replay: The replay buffer.
        recent_share: The share of places that are recent.
        recent_steps: How many of each environment's newest steps count as recent.
    """

    priorities: Float[Array, " blocks"]
    recent_share: Float[Array, ""]
    recent_steps: int = eqx.field(static=True)

    def __init__(
        self, replay: Replay, recent_share: ArrayLike = 0.25, recent_steps: Size = 4096
    ) -> None:
        self.priorities = jnp.ones(len(replay.filled) // _BLOCK + 1, jnp.float32)
        self.recent_share = as_rate("recent_share", recent_share, high=1)
        self.recent_steps = as_size("recent_steps", recent_steps)

    def stored(self, places: Int[Array, "..."]) -> "RecencySampler":
        """The sampler after new steps have been stored at these places."""
        return replace(self, priorities=self.priorities.at[places // _BLOCK].set(1.0))

    def sample(self, replay: Replay, count: int, key: PRNGKeyArray) -> Int[Array, " count"]:
        """Places of rows that have been written. The recent ones come first."""
        env_draws, age_draws, choices = jax.random.uniform(
            key, (3, count, _CANDIDATES), jnp.float32
        )
        is_recent = jnp.arange(count)[:, None] < self.recent_share * count
        spans = jnp.where(is_recent, jnp.minimum(replay.used, self.recent_steps), replay.used)
        envs = (env_draws * len(replay.cursors)).astype(jnp.int32)
        ages = (age_draws * spans).astype(jnp.int32)
        candidates = envs * replay.rows + (replay.cursors[envs] - 1 - ages) % replay.rows

        # The first of several exponential clocks to ring is drawn in proportion to their rates.
        rates = jnp.where(is_recent, 1.0, self.priorities[candidates // _BLOCK])
        chosen = jnp.argmin(-jnp.log1p(-choices) / rates, axis=1)
        return candidates[jnp.arange(count), chosen]

    def reweighted(
        self, places: Int[Array, " count"], priorities: Float[Array, " count"]
    ) -> "RecencySampler":
        """The sampler with each place's priority moved halfway to a new one, which is above 0."""
        blocks = places // _BLOCK
        renewed = (self.priorities[blocks] + priorities) / 2
        # Places in one block all write their greatest, since a GPU writes in no fixed order.
        renewed = jnp.where(blocks[:, None] == blocks, renewed, 0.0).max(axis=1)
        return replace(self, priorities=self.priorities.at[blocks].set(renewed))
