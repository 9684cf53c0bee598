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
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.masks import MaskAt, only_legal
from ptq.rules.replay import Replay
from ptq.rules.targets import huber_loss, q_learning_targets, regression_loss, taken

_Metrics = dict[str, Float[Array, ""]]
_Learner = tuple[AbstractPermanent, Optimizer]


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
        huber: An error beyond 1 pulls no harder than one of 1, as under the Huber loss.
        learn_after: Environment steps before learning starts.
        gamma: The discount.
        exploration: By default ε = 0.1.

    Example:
        ```python
        network = ptq.PermanentMLP(env.obs_size, env.num_actions, 64, 2, key=jax.random.key(0))
        replay = ptq.Replay(env.obs_size, capacity=10_000)
        agent = ptq.DQN(network, optax.adam(1e-3), replay, learn_after=1000)
        result = ptq.train(agent, env, steps=50_000)
        ```
    """

    permanent: AbstractPermanent
    target: AbstractPermanent
    optimizer: Optimizer
    replay: Replay
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    steps: Counter
    since_copy: Int[Array, ""]  # Environment steps since the last copy to the target was due.
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    target_every: int = eqx.field(static=True)
    double: bool = eqx.field(static=True)
    learn_after: int = eqx.field(static=True)
    huber: bool = eqx.field(static=True, default=False)
    mask_at: MaskAt = eqx.field(static=True, default=None)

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
        huber: bool = False,
        learn_after: Size = 0,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        refuse_recurrent(permanent, "DQN")
        self.permanent = permanent
        self.target = permanent
        self.optimizer = as_optimizer(optimizer).init(permanent)
        self.replay = replay
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.since_copy = jnp.zeros((), jnp.int32)
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.target_every = as_size("target_every", target_every)
        self.double = double
        self.huber = huber
        self.learn_after = as_size("learn_after", learn_after, low=0)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.permanent.values(obs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["DQN", Array]:
        # The network may have been replaced since it was built, as by `init_from`.
        agent, view = super().start(obs)
        return replace(agent, target=self.permanent), view

    def end_rollout(
        self, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["DQN", Array, _Metrics]:
        agent, metrics = self.update(task_ended=records.any(), key=key)
        return agent, view, metrics

    def update(
        self,
        task_ended: Bool[Array, ""],
        key: PRNGKeyArray,
        base: Callable[[Array], Array] | None = None,
    ) -> tuple["DQN", _Metrics]:
        """A rollout's gradient steps, and then a copy to the target network if one is due.

        Args:
            task_ended: A task announced its end during the rollout.
            key: Draws the minibatches.
            base: Fixed action values of an observation. If given, base + network learns Q.
        """

        def loss(network: AbstractPermanent, places: Array) -> tuple[Array, Any]:
            return self._loss(network, places, base)

        def fit(learner: _Learner) -> tuple[_Learner, _Metrics]:
            network, optimizer = learner
            places = self.replay.sample((self.minibatches, self.batch_size), key)
            optimizer, network, metrics = optimizer.fit(
                network, loss, places, steps=self.steps.to_float(), task_ended=task_ended
            )
            return (network, optimizer), metrics | network.report()

        # Only these two pass through the branch, so that XLA does not copy the replay.
        ready = self.steps.reached(self.learn_after)
        (network, optimizer), metrics = learn_if(ready, fit, (self.permanent, self.optimizer))

        num_envs = len(self.replay.cursors)
        since_copy = self.since_copy + self.period * num_envs
        target = cond(since_copy >= self.target_every, lambda _: network, self.target)
        agent = replace(
            self,
            permanent=network,
            optimizer=optimizer,
            target=target,
            since_copy=since_copy % self.target_every,
        )
        return agent, metrics

    def _loss(
        self,
        network: AbstractPermanent,
        places: Int[Array, " batch"],
        base: Callable[[Array], Array] | None,
    ) -> tuple[Float[Array, ""], Any]:
        batch = spread(self.replay.get(places), axis=0)
        next_base = 0.0 if base is None else jax.vmap(base)(batch.reached_obs)
        next_values = jax.vmap(self.target.values)(batch.reached_obs) + next_base
        next_values = only_legal(next_values, batch.reached_obs, self.mask_at)
        if self.double:
            online_values = jax.lax.stop_gradient(jax.vmap(network.values)(batch.reached_obs))
            online_values = only_legal(online_values + next_base, batch.reached_obs, self.mask_at)
            best_actions = jnp.argmax(online_values, axis=-1)
            next_values = taken(next_values, best_actions)[:, None]  # All that is left to max over.

        targets = q_learning_targets(
            rewards=batch.reward,
            terminated=batch.terminated,
            next_values=next_values,
            gamma=self.gamma,
        )
        if base is not None:
            targets = targets - taken(jax.vmap(base)(batch.obs), batch.action)
        loss = huber_loss if self.huber else regression_loss
        return loss(network, (batch.obs, batch.action, targets))
