"""Rewards that an agent gives itself. Logged returns never include them."""

import abc
from typing import TypeVar

import equinox as eqx
from jaxtyping import Array, Bool, Float, Shaped

B = TypeVar("B", bound="AbstractBonus")


class AbstractBonus(eqx.Module):
    """What `ReturnConsolidation` adds to the reward of a step that does not terminate.

    It is worked out again each time that a step is replayed, so stored steps follow its changes.
    """

    @abc.abstractmethod
    def __call__(
        self, obs: Shaped[Array, "*batch obs"], reached_obs: Shaped[Array, "*batch obs"]
    ) -> Float[Array, "*batch"]:
        """The bonus of each step from `obs` to `reached_obs`."""

    def counted(
        self: B,
        obs: Shaped[Array, "period envs obs"],
        reached_obs: Shaped[Array, "period envs obs"],
        done: Bool[Array, "period envs"],
    ) -> B:
        """The bonus once it has seen a rollout. By default it learns nothing."""
        return self
