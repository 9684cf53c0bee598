"""What every permanent learner offers."""

import abc
from typing import TypeVar

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, Float, Shaped

P = TypeVar("P", bound="AbstractPermanent")


class AbstractPermanent(eqx.Module):
    """The slow part of a value function.

    Gradient steps train its floating-point arrays, except those inside a `NonTrainable`.
    """

    @abc.abstractmethod
    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """Q_P(obs, ·), as used for acting."""

    def training_values(
        self: P, obs: Shaped[ArrayLike, "batch ..."]
    ) -> tuple[P, Float[Array, "batch actions"]]:
        """The learner with any running statistics advanced, and the values to differentiate."""
        return self, jax.vmap(self.values)(obs)

    def report(self) -> dict[str, Float[Array, ""]]:
        """Named metrics of the learner as it is."""
        return {}
