"""DQN, the baseline with replay."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.mesh import spread
from ptq._core.trees import cond, learn_if, replace
from ptq.agents.replaying import AbstractReplayAgent
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.replay import Replay
from ptq.rules.targets import q_learning_targets, regression_loss, taken

_Metrics = dict[str, Float[Array, ""]]


class DQN(AbstractReplayAgent):
    """Q-learning from replay, with a target network (Mnih et al., 2015).

    Each gradient step lowers ½ (Q(s, a) − r − γ · max Q_target(s′, ·))² on a uniform sample.

    Args:
        permanent: The network.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        replay: The buffer.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps after each rollout.
        batch_size: Transitions in each of them.
        target_every: Environment steps between copies to the target network.
        double: The target network values the action that the learning one thinks best (van
            Hasselt et al., 2016).
        learn_after: Environment steps before learning starts.
        gamma: The discount.
        exploration: By default ε = 0.1.
    """

    permanent: AbstractPermanent
    target: AbstractPermanent
    optimizer: Optimizer
    replay: Replay
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    steps: Counter
    since_copy: Int[Array, ""]
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    target_every: int = eqx.field(static=True)
    double: bool = eqx.field(static=True)
    learn_after: int = eqx.field(static=True)

    def __init__(
        self,
        permanent: AbstractPermanent,
        optimizer: Optimizer | optax.GradientTransformation,
        replay: Replay,
        period: Size = 1,
        minibatches: Size = 1,
        *,
        batch_size: Size = 64,
        target_every: Size = 1000,
        double: bool = False,
        learn_after: Size = 0,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        self.permanent = self.target = permanent
        self.optimizer = as_optimizer(optimizer).init(permanent)
        self.replay = replay
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps, self.since_copy = Counter(), jnp.zeros((), jnp.int32)
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.target_every = as_size("target_every", target_every)
        self.double, self.learn_after = double, as_size("learn_after", learn_after, low=0)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.permanent.values(obs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["DQN", Array]:
        # The network may have been replaced since it was built, as by `init_from`.
        agent, view = super().start(obs)
        return replace(agent, target=self.permanent), view

    def end_rollout(
        self, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["DQN", Array, _Metrics]:
        agent, metrics = self.rehearse(records.any(), key)
        return agent, view, metrics

    def rehearse(
        self,
        task_ended: Bool[Array, ""],
        key: PRNGKeyArray,
        base: Callable[[Array], Array] | None = None,
    ) -> tuple["DQN", _Metrics]:
        """A rollout's gradient steps. With `base`, it is base + network that learns Q."""
        (network, optimizer), metrics = learn_if(
            self.steps.reached(self.learn_after),
            lambda parts: self._fit(*parts, task_ended, key, base),
            (self.permanent, self.optimizer),
        )
        since_copy = self.since_copy + self.period * len(self.replay.cursors)
        return replace(
            self,
            permanent=network,
            optimizer=optimizer,
            target=cond(since_copy >= self.target_every, lambda _: network, self.target),
            since_copy=since_copy % self.target_every,
        ), metrics

    def _fit(
        self,
        network: AbstractPermanent,
        optimizer: Optimizer,
        task_ended: Bool[Array, ""],
        key: PRNGKeyArray,
        base: Callable[[Array], Array] | None,
    ) -> tuple[tuple[AbstractPermanent, Optimizer], _Metrics]:
        def loss(network: AbstractPermanent, places: Array) -> tuple[Array, Any]:
            steps = spread(self.replay.get(places), axis=0)
            shift = 0.0 if base is None else jax.vmap(base)(steps.reached_obs)
            ahead = jax.vmap(self.target.values)(steps.reached_obs) + shift
            if self.double:
                own = jax.lax.stop_gradient(jax.vmap(network.values)(steps.reached_obs))
                ahead = taken(ahead, jnp.argmax(own + shift, axis=-1))[:, None]
            targets = q_learning_targets(steps.reward, steps.terminated, ahead, self.gamma)
            if base is not None:
                targets -= taken(jax.vmap(base)(steps.obs), steps.action)
            return regression_loss(network, (steps.obs, steps.action, targets))

        places = self.replay.sample((self.minibatches, self.batch_size), key)
        optimizer, network, metrics = optimizer.fit(
            network, loss, places, self.steps.to_float(), task_ended
        )
        return (network, optimizer), metrics | network.report()
