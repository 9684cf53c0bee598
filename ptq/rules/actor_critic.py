"""A deterministic actor and its critics, as TD3 and continuous GEM both train them."""

from collections.abc import Callable, Sequence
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
from ptq.permanent.base import AbstractPermanent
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
        optimizer = as_optimizer(optimizer)
        self.actor = self.target_actor = actor
        self.critics = self.target_critics = tuple(critics)
        self.actor_optimizer = as_optimizer(actor_optimizer or optimizer).init(actor)
        self.critic_optimizers = tuple(optimizer.init(critic) for critic in critics)
        if optimizer.regularizer is not None or self.actor_optimizer.regularizer is not None:
            raise ConfigError("an ActorCritic's optimisers take no regularizer")
        self.target_noise = as_rate("target_noise", target_noise)
        self.noise_clip = as_rate("noise_clip", noise_clip)
        self.policy_delay = as_size("policy_delay", policy_delay)

    def check(self, critics: int, minibatches: int) -> None:
        """Refuse networks or a number of gradient steps that do not suit an agent."""
        if len(self.critics) != critics:
            raise ConfigError(f"this agent needs {critics} critics, got {len(self.critics)}")
        if minibatches % self.policy_delay:
            raise ConfigError(
                f"policy_delay ({self.policy_delay}) must divide minibatches ({minibatches})"
            )

    def policy(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " axes"]:
        return jnp.tanh(self.actor.values(obs))

    def value(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, "1"]:
        """The critics' mean value of the actor's action."""
        return _judge(self.critics, jnp.asarray(obs)[None], self.policy(obs)[None]).mean(axis=0)

    def bootstrap(
        self, obs: Float[Array, "batch obs"], key: PRNGKeyArray
    ) -> Float[Array, "pairs batch"]:
        """The lesser value in each pair of target critics, of the target actor's noisy action."""
        actions = jnp.tanh(jax.vmap(self.target_actor.values)(obs))
        noise = self.target_noise * jax.random.normal(key, actions.shape, jnp.float32)
        actions = jnp.clip(actions + jnp.clip(noise, -self.noise_clip, self.noise_clip), -1, 1)
        return _judge(self.target_critics, obs, actions).reshape(-1, 2, len(obs)).min(axis=1)

    def follow(self, tau: Float[Array, ""]) -> "ActorCritic":
        """Move the target copies toward their networks."""
        return replace(
            self,
            target_actor=toward(self.target_actor, self.actor, tau),
            target_critics=toward(self.target_critics, self.critics, tau),
        )

    def teach(
        self,
        obs: Float[Array, "delay batch obs"],
        actions: Float[Array, "delay batch axes"],
        targets: Float[Array, "pairs delay batch"],
        steps: Real[ArrayLike, ""],
        judges: int,
        under_weight: Float[Array, ""] | None = None,
    ) -> tuple["ActorCritic", dict[str, Float[Array, ""]]]:
        """A step of each critic on each minibatch, then one of the actor on the last.

        The actor raises the mean of the first `judges` critics.
        """

        def critic_loss(critic: AbstractPermanent, minibatch: tuple[Array, Array]) -> Any:
            critic, values = critic.training_values(minibatch[0])
            return squared_error(critic, values[:, 0], minibatch[1], under_weight)

        inputs = jnp.concatenate([obs, actions], axis=-1)
        fits = [
            optimizer.fit(critic, critic_loss, (inputs, targets[index // 2]), steps)
            for index, (optimizer, critic) in enumerate(
                zip(self.critic_optimizers, self.critics, strict=True)
            )
        ]
        critic_optimizers, critics, metrics = zip(*fits, strict=True)
        actor_optimizer, actor, _ = self.actor_optimizer.step(
            self.actor, _actor_loss(critics[:judges], obs[-1]), steps
        )
        return replace(
            self,
            actor=actor,
            critics=critics,
            actor_optimizer=actor_optimizer,
            critic_optimizers=critic_optimizers,
        ), jax.tree.map(lambda *xs: sum(xs) / len(xs), *metrics)


def _judge(
    critics: Sequence[AbstractPermanent], obs: Array, actions: Array
) -> Float[Array, "critics batch"]:
    inputs = jnp.concatenate([obs.astype(jnp.float32), actions], axis=-1)
    return jnp.stack([jax.vmap(critic.values)(inputs)[:, 0] for critic in critics])


def _actor_loss(critics: Sequence[AbstractPermanent], obs: Array) -> Callable[[Any], Any]:
    def loss(actor: AbstractPermanent) -> tuple[Array, tuple[AbstractPermanent, None]]:
        actor, outputs = actor.training_values(obs)
        return -_judge(critics, obs, jnp.tanh(outputs)).mean(), (actor, None)

    return loss
