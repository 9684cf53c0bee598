"""A deterministic actor and its critics, as TD3 and continuous GEM both train them."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, toward
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.targets import squared_error


class ActorCritic(eqx.Module):
    """Networks for continuous actions, each with a target copy and an optimiser of its own.

    Args:
        actor: From an observation to one number for each axis. Their tanh is the action.
        critics: Each from an observation followed by an action, to one value. They form pairs in
            order: TD3 takes one pair, and GEM two.
        optimizer: An optax optimiser or a `ptq.Optimizer`, without a regulariser.
        actor_optimizer: For the actor, if it has another.
        policy_delay: The critics' gradient steps for each of the actor's.
        target_noise: The standard deviation of the noise on the target actor's action.
        noise_clip: The most that this noise moves an axis.

    Example:
        For observations of 3 values, and actions of 1:

        ```python
        keys = jax.random.split(jax.random.key(0), 3)
        actor = ptq.PermanentMLP(3, 1, width=64, depth=2, key=keys[0])
        critics = [ptq.PermanentMLP(3 + 1, 1, width=64, depth=2, key=key) for key in keys[1:]]
        networks = ptq.ActorCritic(actor, critics, optax.adam(1e-3))
        agent = ptq.TD3(networks, ptq.Replay(3, capacity=10_000, action_size=1))
        ```
    """

    actor: AbstractPermanent
    critics: tuple[AbstractPermanent, ...]
    target_actor: AbstractPermanent
    target_critics: tuple[AbstractPermanent, ...]
    actor_optimizer: Optimizer
    critic_optimizers: tuple[Optimizer, ...]
    target_noise: Float[Array, ""]
    noise_clip: Float[Array, ""]
    policy_delay: int = eqx.field(static=True)

    def __init__(
        self,
        actor: AbstractPermanent,
        critics: Sequence[AbstractPermanent],
        optimizer: Optimizer | optax.GradientTransformation,
        actor_optimizer: Optimizer | optax.GradientTransformation | None = None,
        *,
        policy_delay: Size = 2,
        target_noise: ArrayLike = 0.2,
        noise_clip: ArrayLike = 0.5,
    ) -> None:
        refuse_recurrent(actor, "ActorCritic")
        for critic in critics:
            refuse_recurrent(critic, "ActorCritic")
        optimizer = as_optimizer(optimizer)
        actor_optimizer = optimizer if actor_optimizer is None else as_optimizer(actor_optimizer)
        if optimizer.regularizer is not None or actor_optimizer.regularizer is not None:
            raise ConfigError("an ActorCritic's optimisers take no regularizer")

        self.actor = actor
        self.critics = tuple(critics)
        self.target_actor = actor
        self.target_critics = tuple(critics)
        self.actor_optimizer = actor_optimizer.init(actor)
        self.critic_optimizers = tuple(optimizer.init(critic) for critic in critics)
        self.target_noise = as_rate("target_noise", target_noise)
        self.noise_clip = as_rate("noise_clip", noise_clip)
        self.policy_delay = as_size("policy_delay", policy_delay)

    def check(self, critics: int, minibatches: int) -> None:
        """Refuse networks or a number of gradient steps that do not suit an agent."""
        if len(self.critics) != critics:
            raise ConfigError(f"this agent needs {critics} critics, got {len(self.critics)}")
        if minibatches % self.policy_delay != 0:
            raise ConfigError(
                f"policy_delay ({self.policy_delay}) must divide minibatches ({minibatches})"
            )

    def restarted(
        self, actor: AbstractPermanent, critics: Sequence[AbstractPermanent]
    ) -> "ActorCritic":
        """As if built with these networks: the targets and the optimisers start afresh."""
        pairs = zip(self.critic_optimizers, critics, strict=True)
        return replace(
            self,
            actor=actor,
            critics=tuple(critics),
            target_actor=actor,
            target_critics=tuple(critics),
            actor_optimizer=self.actor_optimizer.init(actor),
            critic_optimizers=tuple(optimizer.init(critic) for optimizer, critic in pairs),
        )

    def policy(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " axes"]:
        """The actor's action, in [−1, 1]."""
        return jnp.tanh(self.actor.values(obs))

    def value(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, "1"]:
        """The critics' mean value of the actor's action."""
        action = self.policy(obs)
        values = _critic_values(self.critics, obs=jnp.asarray(obs)[None], actions=action[None])
        return values.mean(axis=0)

    def bootstrap(
        self, obs: Float[Array, "batch obs"], key: PRNGKeyArray
    ) -> Float[Array, "pairs batch"]:
        """The lesser value in each pair of target critics, of the target actor's noisy action."""
        actions = jnp.tanh(jax.vmap(self.target_actor.values)(obs))
        noise = self.target_noise * jax.random.normal(key, actions.shape, jnp.float32)
        noise = jnp.clip(noise, -self.noise_clip, self.noise_clip)
        actions = jnp.clip(actions + noise, -1, 1)
        values = _critic_values(self.target_critics, obs=obs, actions=actions)
        in_pairs = values.reshape(-1, 2, len(obs))
        return in_pairs.min(axis=1)

    def polyak_update(self, tau: Float[Array, ""]) -> "ActorCritic":
        """target ← target + τ · (network − target), for the actor and each critic."""
        return replace(
            self,
            target_actor=toward(target=self.target_actor, model=self.actor, share=tau),
            target_critics=toward(target=self.target_critics, model=self.critics, share=tau),
        )

    def update(
        self,
        obs: Float[Array, "delay batch obs"],
        actions: Float[Array, "delay batch axes"],
        targets: Float[Array, "pairs delay batch"],
        steps: Real[ArrayLike, ""],
        actor_critics: int,
        under_weight: Float[Array, ""] | None = None,
    ) -> tuple["ActorCritic", dict[str, Float[Array, ""]]]:
        """A gradient step of each critic on each minibatch, then one of the actor on the last.

        Args:
            obs: `policy_delay` minibatches of observations.
            actions: The actions taken there.
            targets: For each pair of critics.
            steps: Environment steps so far, for the schedules.
            actor_critics: The actor raises the mean of so many critics, counted from the first.
            under_weight: The weight of a squared error where the value is below its target.

        Returns:
            The new networks, and the critics' mean metrics.
        """

        def critic_loss(critic: AbstractPermanent, minibatch: tuple[Array, Array]) -> Any:
            inputs, own_targets = minibatch
            critic, values = critic.training_values(inputs)
            return squared_error(
                critic, chosen=values[:, 0], targets=own_targets, under_weight=under_weight
            )

        inputs = jnp.concatenate([obs, actions], axis=-1)
        critics = []
        critic_optimizers = []
        critic_metrics = []
        for index, critic in enumerate(self.critics):
            minibatches = (inputs, targets[index // 2])  # The two of a pair share their targets.
            optimizer = self.critic_optimizers[index]
            optimizer, critic, metrics = optimizer.fit(critic, critic_loss, minibatches, steps)
            critics.append(critic)
            critic_optimizers.append(optimizer)
            critic_metrics.append(metrics)

        last_obs = obs[-1]

        def actor_loss(actor: AbstractPermanent) -> tuple[Array, tuple[AbstractPermanent, None]]:
            actor, outputs = actor.training_values(last_obs)
            proposed = jnp.tanh(outputs)
            values = _critic_values(critics[:actor_critics], obs=last_obs, actions=proposed)
            return -values.mean(), (actor, None)

        actor_optimizer, actor, _ = self.actor_optimizer.step(self.actor, actor_loss, steps)

        networks = replace(
            self,
            actor=actor,
            critics=tuple(critics),
            actor_optimizer=actor_optimizer,
            critic_optimizers=tuple(critic_optimizers),
        )
        mean_metrics = {}
        for name in critic_metrics[0]:
            mean_metrics[name] = sum(metrics[name] for metrics in critic_metrics) / len(critics)
        return networks, mean_metrics


def _critic_values(
    critics: Sequence[AbstractPermanent],
    obs: Shaped[Array, "batch obs"],
    actions: Float[Array, "batch axes"],
) -> Float[Array, "critics batch"]:
    inputs = jnp.concatenate([obs.astype(jnp.float32), actions], axis=-1)
    return jnp.stack([jax.vmap(critic.values)(inputs)[:, 0] for critic in critics])
