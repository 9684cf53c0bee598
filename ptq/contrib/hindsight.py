"""Hindsight relabelling of rewards for other regimes."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.adapters.things import Things
from ptq.rules.augmentation import AbstractSequenceTransform
from ptq.rules.replay import Replay, ReplayBatch, Sequences

_SURE = 0.8  # The belief at which a regime is credited with a payoff.
_MEMORY = 20  # Payoffs. Older ones fade, since a regime's place may be given to another.


class Hindsight(AbstractSequenceTransform):
    """Hindsight relabelling: replays sequences with the rewards of other regimes.

    It is for regimes that differ only in what is paid, and that the observation shows, as it does
    behind `RewardRegimes`. A *payoff* is a reward to the nearest whole number, other than 0. The
    mean payoff of each action on each object is kept for each regime. A rewritten sequence shows
    another regime, and has that one's payoffs wherever they are known. Andrychowicz et al. (2017)
    do the same with goals.

    Args:
        things: Names what each step does.
        regimes: The indices of the values of an observation that show the regime, in order.
        present: The share of sequences that are rewritten for the newest step's regime. The others
            are each for any regime that has been seen.

    Example:
        ```python
        things = ptq.Things(obs_size=6, indices=[[0, 1], [2, 3]])
        hindsight = ptq.Hindsight(things, regimes=range(4, 6))
        rehearsal = ptq.Rehearsal(ptq.Replay(6, 1000), stretches=8, hindsight=hindsight)
        ```
    """

    relabels: ClassVar[bool] = True

    things: Things
    totals: Float[Array, "regimes actions things"]
    counts: Float[Array, "regimes actions things"]
    newest: Int[Array, ""]
    present: Float[Array, ""]
    start: int = eqx.field(static=True)

    def __init__(self, things: Things, regimes: Sequence[Size], present: ArrayLike = 0.5) -> None:
        as_size("the number of regimes", len(regimes))
        self.start = as_size("regimes", regimes[0], low=0)
        if list(regimes) != list(range(self.start, self.start + len(regimes))):
            raise ConfigError(f"regimes must be consecutive indices, got {list(regimes)}")
        shape = (len(regimes), *things.shape)
        self.things = things
        self.totals = jnp.zeros(shape, jnp.float32)
        self.counts = jnp.zeros(shape, jnp.float32)
        self.newest = jnp.zeros((), jnp.int32)
        self.present = as_rate("present", present, high=1)

    @property
    def stop(self) -> int:
        """The index after those that show the regime."""
        return self.start + len(self.counts)

    def check(self, replay: Replay) -> None:
        obs_size = replay.obs.shape[1] * replay.frames
        if self.stop > obs_size:
            raise ConfigError(f"the hindsight's regimes lie past the replay's {obs_size} features")
        if replay.clip_rewards:
            raise ConfigError("hindsight rewrites rewards, and so needs a replay that clips none")

    def counted(self, steps: ReplayBatch) -> "Hindsight":
        """The payoffs after a rollout's steps."""
        action_ids, things = jax.vmap(jax.vmap(self.things))(steps.obs, steps.action)
        payoffs = jnp.round(steps.reward)
        # The belief after a payoff has taken it into account, and so is the one to go by.
        beliefs = steps.reached_obs[..., self.start : self.stop]
        regimes = jnp.argmax(beliefs, axis=-1).astype(jnp.int32)
        is_counted = (payoffs != 0) & (beliefs.max(axis=-1) > _SURE)
        # Whole numbers are summed apart, so that the order of the additions cannot matter.
        blank = jnp.zeros_like(self.counts).at[regimes, action_ids, things]
        totals = self.totals + blank.add(jnp.where(is_counted, payoffs, 0.0))
        counts = self.counts + blank.add(is_counted)
        fading = _MEMORY / jnp.maximum(counts, _MEMORY)
        return replace(self, totals=fading * totals, counts=fading * counts, newest=regimes[-1, 0])

    def __call__(
        self, sequences: Sequences, draws: Float[Array, " batch"], key: PRNGKeyArray
    ) -> Sequences:
        """Each sequence, as if it had been played in a regime drawn for it."""
        num_regimes = len(self.counts)
        is_newest = jnp.arange(num_regimes) == self.newest
        is_seen = self.counts.any(axis=(1, 2)) | is_newest
        chances = self.present * is_newest + (1 - self.present) * is_seen / is_seen.sum()
        drawn = jax.random.choice(key, num_regimes, sequences.actions.shape[1:], p=chances)

        # The sequence's first regime and the drawn one swap places, so a change of regime within
        # the sequence stays a change.
        beliefs = sequences.obs[..., self.start : self.stop]
        played = jnp.argmax(beliefs, axis=-1)
        first = played[0]
        numbers = jnp.arange(num_regimes)[:, None]
        swap = jnp.where(numbers == first, drawn, jnp.where(numbers == drawn, first, numbers)).T
        shown = jnp.take_along_axis(beliefs, swap[None], axis=-1)
        regimes = jnp.take_along_axis(swap.T, played[1:], axis=0)

        action_ids, things = jax.vmap(jax.vmap(self.things))(sequences.obs[:-1], sequences.actions)
        means, is_known = self._payoffs()
        own_payoffs = jnp.round(sequences.rewards)
        is_changed = (own_payoffs != 0) & (regimes != played[1:])
        is_changed &= is_known[regimes, action_ids, things]
        changes = jnp.where(is_changed, means[regimes, action_ids, things] - own_payoffs, 0.0)
        return sequences._replace(
            obs=sequences.obs.at[:, :, self.start : self.stop].set(shown),
            rewards=sequences.rewards + changes,
        )

    def _payoffs(self) -> tuple[Array, Array]:
        """The mean payoffs, and where they are known.

        An action that has paid much the same on all objects is taken to pay that on a new one.
        """
        is_met = self.counts > 0
        means = self.totals / jnp.maximum(self.counts, 1)
        action_counts = self.counts.sum(axis=2, keepdims=True)
        action_means = self.totals.sum(axis=2, keepdims=True) / jnp.maximum(action_counts, 1)
        spread = (self.counts * jnp.abs(means - action_means)).sum(axis=2, keepdims=True)
        is_steady = spread < 0.25 * action_counts
        return jnp.where(is_met, means, action_means), is_met | is_steady
