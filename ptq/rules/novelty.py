"""A count-based exploration bonus."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped, UInt32

from ptq._core.checks import Size, as_size
from ptq._core.trees import replace
from ptq.features.tokens import AbstractTokenizer
from ptq.optim.schedule import AbstractSchedule, as_schedule
from ptq.rules.contexts import context_bins
from ptq.rules.rewards import AbstractRewardTransform, RewardedSteps


class Novelty(AbstractRewardTransform):
    """A count-based bonus: scale / √(1 + visits) for entering a context (Tang et al., 2017).

    A *context* is the hash of an observation's token set. A step that stays in its context earns
    nothing. The bonus is added to rewards only inside the learners' targets, from the counts as
    they then are, so it fades from stored steps too. Logged returns never include it.

    Args:
        tokenizer: Decides which observations count as the same.
        scale: A number or a schedule. One that ends at 0 leaves the task's own values.
        num_bins: Contexts that share a bin share a count.
    """

    tokenizer: AbstractTokenizer
    scale: AbstractSchedule
    visits: UInt32[Array, " bins"]

    def __init__(
        self,
        tokenizer: AbstractTokenizer,
        scale: ArrayLike | AbstractSchedule,
        num_bins: Size = 8192,
    ) -> None:
        self.tokenizer = tokenizer
        self.scale = as_schedule("scale", scale)
        self.visits = jnp.zeros(as_size("num_bins", num_bins), jnp.uint32)

    def contexts(self, obs: Shaped[Array, "time streams ..."]) -> Int[Array, "time streams"]:
        """The bin of each observation."""
        tokens, mask = jax.vmap(jax.vmap(self.tokenizer))(obs)
        return context_bins(tokens, mask, num_bins=len(self.visits))

    def visit(self, contexts: Int[Array, "*batch"]) -> "Novelty":
        """The counts with these visits added. They stop near 2³¹, and so never wrap."""
        has_room = self.visits[contexts] < np.uint32(2**31)
        increments = jnp.where(has_room, np.uint32(1), np.uint32(0))
        return replace(self, visits=self.visits.at[contexts].add(increments))

    def bonus(
        self, left: Int[Array, "*batch"], entered: Int[Array, "*batch"], steps: Real[ArrayLike, ""]
    ) -> Float[Array, "*batch"]:
        """For steps from the contexts `left` to those `entered`."""
        rarity = jax.lax.rsqrt(1 + self.visits[entered].astype(jnp.float32))
        return jnp.where(left == entered, 0.0, self.scale(steps) * rarity)

    def transform(self, steps: RewardedSteps) -> Float[Array, "time streams"]:
        left = self.contexts(steps.obs)
        entered = self.contexts(steps.reached_obs)
        return steps.plus(self.bonus(left, entered, steps.clock))

    def update(
        self, rollout: RewardedSteps, done: Bool[Array, "period envs"]
    ) -> tuple["Novelty", Float[Array, "period envs"]]:
        counted = self.visit(self.contexts(rollout.obs))
        return counted, counted.transform(rollout)
