"""DQN, the baseline with replay."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._checks import Size, as_rate, as_size
from ptq._counter import Counter
from ptq._mesh import spread
from ptq._trees import cond, replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.optimizer import Optimizer, as_optimizer
from ptq.rules.replay import Replay, Steps
from ptq.rules.targets import q_learning_targets, regression_loss, taken

_Metrics = dict[str, Float[Array, ""]]


class DQN(AbstractAgent):
    """Q-learning from replay, with a target network (Mnih et al., 2015).

    Each gradient step lowers ½ (Q(s, a) − r − γ · max Q_target(s′, ·))² on a uniform sample.
    Learning starts with the first rollout.

    Args:
        permanent: The network.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        replay: The buffer.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps after each rollout.
        batch_size: Transitions in each of them.
        target_every: Environment steps between copies to the target network.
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

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.permanent.values(obs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["DQN", Array]:
        # The network may have been replaced since it was built, as by `init_from`.
        return replace(self, target=self.permanent, replay=self.replay.interrupt()), jnp.asarray(
            obs
        )

    def act(self, view: Shaped[Array, "envs obs"], key: PRNGKeyArray) -> Int[Array, " envs"]:
        return self.exploration.each(jax.vmap(self.values)(view), self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> tuple["DQN", Array, Bool[Array, " envs"]]:
        t = transition
        steps = Steps(view, t.action, t.reward, t.terminated, t.reached_obs)
        agent = replace(
            self,
            replay=self.replay.add(steps, t.truncated),
            steps=self.steps.add(len(view)),
            since_copy=self.since_copy + len(view),
        )
        return agent, t.next_obs, t.boundary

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
        places = self.replay.sample((self.minibatches * self.batch_size,), key)
        steps = spread(self.replay.get(places), axis=0)
        next_values, known = jax.vmap(self.target.values)(steps.reached_obs), 0.0
        if base is not None:
            next_values += jax.vmap(base)(steps.reached_obs)
            known = taken(jax.vmap(base)(steps.obs), steps.action)
        targets = q_learning_targets(steps.reward, steps.terminated, next_values, self.gamma)
        minibatches = jax.tree.map(
            lambda x: x.reshape(self.minibatches, -1, *x.shape[1:]),
            (steps.obs, steps.action, targets - known),
        )
        optimizer, network, metrics = self.optimizer.fit(
            self.permanent, regression_loss, minibatches, self.steps.to_float(), task_ended
        )
        return replace(
            self,
            permanent=network,
            optimizer=optimizer,
            target=cond(self.since_copy >= self.target_every, lambda _: network, self.target),
            since_copy=self.since_copy % self.target_every,
        ), metrics | network.report()
