"""Reward transforms: how the rewards that an agent learns from differ from the task's own.

The transient's TD errors, the rollout's returns and replayed returns all go through one chain, so
they agree. Logged returns never include it.
"""

import abc
import functools
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Real, Shaped

from ptq._core.checks import as_rate
from ptq._core.trees import replace

R = TypeVar("R", bound="AbstractRewardTransform")
C = TypeVar("C", bound="_AbstractChain")

_ROUNDING = 1e-3


class RewardedSteps(NamedTuple):
    """Steps whose rewards are to be transformed. A *stream* is an environment or a sequence.

    Attributes:
        obs: s.
        reached_obs: s′, before any reset.
        reward: The reward, as the transforms so far have left it.
        terminated: The step ended its episode by the task's rules.
        clock: The run's count of environment steps, for schedules.
    """

    obs: Shaped[Array, "time streams ..."]
    reached_obs: Shaped[Array, "time streams ..."]
    reward: Float[Array, "time streams"]
    terminated: Bool[Array, "time streams"]
    clock: Real[ArrayLike, ""]

    def plus(self, bonus: Float[Array, "time streams"]) -> Float[Array, "time streams"]:
        """The rewards, with a bonus on each step that does not terminate."""
        return self.reward + jnp.where(self.terminated, 0.0, bonus)


class AbstractRewardTransform(eqx.Module):
    """A map from steps to the rewards to learn from.

    It is applied again each time that a step is replayed, so stored steps follow its updates.

    Example:
        ```python
        class Scaled(ptq.AbstractRewardTransform):
            factor: float

            def transform(self, steps):
                return self.factor * steps.reward


        rewards = ptq.RewardChain(Scaled(0.1), ptq.TerminalCost(1.0))
        rule = ptq.ReturnConsolidation(optax.radam(1e-3), rewards=rewards)
        ```
    """

    @abc.abstractmethod
    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        """The new rewards."""

    def update(
        self: R, rollout: RewardedSteps, done: Bool[Array, "period envs"]
    ) -> tuple[R, Float[Array, "period envs"]]:
        """The transform once it has seen a new rollout, and that rollout's rewards.

        By default it has no state to update.
        """
        return self, self.transform(rollout)


class _AbstractChain(AbstractRewardTransform):
    transforms: eqx.AbstractVar[tuple[AbstractRewardTransform, ...]]

    def update(
        self: C, rollout: RewardedSteps, done: Bool[Array, "period envs"]
    ) -> tuple[C, Float[Array, "period envs"]]:
        updated = []
        for transform in self.transforms:
            transform, reward = transform.update(rollout, done)
            rollout = rollout._replace(reward=reward)
            updated.append(transform)
        return replace(self, transforms=tuple(updated)), rollout.reward


class RewardChain(_AbstractChain):
    """Applies reward transforms in order, as `optax.chain` does gradient transformations."""

    transforms: tuple[AbstractRewardTransform, ...]

    def __init__(self, *transforms: AbstractRewardTransform) -> None:
        self.transforms = transforms

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        for transform in self.transforms:
            steps = steps._replace(reward=transform.transform(steps))
        return steps.reward


class BonusSum(_AbstractChain):
    """A chain of bonuses, which sums them before it adds them to a replayed reward.

    It differs from `RewardChain` only in rounding. The presets' published results have this order.
    """

    transforms: tuple[AbstractRewardTransform, ...]

    def __init__(self, *bonuses: AbstractRewardTransform) -> None:
        self.transforms = bonuses

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        bare = steps._replace(
            reward=jnp.zeros_like(steps.reward), terminated=jnp.zeros_like(steps.terminated)
        )
        bonuses = [bonus.transform(bare) for bonus in self.transforms]
        return steps.plus(functools.reduce(jnp.add, bonuses))


class ClipRewards(AbstractRewardTransform):
    """Clips rewards to [−1, 1]."""

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        return jnp.clip(steps.reward, -1, 1)


class GainWeight(AbstractRewardTransform):
    """Scales the part of a reward above 1: min(r, 1 + weight · (r − 1)).

    The errors of a few large rewards otherwise drown those of the many small ones.
    """

    weight: Float[Array, ""]

    def __init__(self, weight: ArrayLike) -> None:
        self.weight = as_rate("gain_weight", weight, high=1)

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        return jnp.minimum(steps.reward, 1 + self.weight * (steps.reward - 1))


class CostWeight(AbstractRewardTransform):
    """Scales each whole unit of a negative reward by `weight`. A loss below 1 counts in full.

    A discount shrinks the gains that a cost leads to, and not the cost, so a short-sighted agent
    avoids costs that would repay it.
    """

    weight: Float[Array, ""]

    def __init__(self, weight: ArrayLike) -> None:
        self.weight = as_rate("cost_weight", weight, high=1)

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        # A relabelled reward is a mean, which can fall short of −1 by rounding.
        costs = jnp.maximum(jnp.floor(_ROUNDING - steps.reward), 0)
        return steps.reward + (1 - self.weight) * costs


class TerminalCost(AbstractRewardTransform):
    """Subtracts `cost` from the reward of a step that terminates its episode."""

    cost: Float[Array, ""]

    def __init__(self, cost: ArrayLike) -> None:
        self.cost = as_rate("terminal_cost", cost)

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        return steps.reward - jnp.where(steps.terminated, self.cost, 0.0)


class RewardScale(eqx.Module):
    """Divides rewards by the root mean square of all those so far that were not 0.

    Leaving out the zeros keeps a sparse reward of 1 as it is.
    """

    mean_square: Float[Array, ""]
    count: Float[Array, ""]

    def __init__(self) -> None:
        self.mean_square = jnp.ones((), jnp.float32)
        self.count = jnp.zeros((), jnp.float32)

    def add(self, rewards: Float[Array, " batch"]) -> "RewardScale":
        """The scale with these new rewards counted."""
        added = jnp.count_nonzero(rewards).astype(jnp.float32)
        count = self.count + added
        share = added / jnp.maximum(count, 1)
        own_mean_square = jnp.square(rewards).sum() / jnp.maximum(added, 1)
        mean_square = (1 - share) * self.mean_square + share * own_mean_square
        return replace(self, mean_square=mean_square, count=count)

    def __call__(self, rewards: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return rewards / jnp.sqrt(self.mean_square + jnp.finfo(jnp.float32).tiny)
