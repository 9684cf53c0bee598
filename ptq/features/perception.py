"""Observation preprocessors."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.errors import ConfigError
from ptq.features.layout import Layout


class Symmetry(NamedTuple):
    """A change that leaves a task as it was: `x[features]` for x, and `actions[a]` for a."""

    features: tuple[int, ...]
    actions: tuple[int, ...]


class AbstractPerception(eqx.Module):
    """An observation preprocessor, which may keep a memory of the episode.

    It learns nothing, and is given only what the agent saw, did and earned.
    """

    @property
    @abc.abstractmethod
    def layout(self) -> Layout:
        """Describes the features."""

    @abc.abstractmethod
    def __call__(self, obs: Shaped[ArrayLike, "..."], memory: Any) -> Float[Array, " features"]:
        """The features of one observation."""

    @abc.abstractmethod
    def actions(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, " actions"]:
        """The environment's number for each of the learner's actions: a permutation."""

    def mirror(self) -> Symmetry:
        """How the features and the learner's actions change when left and right are swapped."""
        raise ConfigError(f"{type(self).__name__} has no mirror image")

    def blank(self) -> Any:
        """The memory at the start of an episode. By default there is none."""
        return None

    def remember(
        self,
        memory: Any,
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Any:
        """The memory after the learner took `action` on `features`."""
        return memory


class AbstractSameActions(AbstractPerception):
    """A perception under which every action keeps its number."""

    num_actions: eqx.AbstractVar[int]

    def actions(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, " actions"]:
        return jnp.arange(self.num_actions, dtype=jnp.int32)
