"""Consolidation at task boundaries: Algorithms 1 and 2 of the paper."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.consolidation.base import AbstractConsolidation, Visits
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.linear import LinearPermanent
from ptq.rules.targets import taken
from ptq.transient.base import AbstractTransient
from ptq.transient.linear import LinearTransient


class BoundaryConsolidation(AbstractConsolidation):
    """When a task ends, one ordered SGD pass over its visits, then a decay. For linear parts.

    The targets are frozen at the old θ₀·φ plus the final w·z, so for each visit in turn

        θ ← θ + ᾱ (θ₀·φ + w·z − θ·φ) φ

    The change θ − θ₀ is linear in w. It equals M w, where M starts at 0 and each visit makes

        M ← M + ᾱ φ (z − Mᵀφ)ᵀ

    M does not depend on w, so it is built as the visits happen. That gives the pass's result with
    no buffer to overflow, however long the task, at d·l operations a step for each action.

    It takes one environment, which announces boundaries through `Outcome.task_ended`.

    Args:
        lr: ᾱ.
        decay: What the transient is multiplied by at a boundary. The paper's is 0.
    """

    period: ClassVar[int] = 1  # pyright: ignore[reportIncompatibleVariableOverride]
    lr: Float[Array, ""]
    decay: Float[Array, ""]
    transfer: Float[Array, "actions permanent transient"] | None

    def __init__(self, lr: ArrayLike, decay: ArrayLike = 0.0) -> None:
        self.lr = as_rate("lr", lr)
        self.decay = as_rate("decay", decay, high=1)
        self.transfer = None

    def init(
        self, permanent: AbstractPermanent, transient: AbstractTransient
    ) -> "BoundaryConsolidation":
        permanent, transient = _linear(permanent, transient)
        shape = (*permanent.weights.shape, transient.features.size)
        return replace(self, transfer=jnp.zeros(shape, jnp.float32))

    def without_teaching(self) -> AbstractConsolidation:
        return _DecayAtBoundaries(self.decay)

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple[
        "BoundaryConsolidation", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]
    ]:
        permanent, transient = _linear(permanent, transient)
        if self.transfer is None:
            raise ValueError("call `init(permanent, transient)` first")
        if rollout.action.shape != (1, 1):
            raise ConfigError(
                "BoundaryConsolidation follows one stream of tasks: set num_envs to 1"
            )
        visit = jax.tree.map(lambda array: array[0, 0], rollout)
        phi = permanent.features(visit.obs)[:, None]
        # Only the action taken has its M changed. A linear transient's address is its z.
        rates = self.lr * jax.nn.one_hot(visit.action, len(self.transfer))
        # Sums of products, since for sizes this small they beat XLA's matrix products.
        missing = visit.address - (self.transfer * phi).sum(axis=1)
        transfer = self.transfer + (rates[:, None, None] * phi) * missing[:, None, :]
        metrics = rollout.sizes(taken(transient.get(visit.address), visit.action))

        ended = visit.task_ended
        change = (transfer * transient.weights[:, None, :]).sum(axis=2)
        rule = replace(self, transfer=jnp.where(ended, 0.0, transfer))
        permanent = replace(permanent, weights=permanent.weights + jnp.where(ended, change, 0.0))
        transient = transient.decay(jnp.where(ended, self.decay, 1.0))
        return rule, permanent, transient, metrics


class _DecayAtBoundaries(AbstractConsolidation):
    """The decay alone. It keeps no record of visits, and so takes any number of environments."""

    period: ClassVar[int] = 1  # pyright: ignore[reportIncompatibleVariableOverride]
    decay: Float[Array, ""]

    def init(
        self, permanent: AbstractPermanent, transient: AbstractTransient
    ) -> "_DecayAtBoundaries":
        return self

    def __call__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        rollout: Visits,
        steps: Real[ArrayLike, ""],
        key: PRNGKeyArray,
    ) -> tuple[
        "_DecayAtBoundaries", AbstractPermanent, AbstractTransient, dict[str, Float[Array, ""]]
    ]:
        factor = jnp.where(rollout.task_ended.any(), self.decay, 1.0)
        return self, permanent, transient.decay(factor), {}


def _linear(
    permanent: AbstractPermanent, transient: AbstractTransient
) -> tuple[LinearPermanent, LinearTransient]:
    if isinstance(permanent, LinearPermanent) and isinstance(transient, LinearTransient):
        return permanent, transient
    raise ConfigError(
        "BoundaryConsolidation needs a LinearPermanent and a LinearTransient, "
        f"not a {type(permanent).__name__} and a {type(transient).__name__}"
    )
