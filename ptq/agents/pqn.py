"""PQN, the paper's baseline."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.exploration import AbstractExploration, paper_exploration
from ptq.rules.masks import MaskAt, only_legal
from ptq.rules.targets import (
    Backup,
    q_learning_targets,
    regression_loss,
    squared_error,
    taken,
)


class _Steps(NamedTuple):
    """A step of each environment, a rollout of them, or a minibatch."""

    obs: Shaped[Array, "..."]
    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    done: Bool[Array, "*batch"]
    reached_obs: Shaped[Array, "..."]


_Record = tuple[_Steps, Array]  # The steps, and whether a task announced its end with each.


class PQN(AbstractAgent):
    """Parallelised Q-network (Gallici et al., 2025): Q-learning with no replay or target network.

    One pass over shuffled minibatches lowers ½ (Q(s, a) − r − γ · max Q(s′, ·))². s and s′ go
    through the network together, in training mode, and the target carries no gradient.

    With `lambda_`, the targets are instead the rollout's Q(λ) returns, frozen before the pass.

    Args:
        permanent: The network.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps per rollout. Must divide `period * num_envs`.
        gamma: The discount.
        exploration: By default the paper's: ε from 0.1 to 0.005 over 100M steps.
        lambda_: λ. The paper leaves it off.
        epochs: Passes over each rollout.

    Example:
        ```python
        network = ptq.PermanentMLP(env.obs_size, env.num_actions, 64, 2, key=jax.random.key(0))
        agent = ptq.PQN(network, optax.radam(1e-3), lambda_=0.65)
        result = ptq.train(agent, env, steps=100_000, num_envs=8)
        ```
    """

    permanent: AbstractPermanent
    optimizer: Optimizer
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    lambda_: Float[Array, ""] | None
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    epochs: int = eqx.field(static=True)
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def __init__(
        self,
        permanent: AbstractPermanent,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 32,
        minibatches: Size = 8,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
        lambda_: ArrayLike | None = None,
        epochs: Size = 1,
    ) -> None:
        refuse_recurrent(permanent, "PQN")
        self.permanent = permanent
        self.optimizer = as_optimizer(optimizer).init(permanent)
        self.exploration = paper_exploration() if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.lambda_ = None if lambda_ is None else as_rate("lambda_", lambda_, high=1)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.permanent.values(obs)

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Shaped[Array, "envs ..."]:
        return jnp.asarray(obs)

    def observe(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> Shaped[Array, "envs ..."]:
        return transition.next_obs

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PQN", Shaped[Array, "envs ..."]]:
        return self, self.observe_first(obs)

    def act(self, view: Shaped[Array, "envs ..."], key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = jax.vmap(self.preferences)(view)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> tuple["PQN", Shaped[Array, "envs ..."], _Record]:
        check_shape("transition.next_obs", transition.next_obs, view.shape)
        step = _Steps(
            obs=view,
            action=transition.action,
            reward=transition.reward,
            terminated=transition.terminated,
            done=transition.done,
            reached_obs=transition.reached_obs,
        )
        agent = replace(self, steps=self.steps.add(len(view)))
        return agent, transition.next_obs, (step, transition.boundary)

    def end_rollout(
        self, view: Shaped[Array, "envs ..."], records: _Record, key: PRNGKeyArray
    ) -> tuple["PQN", Shaped[Array, "envs ..."], dict[str, Float[Array, ""]]]:
        rollout, task_ended = records
        if self.lambda_ is None:
            examples = rollout
            loss = self._one_step_loss
        else:
            examples = (rollout.obs, rollout.action, self._returns(rollout, self.lambda_))
            loss = regression_loss

        minibatches = shuffled_minibatches(examples, self.minibatches, key, epochs=self.epochs)
        optimizer, permanent, metrics = self.optimizer.fit(
            self.permanent,
            loss,
            minibatches,
            steps=self.steps.to_float(),
            task_ended=task_ended.any(),
        )
        agent = replace(self, permanent=permanent, optimizer=optimizer)
        return agent, view, metrics | permanent.report()

    def _returns(self, rollout: _Steps, lambda_: Float[Array, ""]) -> Float[Array, "period envs"]:
        next_values = jax.vmap(jax.vmap(self.preferences))(rollout.reached_obs)
        return Backup(self.gamma).returns(
            rewards=rollout.reward,
            terminated=rollout.terminated,
            last=rollout.done,
            next_values=next_values.max(axis=-1),
            gap_penalties=0.0,
            lambda_=lambda_,
        )

    def _one_step_loss(
        self, permanent: AbstractPermanent, minibatch: _Steps
    ) -> tuple[Float[Array, ""], tuple[AbstractPermanent, dict[str, Float[Array, ""]]]]:
        # One batch, so that s and s′ are normalised by the same statistics.
        both_obs = jnp.concatenate([minibatch.obs, minibatch.reached_obs])
        permanent, both_values = permanent.training_values(both_obs)
        values, next_values = jnp.split(both_values, 2)
        targets = q_learning_targets(
            rewards=minibatch.reward,
            terminated=minibatch.terminated,
            next_values=only_legal(next_values, minibatch.reached_obs, self.mask_at),
            gamma=self.gamma,
        )
        return squared_error(permanent, chosen=taken(values, minibatch.action), targets=targets)
