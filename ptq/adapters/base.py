"""What every adapter offers."""

import abc
from typing import NamedTuple, TypeVar

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

A = TypeVar("A", bound="AbstractAdapter")


class Experience(NamedTuple):
    """One step of one environment, as it is outside the adapter.

    Attributes:
        obs: s.
        action: a.
        reward: r.
        done: The episode ended.
        reached_obs: s′.
        next_obs: s′, or the first observation of a new episode.
    """

    obs: Float[Array, " obs"]
    action: Int[Array, ""]
    reward: Float[Array, ""]
    done: Bool[Array, ""]
    reached_obs: Float[Array, " obs"]
    next_obs: Float[Array, " obs"]


class AbstractAdapter(eqx.Module):
    """Context inference: a fast learner that tracks the current regime, and not values.

    `Adapting` puts it before a learner. It may change what the learner is shown, and renumber the
    learner's actions. One surprise can then change the values of all states at once. A subclass
    writes `learn`, and `show` or `actions`.

    Example:
        ```python
        class RewardTrace(ptq.AbstractAdapter):
            trace: jax.Array

            def show(self, obs):
                return jnp.append(obs, self.trace)

            def learn(self, step):
                return ptq.replace(self, trace=0.9 * self.trace + 0.1 * step.reward)
        ```
    """

    @abc.abstractmethod
    def learn(self: A, step: Experience) -> A:
        """The adapter after one more step."""

    def show(self, obs: Float[Array, " obs"]) -> Float[Array, " shown"]:
        """What the learner is shown of one observation. By default all of it, as it is."""
        return obs

    @property
    def actions(self) -> Int[Array, " actions"] | None:
        """The outer number of each of the learner's actions, or `None` if they are the same."""
        return None

    def consolidate(self: A) -> tuple[A, dict[str, Float[Array, ""]]]:
        """The adapter after a rollout has ended, and named metrics."""
        return self, {}
