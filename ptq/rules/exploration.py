"""From action values to an action."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Real, Shaped

from ptq._core.checks import as_rate
from ptq.optim.schedule import AbstractSchedule, LinearSchedule, as_schedule

_TINY = 1e-30  # Stands for 0 in a divisor or a logarithm.


class AbstractExploration(eqx.Module):
    """A behaviour policy. `values` are the agent's `preferences`: action values, or an action.

    Attributes:
        respects_masks: It never chooses an action whose value is −∞, as an illegal action's is.
    """

    respects_masks: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, "..."]:
        """The action to take, after `steps` environment steps."""

    def each(
        self, values: Float[Array, "envs actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, "envs ..."]:
        """An action for each environment."""
        keys = jax.random.split(key, len(values))
        return jax.vmap(self, in_axes=(0, None, 0))(values, steps, keys)


class EpsilonGreedy(AbstractExploration):
    """Any legal action with probability ε, and otherwise a best one. Ties are broken at random.

    Args:
        epsilon: A number or a schedule.

    Example:
        ```python
        ptq.EpsilonGreedy(0.1)
        ptq.EpsilonGreedy(ptq.LinearSchedule(start=1.0, end=0.01, horizon=50_000))
        ```
    """

    respects_masks: ClassVar[bool] = True
    epsilon: AbstractSchedule

    def __init__(self, epsilon: ArrayLike | AbstractSchedule) -> None:
        self.epsilon = as_schedule("epsilon", epsilon, high=1.0)

    def __call__(
        self, values: Float[ArrayLike, " actions"], steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> Int[Array, ""]:
        values = jnp.asarray(values)
        if len(values) == 1:  # Free of the values, so a sweep's rates can share one trajectory.
            return jnp.int32(0)
        # One call of the generator both decides whether to explore and picks the action.
        draws = jax.random.uniform(key, (len(values) + 1,), jnp.float32)
        explore = draws[0] < self.epsilon(steps)
        allowed = (explore & (values != -jnp.inf)) | (values == values.max())
        # The allowed action with the highest draw is a uniform choice among them.
        scores = jnp.where(allowed, draws[1:], -1.0)
        return jnp.argmax(scores).astype(jnp.int32)


class Softmax(AbstractExploration):
    """Any legal action with probability ε, or else one in proportion to exp(value / temperature).

    Args:
        temperature: A number or a schedule. At 0 the choice is greedy.
        epsilon: A number or a schedule.
    """

    respects_masks: ClassVar[bool] = True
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
        # One call of the generator both decides whether to explore and picks the action.
        draws = jax.random.uniform(key, (len(values) + 1,), jnp.float32, minval=_TINY)
        # The best logit is 0, so that none overflows upward at a temperature near 0.
        logits = (values - values.max()) / jnp.maximum(self.temperature(steps), _TINY)
        explore = draws[0] < self.epsilon(steps)
        logits = jnp.where(explore & (values != -jnp.inf), 0.0, logits)
        # The largest of the logits plus Gumbel noise, −log(−log u), is a draw from their softmax.
        scores = logits - jnp.log(-jnp.log(draws[1:]))
        return jnp.argmax(scores).astype(jnp.int32)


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
        # Only one of the two draws is used, so they can share the key.
        noise = jax.random.normal(key, jnp.shape(values), jnp.float32)
        uniform = jax.random.uniform(key, jnp.shape(values), jnp.float32, minval=-1, maxval=1)
        noisy = jnp.clip(values + self.scale(steps) * noise, -1, 1)
        warming_up = jnp.asarray(steps, jnp.float32) < self.random_steps
        return jnp.where(warming_up, uniform, noisy)


def paper_exploration() -> EpsilonGreedy:
    """ε falling from 0.1 to 0.005 over 100M steps."""
    return EpsilonGreedy(LinearSchedule(start=0.1, end=0.005, horizon=1e8))
