"""PQN, the paper's baseline."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration, paper_exploration
from ptq.rules.targets import (
    Backup,
    q_learning_targets,
    regression_loss,
    squared_error,
    taken,
)

_Record = tuple[Array, Array, Array, Array, Array, Array]  # s, a, r, terminated, done, s′


class PQN(AbstractAgent):
    """Q-learning on each rollout, with no replay or target network (Gallici et al., 2025).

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

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PQN", Shaped[Array, "envs ..."]]:
        return self, jnp.asarray(obs)

    def act(self, view: Shaped[Array, "envs ..."], key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = jax.vmap(self.values)(view)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> tuple["PQN", Shaped[Array, "envs ..."], tuple[_Record, Array]]:
        check_shape("transition.next_obs", transition.next_obs, view.shape)
        t = transition
        record = view, t.action, t.reward, t.terminated, t.done, t.reached_obs
        return replace(self, steps=self.steps.add(len(view))), t.next_obs, (record, t.boundary)

    def end_rollout(
        self, view: Shaped[Array, "envs ..."], records: tuple[_Record, Array], key: PRNGKeyArray
    ) -> tuple["PQN", Shaped[Array, "envs ..."], dict[str, Float[Array, ""]]]:
        steps, boundaries = records
        if self.lambda_ is None:
            examples, loss = steps, self._loss
        else:
            examples, loss = (*steps[:2], self._returns(steps, self.lambda_)), regression_loss
        minibatches = shuffled_minibatches(examples, self.minibatches, key, self.epochs)
        optimizer, permanent, metrics = self.optimizer.fit(
            self.permanent, loss, minibatches, self.steps.to_float(), boundaries.any()
        )
        agent = replace(self, permanent=permanent, optimizer=optimizer)
        return agent, view, metrics | permanent.report()

    def _returns(self, records: _Record, lambda_: Float[Array, ""]) -> Float[Array, "period envs"]:
        _, _, rewards, terminated, done, reached_obs = records
        next_values = jax.vmap(jax.vmap(self.values))(reached_obs).max(axis=-1)
        return Backup(self.gamma).returns(rewards, terminated, done, next_values, 0.0, lambda_)

    def _loss(
        self, permanent: AbstractPermanent, minibatch: _Record
    ) -> tuple[Float[Array, ""], tuple[AbstractPermanent, dict[str, Float[Array, ""]]]]:
        obs, actions, rewards, terminated, _, reached_obs = minibatch
        permanent, both = permanent.training_values(jnp.concatenate([obs, reached_obs]))
        values, next_values = jnp.split(both, 2)
        targets = q_learning_targets(rewards, terminated, next_values, self.gamma)
        return squared_error(permanent, taken(values, actions), targets)
