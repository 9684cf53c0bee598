"""A linear transient learner."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_size, check_actions, check_shape
from ptq._core.trees import replace
from ptq.features.vectors import AbstractFeatures
from ptq.transient.base import AbstractTransient


class LinearTransient(AbstractTransient):
    """Q_T(s, a) = w_a · z(s), from w = 0. An update adds step · z(s) to w_a.

    The address of an observation is z(s). With one action it is a state value.
    """

    features: AbstractFeatures
    weights: Float[Array, "actions features"]

    def __init__(self, features: AbstractFeatures, num_actions: Size = 1) -> None:
        self.features = features
        num_actions = as_size("num_actions", num_actions)
        self.weights = jnp.zeros((num_actions, features.size), jnp.float32)

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " features"]:
        return self.features(obs)

    def get(self, address: Float[ArrayLike, " features"]) -> Float[Array, " actions"]:
        check_shape("address", address, (self.features.size,))
        # Unlike a matrix product, this fuses with the operations around it.
        return (self.weights * address).sum(axis=1)

    def update(
        self,
        address: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        step: Real[ArrayLike, ""],
    ) -> "LinearTransient":
        check_shape("address", address, (self.features.size,))
        check_actions(action, len(self.weights))
        # Every row is written, most with a step of 0. Under `vmap`, one row would be a scatter.
        step_by_action = jax.nn.one_hot(action, len(self.weights)) * step
        return replace(self, weights=self.weights + step_by_action[:, None] * address)

    def decay(self, factor: Real[ArrayLike, ""]) -> "LinearTransient":
        return replace(self, weights=self.weights * factor)
