"""From action values to an action."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Real, Shaped

from ptq._core.checks import as_rate
from ptq.optim.schedule import AbstractSchedule, LinearSchedule, as_schedule


class AbstractExploration(eqx.Module):
    """A behaviour policy. `values` are the agent's `preferences`: action values, or an action."""

    @abc.abstractmethod
    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, "..."]:
        """The action to take, after `steps` environment steps."""

    def each(
        self, values: Float[Array, "envs actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, "envs ..."]:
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


class Softmax(AbstractExploration):
    """Any action with probability ε, and otherwise one in proportion to exp(value / temperature).

    Args:
        temperature: A number or a schedule. At 0 the choice is greedy.
        epsilon: A number or a schedule.
    """

    temperature: AbstractSchedule
    epsilon: AbstractSchedule

    def __init__(
        self, temperature: ArrayLike | AbstractSchedule, epsilon: ArrayLike | AbstractSchedule = 0.0
    ) -> None:
        self.temperature = as_schedule("temperature", temperature)
        self.epsilon = as_schedule("epsilon", epsilon, high=1.0)

    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Int[Array, ""]:
        values = jnp.asarray(values)
        draws = jax.random.uniform(key, (len(values) + 1,), jnp.float32, minval=1e-30)
        logits = (values - values.max()) / jnp.maximum(self.temperature(steps), 1e-30)
        logits = jnp.where(draws[0] < self.epsilon(steps), 0.0, logits)
        return jnp.argmax(logits - jnp.log(-jnp.log(draws[1:]))).astype(jnp.int32)


class GaussianNoise(AbstractExploration):
    """For continuous actions: the actor's plus noise, kept within [−1, 1].

    Args:
        scale: The noise's standard deviation, a number or a schedule.
        random_steps: For so many environment steps at first, actions are uniform.
    """

    scale: AbstractSchedule
    random_steps: Float[Array, ""]

    def __init__(self, scale: ArrayLike | AbstractSchedule, random_steps: ArrayLike = 0) -> None:
        self.scale = as_schedule("scale", scale)
        self.random_steps = as_rate("random_steps", random_steps)

    def __call__(
        self, values: Float[ArrayLike, " axes"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Float[Array, " axes"]:
        noise = jax.random.normal(key, jnp.shape(values), jnp.float32)
        uniform = jax.random.uniform(key, jnp.shape(values), jnp.float32, -1, 1)
        noisy = jnp.clip(values + self.scale(steps) * noise, -1, 1)
        return jnp.where(jnp.asarray(steps, jnp.float32) < self.random_steps, uniform, noisy)


def paper_exploration() -> EpsilonGreedy:
    """ε falling from 0.1 to 0.005 over 100M steps."""
    return EpsilonGreedy(LinearSchedule(0.1, 0.005, 1e8))
