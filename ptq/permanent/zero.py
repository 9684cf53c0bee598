"""The absence of a permanent learner."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import Size, as_size
from ptq.permanent.base import AbstractPermanent


class ZeroPermanent(AbstractPermanent):
    """Q_P = 0. With `DecayOnly` as the rule, it leaves the transient to learn alone."""

    num_actions: int = eqx.field(static=True)

    def __init__(self, num_actions: Size) -> None:
        self.num_actions = as_size("num_actions", num_actions)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return jnp.zeros(self.num_actions, jnp.float32)
