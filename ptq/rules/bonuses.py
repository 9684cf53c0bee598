"""Rewards that an agent gives itself. Logged returns never include them."""

import abc
from typing import TypeVar

from jaxtyping import Array, Bool, Float, Shaped

from ptq.rules.rewards import AbstractRewardTransform, RewardedSteps

B = TypeVar("B", bound="AbstractBonus")


class AbstractBonus(AbstractRewardTransform):
    """A reward transform that adds a function of s and s′ to each step that does not terminate."""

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

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        return steps.plus(self(steps.obs, steps.reached_obs))

    def update(
        self: B, rollout: RewardedSteps, done: Bool[Array, "period envs"]
    ) -> tuple[B, Float[Array, "period envs"]]:
        counted = self.counted(rollout.obs, rollout.reached_obs, done)
        return counted, counted.transform(rollout)
