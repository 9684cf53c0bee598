"""Prioritised sequence replay: earlier steps, for a consolidation to learn again."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan
from ptq.features.perception import Symmetry
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent, repeated
from ptq.permanent.predictive import Predictive
from ptq.rules.augmentation import AbstractSequenceTransform, Mirror
from ptq.rules.examples import Examples
from ptq.rules.masks import VERY_LOW, only_legal
from ptq.rules.replay import Replay, ReplayBatch, Sequences
from ptq.rules.sampling import AbstractSequenceSampler, PrioritySampler
from ptq.rules.targets import Backup, taken


class Rehearsal(eqx.Module):
    """Prioritised sequence replay, with λ-returns from the current permanent network.

    The replay is divided into blocks of `stretch_length` rows. A block is sampled in proportion to
    its priority, and a sequence is centred on one of its rows. The priority is 1 at first, and then

        (0.1 + the most by which a return in the sequence exceeded its value)^selectivity

    so a reward that the permanent does not yet expect is replayed until it does. No importance
    weights correct for this, and where outcomes are random it makes the values optimistic.

    A recurrent permanent starts each sequence from the carry that it had while acting, if the
    replay has `extras={"carry": permanent.initial_carry()}`, and otherwise from its initial carry.

    Args:
        replay: The replay buffer.
        stretches: Sequences sampled for each consolidation.
        stretch_length: Steps in each sequence. A return looks no further than its sequence's end.
        selectivity: The priority exponent. At 0 sampling is uniform.
        sampler: Replaces or extends prioritised sampling.
        transforms: Applied in order to the sampled sequences.
        symmetry: Short for a last transform `Mirror(symmetry)`.
        hindsight: Short for a first transform, such as `Hindsight`.
        landmarks: Another name for `sampler`, such as `Landmarks`.
    """

    replay: Replay
    sampler: AbstractSequenceSampler
    transforms: tuple[AbstractSequenceTransform, ...]
    stretches: int = eqx.field(static=True)
    stretch_length: int = eqx.field(static=True)

    def __init__(
        self,
        replay: Replay,
        stretches: Size,
        stretch_length: Size = 16,
        *,
        selectivity: ArrayLike = 0.0,
        sampler: AbstractSequenceSampler | None = None,
        transforms: Sequence[AbstractSequenceTransform] = (),
        symmetry: Symmetry | None = None,
        hindsight: AbstractSequenceTransform | None = None,
        landmarks: AbstractSequenceSampler | None = None,
    ) -> None:
        self.replay = replay
        self.stretches = as_size("stretches", stretches)
        self.stretch_length = as_size("stretch_length", stretch_length, high=replay.rows)

        if sampler is not None and landmarks is not None:
            raise ConfigError("give `sampler` or `landmarks`, and not both")
        sampler = landmarks if sampler is None else sampler
        default = PrioritySampler(replay, self.stretch_length, exponent=selectivity)
        self.sampler = default if sampler is None else sampler.init(default, replay, self.stretches)

        given = hindsight, *transforms, None if symmetry is None else Mirror(symmetry)
        self.transforms = tuple(transform for transform in given if transform is not None)
        for transform in self.transforms:
            transform.check(replay)

    @property
    def stores_carries(self) -> bool:
        return "carry" in (self.replay.extras or {})

    def store(self, steps: ReplayBatch, truncated: Bool[Array, "period envs"]) -> "Rehearsal":
        """The rehearsal with a rollout's steps added."""

        def add(replay: Replay, row: tuple[ReplayBatch, Array]) -> tuple[Replay, Array]:
            step, truncated = row
            return replay.add(step, truncated), replay.next_places

        replay, places = scan(add, self.replay, (steps, truncated))
        return replace(
            self,
            replay=replay,
            sampler=self.sampler.stored(steps, truncated, places),
            transforms=tuple(transform.counted(steps) for transform in self.transforms),
        )

    def draw(
        self,
        permanent: AbstractPermanent,
        backup: Backup,
        lambda_: Float[Array, ""],
        key: PRNGKeyArray,
        rewards: Callable[[Sequences], Array] = lambda sequences: sequences.rewards,
    ) -> tuple["Rehearsal", Examples]:
        """The rehearsal with new priorities, and the sequences with their targets.

        `rewards` maps the sequences to the rewards to learn from.
        """
        starts = self.sampler.sample(self.replay, self.stretches, self.stretch_length, key)
        drawn = self.replay.sequences(starts.places, self.stretch_length, starts.offsets)
        drawn = self._transformed(drawn, key, relabelling=True)
        task_rewards = drawn.rewards
        drawn = drawn._replace(rewards=rewards(drawn))
        drawn = self._transformed(drawn, key, relabelling=False)

        if isinstance(permanent, AbstractRecurrentPermanent):
            first = drawn.first[:-1]
            if drawn.extras is not None and self.stores_carries:
                carry = jax.tree.map(lambda column: column[0], drawn.extras["carry"])
            else:
                carry = repeated(permanent.initial_carry(), self.stretches)
            _, values = permanent.unroll(carry, drawn.obs, drawn.first)
        else:
            first = None
            carry = None
            values = jax.vmap(permanent.values)(jax.lax.collapse(drawn.obs, 0, 2))
            values = values.reshape(self.stretch_length + 1, self.stretches, -1)

        # A finite fill, since a row that holds no step may pair a mask with an illegal action.
        legal_values = only_legal(values, drawn.obs, backup.mask_at, fill=VERY_LOW)
        gap_penalties = backup.gap_penalties(legal_values[:-1], drawn.actions)
        next_values = legal_values[1:].max(axis=-1)
        targets = backup.returns(
            drawn.rewards, drawn.terminated, drawn.last, next_values, gap_penalties, lambda_
        )
        errors = targets - taken(values[:-1], drawn.actions)
        largest_errors = errors.max(axis=0, where=drawn.filled, initial=0)
        examples = Examples(
            obs=drawn.obs[:-1],
            actions=drawn.actions,
            targets=targets,
            counted=drawn.filled,
            first=first,
            carry=carry,
        )
        if isinstance(permanent, Predictive):
            events = permanent.events(examples.obs, drawn.obs[1:], task_rewards, drawn.terminated)
            examples = examples._replace(events=events)
        return replace(self, sampler=self.sampler.reweighted(starts, largest_errors)), examples

    def _transformed(self, sequences: Sequences, key: PRNGKeyArray, relabelling: bool) -> Sequences:
        # Samplers take the key's first two rows of numbers, and its even folds.
        rows = jax.random.uniform(key, (2 + len(self.transforms), self.stretches), jnp.float32)
        for index, transform in enumerate(self.transforms):
            if transform.relabels == relabelling:
                own_key = jax.random.fold_in(key, 1 + 2 * index)
                sequences = transform(sequences, rows[-1 - index], own_key)
        return sequences
