"""An actor and twin critics as a learner of replayed sequences."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.gem.actor_critic import ActorCritic
from ptq.rules.learners import AbstractSequenceLearner
from ptq.rules.replay import Sequences
from ptq.rules.targets import Backup


class ActorCriticLearner(AbstractSequenceLearner):
    """TD3 (Fujimoto et al., 2018) with λ-returns, for continuous actions.

    An update deals the sequences into `policy_delay` minibatches for the critics, and trains the
    actor on the last. All sequences have the same priority.

    Args:
        networks: An actor and two critics.
        gamma: The discount.
        lambda_: λ of Peng's Q(λ).
        tau: The share of the way that the target networks move after each update.
    """

    networks: ActorCritic
    backup: Backup
    lambda_: Float[Array, ""]
    tau: Float[Array, ""]

    def __init__(
        self,
        networks: ActorCritic,
        *,
        gamma: ArrayLike = 0.97,
        lambda_: ArrayLike = 0.8,
        tau: ArrayLike = 0.06,
    ) -> None:
        networks.check(critics=2, minibatches=networks.policy_delay)
        self.networks = networks
        self.backup = Backup(as_rate("gamma", gamma, high=1))
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.tau = as_rate("tau", tau, high=1)

    @property
    def continuous(self) -> bool:
        return True

    def values(self, inputs: Float[Array, " inputs"]) -> Float[Array, "1"]:
        return self.networks.value(inputs)

    def preferences(self, inputs: Float[Array, " inputs"]) -> Float[Array, " axes"]:
        return self.networks.policy(inputs)

    def errors(self, sequences: Sequences, key: PRNGKeyArray) -> Float[Array, "time batch"]:
        inputs = jnp.concatenate([sequences.obs[:-1], sequences.actions], axis=-1)
        values = jax.vmap(jax.vmap(self.networks.critics[0].values))(inputs)[..., 0]
        targets = jax.lax.stop_gradient(self._targets(sequences, key))
        return jnp.where(sequences.filled, targets - values, 0.0)

    def update(
        self, sequences: Sequences, steps: Real[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple["ActorCriticLearner", Float[Array, " batch"], dict[str, Float[Array, ""]]]:
        delay = self.networks.policy_delay
        count = sequences.filled.shape[1]
        if count % delay:
            raise ConfigError(f"policy_delay ({delay}) must divide the {count} sequences")

        # A row that holds no step is replaced by the nearest one before it that does.
        filled = sequences.filled.ravel()
        rows = jax.lax.cummax(jnp.where(filled, jnp.arange(len(filled)), jnp.argmax(filled)))
        minibatches = rows.reshape(-1, delay).T

        def deal(column: Array) -> Array:
            return jax.lax.collapse(column, 0, 2)[minibatches]

        networks, metrics = self.networks.update(
            obs=deal(sequences.obs[:-1]),
            actions=deal(sequences.actions),
            targets=deal(self._targets(sequences, key))[None],
            steps=steps,
            actor_critics=1,
        )
        learner = replace(self, networks=networks.polyak_update(self.tau))
        return learner, jnp.ones(count, jnp.float32), metrics

    def with_networks(self, read: Callable[[Any, str], Any]) -> "ActorCriticLearner":
        networks = self.networks.restarted(
            actor=read(self.networks.actor, "networks.actor"),
            critics=read(self.networks.critics, "networks.critics"),
        )
        return replace(self, networks=networks)

    def _targets(self, sequences: Sequences, key: PRNGKeyArray) -> Float[Array, "time batch"]:
        next_values = self.networks.bootstrap(jax.lax.collapse(sequences.obs[1:], 0, 2), key)
        return self.backup.returns(
            rewards=sequences.rewards,
            terminated=sequences.terminated,
            last=sequences.last,
            next_values=next_values.reshape(sequences.rewards.shape),
            gap_penalties=0.0,
            lambda_=self.lambda_,
        )
