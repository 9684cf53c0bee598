"""The last action and reward, as features."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq.features.layout import Layout, OneHot, Scalar, with_bytes
from ptq.features.perception import AbstractSameActions
from ptq.features.vectors import squashed_rewards


class LastStep(AbstractSameActions):
    """A preprocessor that adds the previous action, one-hot, and its reward. Both start at zero.

    Args:
        layout: The environment's.
        num_actions: The environment's.
        squashed: Show the reward as `squashed_rewards` does, which a replay can store as bytes.

    Example:
        ```python
        perception = ptq.LastStep(env.layout, env.num_actions)
        ```
    """

    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    squashed: bool = eqx.field(static=True)

    def __init__(self, layout: Layout, num_actions: Size, *, squashed: bool = False) -> None:
        self.source = layout
        self.num_actions = as_size("num_actions", num_actions)
        self.squashed = squashed

    @property
    def layout(self) -> Layout:
        extras = (*self.source.extras, OneHot("last action", self.num_actions))
        if self.squashed:
            return with_bytes(dataclasses.replace(self.source, extras=extras), "last reward", 2)
        # Only a tokenizer reads the levels. To it, a reward is a loss, nothing or a gain.
        reward = Scalar("last reward", levels=3, low=-1.0)
        return dataclasses.replace(self.source, extras=(*extras, reward))

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"], memory: Float[Array, " memory"]
    ) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        return jnp.concatenate([jnp.asarray(obs, jnp.float32), memory])

    def blank(self) -> Float[Array, " memory"]:
        return jnp.zeros(self.layout.size - self.source.size, jnp.float32)

    def remember(
        self,
        memory: Float[Array, " memory"],
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Float[Array, " memory"]:
        rewards = jnp.asarray(reward, jnp.float32)[None]
        if self.squashed:
            rewards = squashed_rewards(rewards)
        return jnp.append(jax.nn.one_hot(action, self.num_actions, dtype=jnp.float32), rewards)
