"""Replay of the steps that led to rare events."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.contrib.milestones import Milestones
from ptq.rules.replay import Replay, ReplayBatch
from ptq.rules.sampling import AbstractSequenceSampler, SequenceStarts

_FEW = 8  # With fewer examples than this, more replay of them would only overfit.
_FLOOR = 0.02  # So that what every episode reaches is still drawn now and then.


class Landmarks(AbstractSequenceSampler):
    """A sequence sampler that replays the steps leading up to rare events.

    A feature that n steps have turned on, in a share p of the episodes, is drawn in proportion to

        (1.02 − p) · min(n, 8) / √(n + 8)

    and then one of its latest steps that the replay still holds. Three in five sequences contain
    that step. The others end up to 1.3 lengths before it, which carries its value further back.

    Args:
        features: They start each episode at 0 and stay on once set, as a `History`'s do.
        stretches: How many of the rehearsal's sequences are drawn in this way.
        kept: Steps remembered for each feature. A rollout adds one at most.
    """

    milestones: Milestones
    places: Int[Array, "milestones kept"]  # −1 where there is none yet.
    cursors: Int[Array, " milestones"]
    stretches: int = eqx.field(static=True)
    base: AbstractSequenceSampler | None = None  # Samples the other sequences. `init` sets it.

    def __init__(self, features: range, stretches: Size, kept: Size = 64) -> None:
        self.milestones = Milestones(features)
        self.stretches = as_size("stretches", stretches)
        self.places = jnp.full((len(features), as_size("kept", kept)), -1, jnp.int32)
        self.cursors = jnp.zeros(len(features), jnp.int32)

    def init(self, default: AbstractSequenceSampler, replay: Replay, count: int) -> "Landmarks":
        if replay.frames > 1:
            raise ConfigError("landmarks need a replay of single frames")
        if self.stretches > count:
            raise ConfigError(f"the landmarks draw {self.stretches} of only {count} stretches")
        return replace(self, base=default)

    def stored(
        self,
        steps: ReplayBatch,
        truncated: Bool[Array, "period envs"],
        places: Int[Array, "period envs"],
    ) -> "Landmarks":
        reached = self.milestones.reached(steps.obs, steps.reached_obs)
        milestones = self.milestones.counted(reached, steps.terminated | truncated)

        # A replay keeps no s′ of a step that terminated.
        by_step = jax.lax.collapse(reached & ~steps.terminated[..., None], 0, 2)
        happened = by_step.any(axis=0)
        earliest = places.ravel()[by_step.argmax(axis=0)].astype(jnp.int32)
        kept = self.places.shape[1]
        written = happened[:, None] & (jnp.arange(kept) == self.cursors[:, None])
        return replace(
            self,
            base=self._base.stored(steps, truncated, places),
            milestones=milestones,
            places=jnp.where(written, earliest[:, None], self.places),
            cursors=jnp.where(happened, (self.cursors + 1) % kept, self.cursors),
        )

    def sample(self, replay: Replay, count: int, length: int, key: PRNGKeyArray) -> SequenceStarts:
        starts = self._base.sample(replay, count, length, key)
        own, found = self._approaches(replay, length, jax.random.fold_in(key, 2))

        def lead_with(leading: Array, values: Array) -> Array:
            replaced = values.at[: self.stretches].set(leading.astype(values.dtype))
            return jnp.where(found, replaced, values)

        return jax.tree.map(lead_with, own, starts)

    def reweighted(self, starts: SequenceStarts, errors: Float[Array, " batch"]) -> "Landmarks":
        return replace(self, base=self._base.reweighted(starts, errors))

    @property
    def _base(self) -> AbstractSequenceSampler:
        if self.base is None:
            raise ValueError("the landmarks belong to no Rehearsal yet: call `init` first")
        return self.base

    def _approaches(
        self, replay: Replay, length: int, key: PRNGKeyArray
    ) -> tuple[SequenceStarts, Bool[Array, ""]]:
        """Sequences that lead up to landmarks, and whether the replay holds any landmark."""
        features = jnp.arange(self.milestones.start, self.milestones.stop)[:, None]
        # The ring may have come round since, and put another step in a landmark's place.
        held = (self.places >= 0) & replay.rose(jnp.maximum(self.places, 0), features)
        counts = self.milestones.counts
        weights = (_FLOOR + self.milestones.missed) * jnp.minimum(counts, _FEW)
        weights *= jax.lax.rsqrt(counts + _FEW)
        per_step = weights / jnp.maximum(held.sum(axis=1), 1)
        totals = jnp.cumsum(jnp.where(held, per_step[:, None], 0.0))

        step_draws, lead_draws = jax.random.uniform(key, (2, self.stretches), jnp.float32)
        # 1 − draw is above 0, so a slot without weight is never chosen.
        slots = jnp.searchsorted(totals, (1 - step_draws) * totals[-1])
        leads = length // 4 + (2 * length * jnp.square(lead_draws)).astype(jnp.int32)
        sets_priority = jnp.zeros(self.stretches, bool)
        return SequenceStarts(self.places.ravel()[slots], -leads, sets_priority), held.any()
