"""What every permanent learner offers."""

import abc
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from ptq._core.errors import ConfigError

P = TypeVar("P", bound="AbstractPermanent")
R = TypeVar("R", bound="AbstractRecurrentPermanent")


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


class AbstractRecurrentPermanent(AbstractPermanent):
    """A permanent learner that remembers its episode.

    A *carry* is any pytree of arrays, for one environment. The agent keeps it, puts it in
    checkpoints, and starts it afresh with each episode. A subclass writes `initial_carry` and
    `advance`. `PTQ` with `ReturnConsolidation` trains it, by backpropagation through sequences.
    """

    @abc.abstractmethod
    def initial_carry(self) -> Any:
        """The carry before an episode's first observation."""

    @abc.abstractmethod
    def advance(
        self, carry: Any, obs: Shaped[ArrayLike, "..."]
    ) -> tuple[Any, Float[Array, " actions"]]:
        """The carry after one more observation, and Q_P given all of them so far."""

    def unroll(
        self: R, carry: Any, obs: Shaped[Array, "time batch ..."], first: Bool[Array, "time batch"]
    ) -> tuple[R, Float[Array, "time batch actions"]]:
        """The learner with any running statistics advanced, and the values to differentiate.

        By default this is `advance` in a loop. Override it for speed, or to gather statistics.

        Args:
            carry: Each sequence's, from before its first observation.
            obs: The sequences.
            first: Where an episode starts, and so the carry starts afresh.
        """

        def step(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            obs, first = inputs
            carry = restarted(carry, first, self.initial_carry())
            return jax.vmap(self.advance)(carry, obs)

        _, values = jax.lax.scan(step, carry, (obs, first))
        return self, values

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """Q_P(obs, ·), taking `obs` as the first of its episode."""
        _, values = self.advance(self.initial_carry(), obs)
        return values

    def training_values(
        self: R, obs: Shaped[ArrayLike, "batch ..."]
    ) -> tuple[R, Float[Array, "batch actions"]]:
        """Refused, since a learner that is trained on single steps would never use its carry."""
        raise ConfigError(
            f"{type(self).__name__} is recurrent, and cannot learn single steps: use `unroll`"
        )


def repeated(carry: Any, count: int) -> Any:
    """One environment's carry, for each of `count` environments."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), carry)


def restarted(carries: Any, starts: Bool[Array, " batch"], initial: Any) -> Any:
    """A batch of carries, with the initial one wherever an episode starts."""
    choose = jax.vmap(jnp.where, in_axes=(0, None, 0))
    return jax.tree.map(lambda fresh, kept: choose(starts, fresh, kept), initial, carries)


def refuse_recurrent(network: Any, user: str) -> None:
    """For an agent or a rule that keeps no carry."""
    if isinstance(network, AbstractRecurrentPermanent):
        raise ConfigError(
            f"{user} learns from single steps, and {type(network).__name__} is recurrent: use it "
            "as the permanent of PTQ with ReturnConsolidation"
        )
