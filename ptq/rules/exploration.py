"""From action values to an action."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Real

from ptq.rules.schedule import AbstractSchedule, LinearSchedule, as_schedule


class AbstractExploration(eqx.Module):
    """A behaviour policy."""

    @abc.abstractmethod
    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Int[Array, ""]:
        """The action to take, after `steps` environment steps."""

    def each(
        self, values: Float[Array, "envs actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Int[Array, " envs"]:
        """An action for each environment."""
        return jax.vmap(self, (0, None, 0))(values, steps, jax.random.split(key, len(values)))


class EpsilonGreedy(AbstractExploration):
    """Any action with probability ε, and otherwise a best one. Ties are broken at random."""

    epsilon: AbstractSchedule

    def __init__(self, epsilon: ArrayLike | AbstractSchedule) -> None:
        self.epsilon = as_schedule("epsilon", epsilon, high=1.0)

    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Int[Array, ""]:
        values = jnp.asarray(values)
        if len(values) == 1:  # Free of the values, so a sweep's rates can share one trajectory.
            return jnp.int32(0)
        draws = jax.random.uniform(key, (len(values) + 1,), jnp.float32)
        allowed = (draws[0] < self.epsilon(steps)) | (values == values.max())
        return jnp.argmax(jnp.where(allowed, draws[1:], -1.0)).astype(jnp.int32)


def paper_exploration() -> EpsilonGreedy:
    """ε falling from 0.1 to 0.005 over 100M steps."""
    return EpsilonGreedy(LinearSchedule(0.1, 0.005, 1e8))
