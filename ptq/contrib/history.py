"""A memory of the episode, as features."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot
from ptq.features.perception import AbstractPerception, Symmetry


class History(AbstractPerception):
    """A preprocessor that adds the episode's history of items and rewards to other features.

    Where a reward is paid once an episode, an observation alone does not say whether it is still
    to be had. Each added feature starts at 0, and once set stays set. There is one for each action,
    set when it is rewarded; one for each of `causes`, set when it is on as a reward is earned; and
    one for each of `marks`, set when it has been on.

    Args:
        perception: Keeps no memory itself.
        num_actions: The environment's.
        causes: Indices of its features.
        marks: Indices of its features.
        threshold: Only a reward above this counts.
        either_sign: So does one below −threshold.

    Example:
        ```python
        view = ptq.EgocentricView(env.layout, env.num_actions)
        # Remembers which actions were rewarded, and what the agent faced when they were.
        perception = ptq.History(view, env.num_actions, causes=view.faced)
        ```
    """

    perception: AbstractPerception
    threshold: Float[Array, ""]
    num_actions: int = eqx.field(static=True)
    causes: tuple[int, ...] = eqx.field(static=True)
    marks: tuple[int, ...] = eqx.field(static=True)
    either_sign: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        perception: AbstractPerception,
        num_actions: Size,
        causes: Sequence[Size] = (),
        marks: Sequence[Size] = (),
        threshold: ArrayLike = 0.5,
        *,
        either_sign: bool = False,
    ) -> None:
        if perception.blank() is not None:
            raise ConfigError("History needs a perception that keeps no memory of its own")
        self.perception = perception
        self.either_sign = either_sign
        self.threshold = as_rate("threshold", threshold)
        self.num_actions = as_size("num_actions", num_actions)
        last = perception.layout.size - 1
        self.causes = tuple(as_size("causes", index, low=0, high=last) for index in causes)
        self.marks = tuple(as_size("marks", index, low=0, high=last) for index in marks)

    @property
    def layout(self) -> Layout:
        inner = self.perception.layout
        added = tuple(OneHot(f"history {index}", 1) for index in range(self._size))
        return dataclasses.replace(inner, extras=tuple(inner.extras) + added)

    @property
    def milestones(self) -> range:
        """The added features."""
        start = self.perception.layout.size
        return range(start, start + self._size)

    def __call__(
        self, obs: Shaped[ArrayLike, "..."], memory: Float[Array, " memory"]
    ) -> Float[Array, " features"]:
        return jnp.concatenate([self.perception(obs, None), memory])

    def actions(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, " actions"]:
        return self.perception.actions(obs)

    def mirror(self) -> Symmetry:
        inner = self.perception.mirror()
        features = list(inner.features)
        # An added feature's mirror image is the one that is kept for its subject's mirror image.
        start = len(features)
        features += [start + action for action in inner.actions]
        for name, indices in (("causes", self.causes), ("marks", self.marks)):
            mirrored = [inner.features[index] for index in indices]
            if not set(mirrored) <= set(indices):
                raise ConfigError(f"the {name} of a History must include their mirror images")
            start = len(features)
            features += [start + indices.index(index) for index in mirrored]
        return Symmetry(features=tuple(features), actions=inner.actions)

    def blank(self) -> Float[Array, " memory"]:
        return jnp.zeros(self._size, jnp.float32)

    def remember(
        self,
        memory: Float[Array, " memory"],
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Float[Array, " memory"]:
        features = jnp.asarray(features)
        reward = jnp.asarray(reward, jnp.float32)
        rewarded = (jnp.abs(reward) if self.either_sign else reward) > self.threshold
        causes_on = features[np.array(self.causes, int)] > 0.5
        marks_on = features[np.array(self.marks, int)] > 0.5
        taken = jnp.arange(self.num_actions) == action
        events = jnp.concatenate([rewarded & taken, rewarded & causes_on, marks_on])
        return jnp.maximum(memory, events.astype(jnp.float32))

    @property
    def _size(self) -> int:
        return self.num_actions + len(self.causes) + len(self.marks)
