"""Transforms of replayed sequences, such as data augmentation and relabelling."""

import abc
from typing import ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.errors import ConfigError
from ptq.features.perception import Symmetry
from ptq.rules.replay import Replay, ReplayBatch, Sequences

T = TypeVar("T", bound="AbstractSequenceTransform")


class AbstractSequenceTransform(eqx.Module):
    """Changes the sequences that a `Rehearsal` has sampled, before their returns are computed.

    Attributes:
        relabels: It changes the task's rewards, so it runs before the reward transforms. Other
            transforms run after them, so bonuses are those of the stored observations.
    """

    relabels: ClassVar[bool] = False

    def check(self, replay: Replay) -> None:
        """Raise `ConfigError` if it does not suit this replay."""

    def counted(self: T, steps: ReplayBatch) -> T:
        """The transform once it has seen a new rollout. By default it has no state."""
        return self

    @abc.abstractmethod
    def __call__(
        self, sequences: Sequences, draws: Float[Array, " batch"], key: PRNGKeyArray
    ) -> Sequences:
        """The new sequences. `draws` has a uniform number in [0, 1) for each."""


class Mirror(AbstractSequenceTransform):
    """Data augmentation: applies a symmetry of the task to a random half of the sequences."""

    symmetry: Symmetry = eqx.field(static=True)

    def check(self, replay: Replay) -> None:
        obs_size = replay.obs.shape[1] * replay.frames
        if sorted(self.symmetry.features) != list(range(obs_size)):
            raise ConfigError(f"the symmetry must reorder the replay's {obs_size} features")

    def __call__(
        self, sequences: Sequences, draws: Float[Array, " batch"], key: PRNGKeyArray
    ) -> Sequences:
        chosen = draws < 0.5

        def mirror(obs: Float[Array, "batch obs"]) -> Float[Array, "batch obs"]:
            return jnp.where(chosen[:, None], obs[:, np.array(self.symmetry.features)], obs)

        actions = jnp.array(self.symmetry.actions)[sequences.actions]
        return sequences._replace(
            # A loop's result is stored. XLA would otherwise mirror again for each of its readers.
            obs=jax.lax.map(mirror, sequences.obs),
            actions=jnp.where(chosen, actions, sequences.actions),
        )
