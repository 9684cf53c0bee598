"""Consolidation toward λ-returns, with or without replay."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent
from ptq.rules.consolidation import (
    AbstractConsolidation,
    DecayOnly,
    NotTeaching,
    Visits,
    decay_after,
)
from ptq.rules.novelty import Novelty
from ptq.rules.rehearsal import Rehearsal
from ptq.rules.replay import ReplayBatch
from ptq.rules.targets import regression_loss
from ptq.transient.base import AbstractTransient


class ReturnConsolidation(AbstractConsolidation):
    """Teach the permanent the rollout's λ-returns, then decay the transient.

    The returns bootstrap from Q_P + Q_T as they were while acting, which is how the transient's
    knowledge reaches the permanent. They take γ and the gap from the agent, and are then frozen.

    Args:
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment between consolidations: the length of a rollout.
        minibatches: Gradient steps per pass. Must divide the steps, with those rehearsed.
        decay: What the transient values are multiplied by afterwards.
        lambda_: λ of Peng's Q(λ).
        epochs: Passes over the steps.
        rehearsal: If given, earlier steps are learned together with the rollout's. If its replay
            clips rewards, all rewards are clipped.
        novelty: If given, it counts the rollout's visits and adds its bonus to all rewards, the
            transient's too.
    """

    optimizer: Optimizer
    rehearsal: Rehearsal | None
    novelty: Novelty | None
    decay: Float[Array, ""]
    lambda_: Float[Array, ""]
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    epochs: int = eqx.field(static=True)

    def __init__(
        self,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 128,
        minibatches: Size = 8,
        decay: ArrayLike = 0.5,
        *,
        lambda_: ArrayLike = 0.6,
        epochs: Size = 1,
        rehearsal: Rehearsal | None = None,
        novelty: Novelty | None = None,
    ) -> None:
        self.optimizer, self.rehearsal, self.novelty = as_optimizer(optimizer), rehearsal, novelty
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)
        self.decay = as_rate("decay", decay, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)

    def init(
        self, permanent: AbstractPermanent, transient: AbstractTransient
    ) -> "ReturnConsolidation":
        return replace(self, optimizer=self.optimizer.init(permanent))

    def interrupt(self) -> "ReturnConsolidation":
        if self.rehearsal is None:
            return self
        replay = self.rehearsal.replay.interrupt()
        return replace(self, rehearsal=replace(self.rehearsal, replay=replay))

    def taught_rewards(
        self,
        obs: Shaped[Array, "envs ..."],
        reached_obs: Shaped[Array, "envs ..."],
        reward: Float[Array, " envs"],
        terminated: Bool[Array, " envs"],
        steps: Real[ArrayLike, ""],
    ) -> Float[Array, " envs"]:
        reward = self._clipped(reward)
        if self.novelty is None:
            return reward
        (bonus,) = self.novelty.along(jnp.stack([obs, reached_obs]), steps)
        return reward + jnp.where(terminated, 0.0, bonus)

    def without_teaching(self) -> AbstractConsolidation:
        return NotTeaching(self, stand_in=DecayOnly(self.period, self.decay))

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple[
        "ReturnConsolidation", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]
    ]:
        draw_key, order_key = jax.random.split(key)
        if (t := rollout.aftermath) is None or t.backup is None:
            raise ValueError("the rollout has no `aftermath`, which PTQ records")
        backup = jax.tree.map(lambda x: x[0, 0], t.backup)
        rewards = self._clipped(t.reward)
        bonus = None
        if (novelty := self.novelty) is not None:
            left, entered = map(novelty.contexts, (rollout.obs, t.reached_obs))
            novelty = novelty.visit(left)
            rewards += jnp.where(t.terminated, 0.0, novelty.bonus(left, entered, steps))
            bonus = functools.partial(novelty.along, steps=steps)
        ends = t.terminated, t.terminated | t.truncated
        targets = backup.returns(rewards, *ends, t.next_value, t.shortfall, self.lambda_)
        obs, actions = rollout.obs.astype(jnp.float32), rollout.action
        groups = [(obs, actions, targets, jnp.ones(actions.shape, bool))]
        if (rehearsal := self.rehearsal) is not None:
            newest = ReplayBatch(obs, actions, t.reward, t.terminated, t.reached_obs)
            rehearsal = rehearsal.store(newest, t.truncated)
            rehearsal, earlier = rehearsal.draw(permanent, backup, self.lambda_, draw_key, bonus)
            groups.append(earlier)
        if (count := sum(group[1].size for group in groups)) % self.minibatches:
            raise ConfigError(
                f"minibatches ({self.minibatches}) must divide the {count} steps of a "
                "consolidation, which are period x num_envs and those rehearsed"
            )
        examples = jax.tree.map(
            lambda *xs: jnp.concatenate([x.reshape(-1, 1, *x.shape[2:]) for x in xs]), *groups
        )
        minibatches = shuffled_minibatches(examples, self.minibatches, order_key, self.epochs)
        optimizer, permanent, fit = self.optimizer.fit(
            permanent, regression_loss, minibatches, steps, rollout.task_ended.any()
        )
        metrics = {"loss": fit["loss"], **rollout.sizes(rollout.transient_values(transient))}
        transient = decay_after(metrics["q_transient"], transient, self.decay)
        rule = replace(self, optimizer=optimizer, rehearsal=rehearsal, novelty=novelty)
        return rule, permanent, transient, metrics

    def _clipped(self, rewards: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """A step must have one reward, whether it is fresh or rehearsed."""
        if self.rehearsal is not None and self.rehearsal.replay.clip_rewards:
            return jnp.clip(rewards, -1, 1)
        return rewards
