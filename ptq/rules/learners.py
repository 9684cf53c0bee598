"""Learners of replayed sequences."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.masks import VERY_LOW, MaskAt, only_legal
from ptq.rules.replay import Sequences
from ptq.rules.targets import Backup, taken

L = TypeVar("L", bound="AbstractSequenceLearner")

_LEAST_PRIORITY = 0.1  # So that a sequence with no positive error is still sampled now and then.


class AbstractSequenceLearner(eqx.Module):
    """The networks of a `ContextualAgent`, and how they learn from a minibatch of sequences."""

    @property
    @abc.abstractmethod
    def continuous(self) -> bool:
        """Its actions are vectors in [−1, 1]."""

    @abc.abstractmethod
    def values(self, inputs: Float[Array, " inputs"]) -> Float[Array, " actions"]:
        """The action values, or for continuous actions the value of the best one."""

    @abc.abstractmethod
    def preferences(self, inputs: Float[Array, " inputs"]) -> Float[Array, " actions"]:
        """The input of exploration: the legal actions' values, or the best action."""

    @abc.abstractmethod
    def errors(self, sequences: Sequences, key: PRNGKeyArray) -> Float[Array, "time batch"]:
        """Each step's target less its value, or 0 for an empty row. Targets carry no gradient."""

    @abc.abstractmethod
    def update(
        self: L, sequences: Sequences, steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[L, Float[Array, " batch"], dict[str, Float[Array, ""]]]:
        """Learn from the sequences. Returns the learner, a priority for each, and metrics."""

    @abc.abstractmethod
    def with_networks(self: L, read: Callable[[Any, str], Any]) -> L:
        """The learner started afresh from the networks that `read(network, its path)` gives."""

    def with_mask_at(self: L, mask_at: MaskAt) -> L:
        """The learner that respects the action mask at these indices of its input."""
        return self


class QLambdaLearner(AbstractSequenceLearner):
    """Q-learning with λ-returns and advantage learning, without a target network.

    One forward pass gives both the values and the targets, as in PQN (Gallici et al., 2024). That
    is stable only if the network has LayerNorm. A sequence's priority is 0.1 plus the most by which
    a return in it exceeded its value.

    Args:
        network: Gives the action values.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        gamma: The discount.
        lambda_: λ of Peng's Q(λ).
        gap: The coefficient of advantage learning, as in `Backup`.
    """

    network: AbstractPermanent
    optimizer: Optimizer
    backup: Backup
    lambda_: Float[Array, ""]

    def __init__(
        self,
        network: AbstractPermanent,
        optimizer: Optimizer | optax.GradientTransformation,
        *,
        gamma: ArrayLike = 0.97,
        lambda_: ArrayLike = 0.6,
        gap: ArrayLike = 0.8,
    ) -> None:
        refuse_recurrent(network, "QLambdaLearner")
        self.network = network
        self.optimizer = as_optimizer(optimizer).init(network)
        if self.optimizer.regularizer is not None:
            raise ConfigError("a QLambdaLearner's optimiser takes no regularizer")
        self.backup = Backup(as_rate("gamma", gamma, high=1), as_rate("gap", gap, high=1))
        self.lambda_ = as_rate("lambda_", lambda_, high=1)

    @property
    def continuous(self) -> bool:
        return False

    def values(self, inputs: Float[Array, " inputs"]) -> Float[Array, " actions"]:
        return self.network.values(inputs)

    def preferences(self, inputs: Float[Array, " inputs"]) -> Float[Array, " actions"]:
        return only_legal(self.values(inputs), inputs, self.backup.mask_at)

    def errors(self, sequences: Sequences, key: PRNGKeyArray) -> Float[Array, "time batch"]:
        _, errors = self._errors(self.network, sequences)
        return errors

    def update(
        self, sequences: Sequences, steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple["QLambdaLearner", Float[Array, " batch"], dict[str, Float[Array, ""]]]:
        def loss(network: AbstractPermanent) -> tuple[Array, tuple[AbstractPermanent, Array]]:
            network, errors = self._errors(network, sequences)
            return 0.5 * jnp.square(errors).mean(), (network, errors)

        optimizer, network, errors = self.optimizer.step(self.network, loss, steps)
        priorities = _LEAST_PRIORITY + errors.max(axis=0, initial=0)
        metrics = {"loss": 0.5 * jnp.square(errors).mean(), "td_error": jnp.abs(errors).mean()}
        learner = replace(self, network=network, optimizer=optimizer)
        return learner, priorities, metrics | network.report()

    def with_networks(self, read: Callable[[Any, str], Any]) -> "QLambdaLearner":
        network = read(self.network, "network")
        return replace(self, network=network, optimizer=self.optimizer.init(network))

    def with_mask_at(self, mask_at: MaskAt) -> "QLambdaLearner":
        return replace(self, backup=replace(self.backup, mask_at=mask_at))

    def _errors(
        self, network: AbstractPermanent, sequences: Sequences
    ) -> tuple[AbstractPermanent, Float[Array, "time batch"]]:
        network, values = network.training_values(jax.lax.collapse(sequences.obs, 0, 2))
        values = values.reshape(*sequences.obs.shape[:2], -1)
        # A finite fill, since a row that holds no step may pair a mask with an illegal action.
        fixed = jax.lax.stop_gradient(values)
        fixed = only_legal(fixed, sequences.obs, self.backup.mask_at, fill=VERY_LOW)
        targets = self.backup.returns(
            rewards=sequences.rewards,
            terminated=sequences.terminated,
            last=sequences.last,
            next_values=fixed[1:].max(axis=-1),
            gap_penalties=self.backup.gap_penalties(fixed[:-1], sequences.actions),
            lambda_=self.lambda_,
        )
        errors = targets - taken(values[:-1], sequences.actions)
        return network, jnp.where(sequences.filled, errors, 0.0)
