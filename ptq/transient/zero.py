"""The absence of a transient learner."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_size
from ptq.transient.base import AbstractTransient


class ZeroTransient(AbstractTransient):
    """Q_T = 0. With `ReturnConsolidation` as the rule, it leaves the permanent to learn alone."""

    num_actions: int = eqx.field(static=True)

    def __init__(self, num_actions: Size) -> None:
        self.num_actions = as_size("num_actions", num_actions)

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, ""]:
        return jnp.int32(0)  # Not `None`, since `vmap` needs an array to count the rows by.

    def get(self, address: Int[Array, ""]) -> Float[Array, " actions"]:
        return jnp.zeros(self.num_actions, jnp.float32)

    def update(
        self, address: Int[Array, ""], action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]
    ) -> "ZeroTransient":
        return self

    def decay(self, factor: Real[ArrayLike, ""]) -> "ZeroTransient":
        return self
