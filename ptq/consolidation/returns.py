"""Consolidation toward λ-returns, with or without replay."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size, optional_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, toward
from ptq.consolidation.base import AbstractConsolidation, NotTeaching, Visits, decay_after
from ptq.consolidation.periodic import DecayOnly
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent
from ptq.permanent.predictive import Predictive
from ptq.rules.augmentation import Mirror
from ptq.rules.bonuses import AbstractBonus
from ptq.rules.examples import Examples, as_sequences, as_steps, predictive_loss, sequence_loss
from ptq.rules.novelty import Novelty
from ptq.rules.rehearsal import Rehearsal
from ptq.rules.replay import ReplayBatch, Sequences
from ptq.rules.rewards import (
    AbstractRewardTransform,
    BonusSum,
    ClipRewards,
    CostWeight,
    GainWeight,
    RewardChain,
    RewardedSteps,
    TerminalCost,
)
from ptq.rules.targets import regression_loss
from ptq.transient.base import AbstractTransient


class ReturnConsolidation(AbstractConsolidation):
    """Consolidation toward λ-returns: fit the permanent to them, then decay the transient.

    The returns bootstrap from Q_P + Q_T as they were while acting, which is how the transient's
    knowledge reaches the permanent. They take γ and the gap from the agent, and are then frozen.

    A recurrent permanent learns whole sequences, each from the carry that it had while acting.
    A `Predictive` permanent also learns its auxiliary loss, from the same steps.

    Args:
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment between consolidations: the length of a rollout.
        minibatches: Gradient steps per pass. Must divide the number of steps, replayed ones
            included, or for a recurrent permanent the number of sequences.
        decay: The factor applied to the transient's values afterwards.
        lambda_: λ of Peng's Q(λ).
        epochs: Passes over the steps.
        rehearsal: Sequence replay, whose steps are learned together with the rollout's. If its
            replay buffer clips rewards, all rewards are clipped.
        rewards: A reward transform, such as a `RewardChain`. The transient learns from its rewards
            too. It runs after the transforms that the last five arguments are short for.
        unroll_length: For a recurrent permanent: the steps in a sequence, and so how far back a
            gradient goes. Must divide `period`. By default the rehearsal's length, or `period`.
        averaging: Polyak averaging. Gradient steps train a copy of the permanent, which the rule
            keeps as `learner`, and the permanent then moves this fraction of the way to it.
        gain_weight: Short for `GainWeight`.
        cost_weight: Short for `CostWeight`.
        terminal_cost: Short for `TerminalCost`.
        novelty: A count-based bonus to add.
        bonuses: Other bonuses to add.
    """

    optimizer: Optimizer
    rehearsal: Rehearsal | None
    rewards: RewardChain
    decay: Float[Array, ""]
    lambda_: Float[Array, ""]
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    epochs: int = eqx.field(static=True)
    unroll_length: int | None = eqx.field(static=True, default=None)
    averaging: Float[Array, ""] | None = None
    learner: AbstractPermanent | None = None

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
        rewards: AbstractRewardTransform | None = None,
        unroll_length: Size | None = None,
        averaging: ArrayLike | None = None,
        gain_weight: ArrayLike | None = None,
        cost_weight: ArrayLike | None = None,
        terminal_cost: ArrayLike | None = None,
        novelty: Novelty | None = None,
        bonuses: Sequence[AbstractBonus] = (),
    ) -> None:
        self.optimizer = as_optimizer(optimizer)
        self.rehearsal = rehearsal
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)
        self.decay = as_rate("decay", decay, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.unroll_length = optional_size("unroll_length", unroll_length)
        if averaging is not None:
            self.averaging = as_rate("averaging", averaging, high=1)
        if isinstance(averaging, int | float) and averaging == 0:
            raise ConfigError("with an averaging of 0 the permanent would never learn: give None")

        bonus = BonusSum(*bonuses) if bonuses else None
        if novelty is not None:
            bonus = novelty if bonus is None else BonusSum(novelty, bonus)
        transforms = [
            # A step must have one reward, whether it is new or replayed.
            ClipRewards() if rehearsal is not None and rehearsal.replay.clip_rewards else None,
            None if gain_weight is None else GainWeight(gain_weight),
            None if cost_weight is None else CostWeight(cost_weight),
            None if terminal_cost is None else TerminalCost(terminal_cost),
            bonus,
            rewards,
        ]
        self.rewards = RewardChain(*(each for each in transforms if each is not None))

    def init(
        self, permanent: AbstractPermanent, transient: AbstractTransient
    ) -> "ReturnConsolidation":
        if isinstance(permanent, AbstractRecurrentPermanent):
            self._check_sequences()
        elif self.unroll_length is not None:
            raise ConfigError(
                f"unroll_length is for a recurrent permanent, not a {type(permanent).__name__}"
            )
        learner = None if self.averaging is None else permanent
        return replace(self, optimizer=self.optimizer.init(permanent), learner=learner)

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
        step = RewardedSteps(obs[None], reached_obs[None], reward[None], terminated[None], steps)
        return self.rewards.transform(step)[0]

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
        outcome = rollout.aftermath
        if outcome is None or outcome.backup is None:
            raise ValueError("the rollout has no `aftermath`, which PTQ records")
        backup = jax.tree.map(lambda rates: rates[0, 0], outcome.backup)

        done = outcome.terminated | outcome.truncated
        played = RewardedSteps(
            rollout.obs, outcome.reached_obs, outcome.reward, outcome.terminated, steps
        )
        chain, rewards = self.rewards.update(played, done)
        targets = backup.returns(
            rewards, outcome.terminated, done, outcome.next_value, outcome.gap_penalty, self.lambda_
        )
        fresh = Examples(
            obs=rollout.obs.astype(jnp.float32),
            actions=rollout.action,
            targets=targets,
            counted=jnp.ones(rollout.action.shape, bool),
        )
        recurrent = isinstance(permanent, AbstractRecurrentPermanent)
        loss = sequence_loss if recurrent else regression_loss
        if isinstance(permanent, Predictive):
            loss = predictive_loss
            events = permanent.events(
                fresh.obs, outcome.reached_obs, outcome.reward, outcome.terminated
            )
            fresh = fresh._replace(events=events)
        groups = [self._in_sequences(fresh, rollout) if recurrent else fresh]

        rehearsal = self.rehearsal
        if rehearsal is not None:
            newest = ReplayBatch(
                obs=fresh.obs,
                action=fresh.actions,
                reward=outcome.reward,
                terminated=outcome.terminated,
                reached_obs=outcome.reached_obs,
                extras={"carry": rollout.carry} if rehearsal.stores_carries else None,
            )
            rehearsal = rehearsal.store(newest, outcome.truncated)

            def replayed_rewards(drawn: Sequences) -> Array:
                obs, reached_obs = drawn.obs[:-1], drawn.obs[1:]
                replayed = RewardedSteps(obs, reached_obs, drawn.rewards, drawn.terminated, steps)
                return chain.transform(replayed)

            rehearsal, earlier = rehearsal.draw(
                permanent, backup, self.lambda_, draw_key, replayed_rewards
            )
            groups.append(earlier)

        optimizer, taught, fit = self.optimizer.fit(
            permanent if self.learner is None else self.learner,
            loss,
            self._minibatches(groups, recurrent, order_key),
            steps,
            rollout.task_ended.any(),
        )
        metrics = {"loss": fit["loss"]} | rollout.sizes(rollout.transient_values(transient))
        transient = decay_after(metrics["q_transient"], transient, self.decay)
        rule = replace(self, optimizer=optimizer, rehearsal=rehearsal, rewards=chain)
        if self.learner is None:
            return rule, taught, transient, metrics
        permanent = toward(permanent, taught, self.averaging)
        return replace(rule, learner=taught), permanent, transient, metrics

    @property
    def _sequence_length(self) -> int:
        if self.unroll_length is not None:
            return self.unroll_length
        return self.period if self.rehearsal is None else self.rehearsal.stretch_length

    def _check_sequences(self) -> None:
        length = self._sequence_length
        if self.period % length:
            raise ConfigError(f"sequences of {length} steps must divide period ({self.period})")
        if self.rehearsal is None:
            return
        if self.rehearsal.stretch_length != length:
            raise ConfigError(
                f"unroll_length ({length}) must equal the rehearsal's stretch_length "
                f"({self.rehearsal.stretch_length})"
            )
        if any(isinstance(transform, Mirror) for transform in self.rehearsal.transforms):
            raise ConfigError("a symmetry cannot be applied to a recurrent permanent's carry")

    def _in_sequences(self, examples: Examples, rollout: Visits) -> Examples:
        """Each environment's rollout, cut into sequences that stand side by side."""
        length = self._sequence_length

        def cut(array: Array) -> Array:
            pieces = array.reshape(self.period // length, length, *array.shape[1:])
            return jax.lax.collapse(pieces.swapaxes(0, 1), 1, 3)

        sequences = jax.tree.map(cut, examples._replace(first=rollout.first))
        carry = jax.tree.map(lambda carries: cut(carries)[0], rollout.carry)
        return sequences._replace(carry=carry)

    def _minibatches(self, groups: list[Examples], recurrent: bool, key: PRNGKeyArray) -> Any:
        rows = [as_sequences(group) if recurrent else as_steps(group) for group in groups]
        # `shuffled_minibatches` takes a rollout, so the rows stand as that of one environment.
        joined = jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:, None], *rows)
        count = len(jax.tree.leaves(joined)[0])
        if count % self.minibatches:
            unit = "sequences" if recurrent else "steps"
            raise ConfigError(
                f"minibatches ({self.minibatches}) must divide the {count} {unit} of a "
                "consolidation, which are those of period x num_envs and those replayed"
            )
        return shuffled_minibatches(joined, self.minibatches, key, self.epochs)
