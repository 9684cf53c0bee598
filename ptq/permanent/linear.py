"""A linear permanent learner."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import Size, as_size
from ptq.features.vectors import AbstractFeatures
from ptq.permanent.base import AbstractPermanent


class LinearPermanent(AbstractPermanent):
    """Q_P(s, a) = θ_a · φ(s), from θ = 0. With one action it is a state value."""

    features: AbstractFeatures
    weights: Float[Array, "actions features"]

    def __init__(self, features: AbstractFeatures, num_actions: Size = 1) -> None:
        self.features = features
        num_actions = as_size("num_actions", num_actions)
        self.weights = jnp.zeros((num_actions, features.size), jnp.float32)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        # Unlike a matrix product, this fuses with the operations around it.
        return (self.weights * self.features(obs)).sum(axis=1)
