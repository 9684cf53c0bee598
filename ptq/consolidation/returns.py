"""Consolidation toward λ-returns, with or without replay."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, toward
from ptq.consolidation.base import AbstractConsolidation, NotTeaching, Visits, decay_after
from ptq.consolidation.periodic import DecayOnly
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent
from ptq.rules.bonuses import AbstractBonus
from ptq.rules.examples import Examples, as_sequences, as_steps, sequence_loss
from ptq.rules.novelty import Novelty
from ptq.rules.rehearsal import Rehearsal
from ptq.rules.replay import ReplayBatch
from ptq.rules.targets import charge_endings, regression_loss, weigh_costs, weigh_gains
from ptq.transient.base import AbstractTransient


class ReturnConsolidation(AbstractConsolidation):
    """Teach the permanent the rollout's λ-returns, then decay the transient.

    The returns bootstrap from Q_P + Q_T as they were while acting, which is how the transient's
    knowledge reaches the permanent. They take γ and the gap from the agent, and are then frozen.

    A recurrent permanent learns whole sequences, each from the carry that it had while acting.

    Args:
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment between consolidations: the length of a rollout.
        minibatches: Gradient steps per pass. Must divide the steps, with those rehearsed, or for a
            recurrent permanent the sequences.
        decay: What the transient values are multiplied by afterwards.
        lambda_: λ of Peng's Q(λ).
        epochs: Passes over the steps.
        rehearsal: If given, earlier steps are learned together with the rollout's. If its replay
            clips rewards, all rewards are clipped.
        novelty: If given, it counts the rollout's visits and adds its bonus to all rewards, the
            transient's too.
        unroll_length: For a recurrent permanent: the steps in a sequence, and so how far back a
            gradient goes. Must divide `period`. By default the rehearsal's length, or `period`.
        cost_weight: If given, each whole unit of a negative reward counts as only this much. A
            discount shrinks the gains that a cost leads to, and not the cost, so a short-sighted
            agent refuses costs that would repay it. A loss of less than 1 counts in full.
        bonuses: Each is added to all rewards, as novelty is.
        terminal_cost: If given, it is taken from the reward of a step that terminates its episode.
        averaging: If given, gradient steps train a copy of the permanent, which the rule keeps as
            `learner`. The permanent then moves this share of the way to it, and so acts and gives
            targets with less of the steps' noise.
        gain_weight: If given, what a reward pays above 1 counts as only this share. The errors of
            a few large rewards otherwise drown those of the many small ones.
    """

    optimizer: Optimizer
    rehearsal: Rehearsal | None
    novelty: Novelty | None
    decay: Float[Array, ""]
    lambda_: Float[Array, ""]
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    epochs: int = eqx.field(static=True)
    unroll_length: int | None = eqx.field(static=True, default=None)
    cost_weight: Float[Array, ""] | None = None
    bonuses: tuple[AbstractBonus, ...] = ()
    terminal_cost: Float[Array, ""] | None = None
    averaging: Float[Array, ""] | None = None
    learner: AbstractPermanent | None = None
    gain_weight: Float[Array, ""] | None = None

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
        unroll_length: Size | None = None,
        cost_weight: ArrayLike | None = None,
        bonuses: Sequence[AbstractBonus] = (),
        terminal_cost: ArrayLike | None = None,
        averaging: ArrayLike | None = None,
        gain_weight: ArrayLike | None = None,
    ) -> None:
        self.optimizer = as_optimizer(optimizer)
        self.rehearsal = rehearsal
        self.novelty = novelty
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)
        self.decay = as_rate("decay", decay, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        if unroll_length is not None:
            unroll_length = as_size("unroll_length", unroll_length)
        self.unroll_length = unroll_length
        if cost_weight is not None:
            self.cost_weight = as_rate("cost_weight", cost_weight, high=1)
        if gain_weight is not None:
            self.gain_weight = as_rate("gain_weight", gain_weight, high=1)
        self.bonuses = tuple(bonuses)
        if terminal_cost is not None:
            self.terminal_cost = as_rate("terminal_cost", terminal_cost)
        if averaging is not None:
            self.averaging = as_rate("averaging", averaging, high=1)
        if isinstance(averaging, int | float) and averaging == 0:
            raise ConfigError("with an averaging of 0 the permanent would never learn: give None")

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
        reward = self._weighed(self._clipped(reward), terminated)
        if not self._has_bonus:
            return reward
        (bonus,) = self._bonus_along(jnp.stack([obs, reached_obs]), steps)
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
        outcome = rollout.aftermath
        if outcome is None or outcome.backup is None:
            raise ValueError("the rollout has no `aftermath`, which PTQ records")
        backup = jax.tree.map(lambda rates: rates[0, 0], outcome.backup)

        done = outcome.terminated | outcome.truncated
        rewards = self._weighed(self._clipped(outcome.reward), outcome.terminated)
        novelty = self.novelty
        if novelty is not None:
            left = novelty.contexts(rollout.obs)
            entered = novelty.contexts(outcome.reached_obs)
            novelty = novelty.visit(left)
            rewards += jnp.where(outcome.terminated, 0.0, novelty.bonus(left, entered, steps))
        bonuses = []
        for bonus in self.bonuses:
            counted = bonus.counted(rollout.obs, outcome.reached_obs, done)
            rewards += jnp.where(outcome.terminated, 0.0, counted(rollout.obs, outcome.reached_obs))
            bonuses.append(counted)
        rule = replace(self, novelty=novelty, bonuses=tuple(bonuses))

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
            bonus_along = None
            if self._has_bonus:
                bonus_along = functools.partial(rule._bonus_along, steps=steps)
            rehearsal, earlier = rehearsal.draw(
                permanent, backup, self.lambda_, draw_key, bonus=bonus_along, weigh=self._weighed
            )
            groups.append(earlier)

        optimizer, taught, fit = self.optimizer.fit(
            permanent if self.learner is None else self.learner,
            sequence_loss if recurrent else regression_loss,
            self._minibatches(groups, recurrent, order_key),
            steps,
            rollout.task_ended.any(),
        )
        metrics = {"loss": fit["loss"]} | rollout.sizes(rollout.transient_values(transient))
        transient = decay_after(metrics["q_transient"], transient, self.decay)
        rule = replace(rule, optimizer=optimizer, rehearsal=rehearsal)
        if self.learner is None:
            return rule, taught, transient, metrics
        permanent = toward(permanent, taught, self.averaging)
        return replace(rule, learner=taught), permanent, transient, metrics

    @property
    def _has_bonus(self) -> bool:
        return self.novelty is not None or bool(self.bonuses)

    def _bonus_along(
        self, obs: Shaped[Array, "time streams ..."], steps: Real[ArrayLike, ""]
    ) -> Float[Array, "time-1 streams"]:
        """Novelty and the bonuses, for the steps between consecutive observations."""
        terms = [bonus(obs[:-1], obs[1:]) for bonus in self.bonuses]
        if self.novelty is not None:
            terms.append(self.novelty.along(obs, steps))
        return functools.reduce(jnp.add, terms)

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
        if self.rehearsal.symmetry is not None:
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
                "consolidation, which are those of period x num_envs and those rehearsed"
            )
        return shuffled_minibatches(joined, self.minibatches, key, self.epochs)

    def _weighed(
        self, rewards: Float[Array, "*batch"], terminated: Bool[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        """The task's rewards as they are learned, before any bonus."""
        rewards = weigh_gains(rewards, self.gain_weight)
        rewards = weigh_costs(rewards, self.cost_weight)
        return charge_endings(rewards, terminated, self.terminal_cost)

    def _clipped(self, rewards: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """A step must have one reward, whether it is fresh or rehearsed."""
        if self.rehearsal is not None and self.rehearsal.replay.clip_rewards:
            return jnp.clip(rewards, -1, 1)
        return rewards
