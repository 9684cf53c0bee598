"""An actor whose critic is permanent + transient."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

import ptq
from ptq import replace
from ptq.envs import Transition

_MINIBATCHES = 4
_BATCH = 128


class PolicyGradient(ptq.AbstractAgent):
    """The actor chooses the actions, and the critic learns from them as it would from its own.

    After each rollout the actor climbs Σ_a π(a | s) · (Q_P + Q_T)(s, a) + τ · H(π) on stored
    states. τ, ε and the optimiser are the critic's.
    """

    critic: Any
    actor: ptq.PermanentMLP
    optimizer: ptq.Optimizer

    def __init__(self, critic: Any, actor: ptq.PermanentMLP) -> None:
        self.critic = critic
        self.actor = actor
        self.optimizer = critic.consolidation.optimizer.init(actor)

    @property
    def period(self) -> int:
        return self.critic.period

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.critic.values(obs)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PolicyGradient", Any]:
        critic, view = self.critic.start(obs)
        return replace(self, critic=critic), view

    def act(self, view: Any, key: PRNGKeyArray) -> Int[Array, " envs"]:
        softmax = self.critic.exploration
        steps = self.critic.steps.to_float()
        logits = jax.vmap(self.actor.values)(view.obs)
        return softmax.each(softmax.temperature(steps) * logits, steps, key)

    def learn(self, view: Any, transition: Transition) -> tuple["PolicyGradient", Any, Any]:
        critic, view, record = self.critic.learn(view, transition)
        return replace(self, critic=critic), view, record

    def end_rollout(
        self, view: Any, records: Any, key: PRNGKeyArray
    ) -> tuple["PolicyGradient", Any, dict[str, Float[Array, ""]]]:
        critic_key, draw_key = jax.random.split(key)
        critic, view, metrics = self.critic.end_rollout(view, records, critic_key)
        replay = critic.consolidation.rehearsal.replay
        steps = critic.steps.to_float()
        obs = replay.get(replay.sample((_MINIBATCHES, _BATCH), draw_key)).obs

        def loss(actor: ptq.PermanentMLP, obs: Array) -> tuple[Array, Any]:
            actor, logits = actor.training_values(obs)
            log_policy = jax.nn.log_softmax(logits)
            values = jax.vmap(critic.values)(obs)
            worth = values - critic.exploration.temperature(steps) * log_policy
            return -(jnp.exp(log_policy) * worth).sum(axis=1).mean(), (actor, {})

        optimizer, actor, _ = self.optimizer.fit(self.actor, loss, obs, steps)
        return replace(self, critic=critic, actor=actor, optimizer=optimizer), view, metrics
