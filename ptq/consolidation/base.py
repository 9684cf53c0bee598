"""What every consolidation rule receives and offers."""

import abc
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, Shaped

from ptq._core.checks import check_shape
from ptq._core.trees import replace
from ptq.permanent.base import AbstractPermanent
from ptq.rules.targets import Backup, taken
from ptq.transient.base import AbstractTransient

C = TypeVar("C", bound="AbstractConsolidation")


class RolloutOutcome(NamedTuple):
    """What followed the actions of a rollout, and how the agent valued it at the time.

    Attributes:
        reward: The task's own.
        terminated: The step ended its episode by the task's rules.
        truncated: The episode was cut short there.
        reached_obs: s′, before any reset.
        next_value: max (Q_P + Q_T)(s′, ·).
        gap_penalty: What advantage learning takes from the step's target, or 0.
        backup: The agent's discount and gap, repeated for each step.
    """

    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    reached_obs: Shaped[Array, "..."]
    next_value: Float[Array, "*batch"]
    gap_penalty: Float[Array, "*batch"]
    backup: Backup | None = None


class Visits(eqx.Module):
    """A rollout: state-action pairs as they were met. Every array begins `period envs`.

    Attributes:
        obs: s.
        address: The transient's, of s.
        action: a.
        permanent_value: Q_P(s, a) when the action was chosen.
        task_ended: The step was the last of a task that announces its end.
        aftermath: What followed. `PTQ` records it, which costs nothing unless the rule reads it.
        carry: A recurrent permanent's, from before s.
    """

    obs: Shaped[Array, "..."]
    address: Any
    action: Int[Array, "*batch"]
    permanent_value: Float[Array, "*batch"]
    task_ended: Bool[Array, "*batch"]
    aftermath: RolloutOutcome | None = None
    carry: Any = None

    def __check_init__(self) -> None:
        # Annotations cannot tie these to `*batch`: an observation has any shape of its own.
        batch = self.action.shape
        leading = {"obs": self.obs} | (self.aftermath._asdict() if self.aftermath else {})
        for name, array in leading.items():
            if isinstance(array, Array):
                is_obs = name in ("obs", "reached_obs")
                check_shape(name, array, batch + array.shape[len(batch) :] if is_obs else batch)

    @property
    def first(self) -> Bool[Array, "period envs"]:
        """An episode ended on the step before. In the first row, `carry` has allowed for that."""
        if self.aftermath is None:
            raise ValueError("the rollout has no `aftermath`, which PTQ records")
        done = self.aftermath.terminated | self.aftermath.truncated
        return jnp.pad(done[:-1], ((1, 0), (0, 0)))

    def transient_values(self, transient: AbstractTransient) -> Float[Array, "period envs"]:
        """Q_T(s, a) as it is now, for a rollout."""
        return taken(jax.vmap(jax.vmap(transient.get))(self.address), self.action)

    def sizes(self, transient_values: Float[Array, "..."]) -> dict[str, Float[Array, ""]]:
        """The metrics that set the size of Q_T beside that of Q_P."""
        return {
            "q_permanent": jnp.abs(self.permanent_value).mean(),
            "q_transient": jnp.abs(transient_values).mean(),
        }


class AbstractConsolidation(eqx.Module):
    """A rule that `PTQ` calls after every `period` steps per environment."""

    period: eqx.AbstractVar[int]

    @abc.abstractmethod
    def init(self: C, permanent: AbstractPermanent, transient: AbstractTransient) -> C:
        """The rule with whatever state it needs for these parts. `PTQ` calls this."""

    def interrupt(self: C) -> C:
        """The rule, told that the next rollout will not follow on from the last."""
        return self

    def taught_rewards(
        self,
        obs: Shaped[Array, "envs ..."],
        reached_obs: Shaped[Array, "envs ..."],
        reward: Float[Array, " envs"],
        terminated: Bool[Array, " envs"],
        steps: Real[ArrayLike, ""],
    ) -> Float[Array, " envs"]:
        """A step's rewards as this rule teaches them to the permanent. By default the task's own.

        The transient learns from these too. Otherwise it would learn to cancel the difference.
        """
        return reward

    def without_teaching(self) -> "AbstractConsolidation":
        """A rule that treats the transient as this one does, and leaves the permanent alone.

        `evaluate` uses it in mode `"transient"`. By default this rule runs, and what it makes of
        the permanent is dropped.
        """
        return NotTeaching(self)

    @abc.abstractmethod
    def __call__(
        self: C,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple[C, AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]]:
        """The new rule, the taught permanent, the decayed transient, and metrics."""


class NotTeaching(AbstractConsolidation):
    """A rule's rewards and its treatment of the transient, with the permanent left alone.

    Attributes:
        rule: The rule.
        stand_in: If given, it runs at the end of a rollout in place of the rule, whose replay and
            minibatches may suit only the number of environments that it was trained with.
    """

    rule: AbstractConsolidation
    stand_in: AbstractConsolidation | None

    def __init__(
        self, rule: AbstractConsolidation, stand_in: AbstractConsolidation | None = None
    ) -> None:
        self.rule = rule
        self.stand_in = stand_in

    @property
    def period(self) -> int:
        return self.rule.period

    def init(self, permanent: AbstractPermanent, transient: AbstractTransient) -> "NotTeaching":
        return self

    def interrupt(self) -> "NotTeaching":
        return replace(self, rule=self.rule.interrupt())

    def taught_rewards(self, *step: Any, **named: Any) -> Float[Array, " envs"]:
        return self.rule.taught_rewards(*step, **named)

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple["NotTeaching", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]]:
        if self.stand_in is not None:
            _, _, transient, metrics = self.stand_in(permanent, transient, rollout, steps, key)
            return self, permanent, transient, metrics
        rule, _, transient, metrics = self.rule(permanent, transient, rollout, steps, key)
        return replace(self, rule=rule), permanent, transient, metrics


def decay_after(
    read: Float[Array, ""], transient: AbstractTransient, decay: Float[Array, ""]
) -> AbstractTransient:
    """The transient decayed, once `read`, which comes from its values, has been computed."""
    # Adding 0 · read makes the decay wait. Otherwise XLA copies the tables to keep them readable.
    return transient.decay(decay + 0 * read)
