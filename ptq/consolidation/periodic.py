"""The paper's consolidation rule, which runs after every rollout."""

import equinox as eqx
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace
from ptq.consolidation.base import AbstractConsolidation, Visits, decay_after
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.targets import regression_loss
from ptq.transient.base import AbstractTransient


class Consolidation(AbstractConsolidation):
    """The paper's consolidation: fit the permanent to Q_P + Q_T, then decay the transient.

        target = Q_P(s, a) as stored while acting + Q_T(s, a) as it is now

    The targets are frozen, and one pass over shuffled minibatches lowers ½ (Q_P − target)².

    Args:
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment between consolidations: the length of a rollout.
        minibatches: Gradient steps per consolidation. Must divide `period * num_envs`.
        decay: What the transient values are multiplied by afterwards.
    """

    optimizer: Optimizer
    decay: Float[Array, ""]
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)

    def __init__(
        self,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 32,
        minibatches: Size = 8,
        decay: ArrayLike = 0.95,
    ) -> None:
        self.optimizer = as_optimizer(optimizer)
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.decay = as_rate("decay", decay, high=1)

    def init(self, permanent: AbstractPermanent, transient: AbstractTransient) -> "Consolidation":
        refuse_recurrent(permanent, "Consolidation")
        return replace(self, optimizer=self.optimizer.init(permanent))

    def without_teaching(self) -> AbstractConsolidation:
        return DecayOnly(self.period, self.decay)

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple["Consolidation", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]]:
        residuals = rollout.transient_values(transient)
        targets = rollout.permanent_value + residuals
        examples = rollout.obs, rollout.action, targets
        minibatches = shuffled_minibatches(examples, self.minibatches, key)
        optimizer, permanent, fit = self.optimizer.fit(
            permanent, regression_loss, minibatches, steps, rollout.task_ended.any()
        )
        metrics = {"loss": fit["loss"]} | rollout.sizes(residuals)
        transient = decay_after(metrics["q_transient"], transient, self.decay)
        return replace(self, optimizer=optimizer), permanent, transient, metrics


class DecayOnly(AbstractConsolidation):
    """Decay the transient and teach nothing: the permanent stays as it is.

    Args:
        period: Steps per environment between decays: the length of a rollout.
        decay: What the transient values are multiplied by.
    """

    decay: Float[Array, ""]
    period: int = eqx.field(static=True)

    def __init__(self, period: Size = 32, decay: ArrayLike = 0.95) -> None:
        self.period = as_size("period", period)
        self.decay = as_rate("decay", decay, high=1)

    def init(self, permanent: AbstractPermanent, transient: AbstractTransient) -> "DecayOnly":
        return self

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple["DecayOnly", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]]:
        metrics = rollout.sizes(rollout.transient_values(transient))
        transient = decay_after(metrics["q_transient"], transient, self.decay)
        return self, permanent, transient, metrics
