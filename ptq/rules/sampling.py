"""Which stored sequences a `Rehearsal` replays."""

import abc
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ptq._core.checks import as_rate
from ptq._core.trees import replace
from ptq.rules.replay import Replay, ReplayBatch

S = TypeVar("S", bound="AbstractSequenceSampler")

_FLOOR = 0.1  # So that a sequence with no positive error is still sampled now and then.


class SequenceStarts(NamedTuple):
    """Where sampled sequences start, as `Replay.sequences` takes them.

    Attributes:
        places: An index into the replay for each sequence.
        offsets: Rows from that place to the sequence's first.
        sets_priority: The sequence's errors are to update the priority of its place.
    """

    places: Int[Array, " batch"]
    offsets: Int[Array, " batch"]
    sets_priority: Bool[Array, " batch"]


class AbstractSequenceSampler(eqx.Module):
    """Chooses the sequences to replay. Only `sample` must be written."""

    def init(self: S, default: "AbstractSequenceSampler", replay: Replay, count: int) -> S:
        """The sampler for this replay and batch size. It may keep the rehearsal's `default`."""
        return self

    def stored(
        self: S,
        steps: ReplayBatch,
        truncated: Bool[Array, "period envs"],
        places: Int[Array, "period envs"],
    ) -> S:
        """The sampler after a rollout has been stored at these places."""
        return self

    @abc.abstractmethod
    def sample(self, replay: Replay, count: int, length: int, key: PRNGKeyArray) -> SequenceStarts:
        """The starts of `count` sequences of `length` steps."""

    def reweighted(self: S, starts: SequenceStarts, errors: Float[Array, " batch"]) -> S:
        """The sampler after a replay. An error is the most that a return exceeded its value."""
        return self


class PrioritySampler(AbstractSequenceSampler):
    """Prioritised sampling of blocks of the replay. `Rehearsal` gives the formula."""

    priorities: Float[Array, " blocks"]
    exponent: Float[Array, ""]
    block_length: int = eqx.field(static=True)

    def __init__(self, replay: Replay, block_length: int, exponent: ArrayLike) -> None:
        blocks = (len(replay.filled) + block_length - 1) // block_length
        self.priorities = jnp.zeros(blocks, jnp.float32)
        self.exponent = as_rate("selectivity", exponent, high=8)
        self.block_length = block_length

    def stored(
        self,
        steps: ReplayBatch,
        truncated: Bool[Array, "period envs"],
        places: Int[Array, "period envs"],
    ) -> "PrioritySampler":
        return replace(self, priorities=self.priorities.at[places // self.block_length].set(1.0))

    def sample(self, replay: Replay, count: int, length: int, key: PRNGKeyArray) -> SequenceStarts:
        block_draws, offset_draws = jax.random.uniform(key, (2, count), jnp.float32)
        totals = jnp.cumsum(self.priorities)
        # 1 − draw is above 0, so a block that has never been written is never chosen.
        blocks = jnp.searchsorted(totals, (1 - block_draws) * totals[-1])
        offsets = (offset_draws * self.block_length).astype(jnp.int32) - length // 2
        return SequenceStarts(blocks * self.block_length, offsets, jnp.ones(count, bool))

    def reweighted(
        self, starts: SequenceStarts, errors: Float[Array, " batch"]
    ) -> "PrioritySampler":
        past_the_end = len(self.priorities)
        blocks = jnp.where(starts.sets_priority, starts.places // self.block_length, past_the_end)
        # `max`, since the order in which a block drawn twice is written is not fixed on a GPU.
        priorities = self.priorities.at[blocks].set(0.0, mode="drop")
        renewed = (_FLOOR + errors) ** self.exponent
        return replace(self, priorities=priorities.at[blocks].max(renewed, mode="drop"))
