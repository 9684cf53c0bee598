"""Generalizable Episodic Memory for numbered actions."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.mesh import spread
from ptq._core.trees import learn_if, replace, toward
from ptq.agents.replaying import AbstractReplayAgent
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.planning import Planner
from ptq.rules.replay import Replay
from ptq.rules.targets import crossed_values, squared_error, taken


class DiscreteGEM(AbstractReplayAgent):
    """Twin Q-networks that learn from planned returns (Hu et al., 2021). It acts on their mean.

    After each rollout the target copies move toward the twins, the whole replay is planned anew,
    and each twin is fitted to its own targets, on its own samples. The planner bootstraps from

        b^k = Q_target^k(s′, argmax Q_target^other(s′, ·))

    so that with a horizon of 1 this is double Q-learning.

    Args:
        twins: Two networks, drawn with different keys.
        optimizer: An optax optimiser or a `ptq.Optimizer`. Each twin gets a copy.
        replay: The buffer.
        planner: By default with no limit on the horizon.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps of each twin after each rollout.
        batch_size: Transitions in each of them.
        tau: How far the target copies move after each rollout.
        under_weight: The weight of a squared error where the value is below its target.
        learn_after: Environment steps before learning starts.
        gamma: The discount.
        exploration: By default ε = 0.1.
    """

    twins: tuple[AbstractPermanent, ...]
    targets: tuple[AbstractPermanent, ...]
    optimizers: tuple[Optimizer, ...]
    replay: Replay
    planner: Planner
    exploration: AbstractExploration
    tau: Float[Array, ""]
    under_weight: Float[Array, ""]
    gamma: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    learn_after: int = eqx.field(static=True)

    def __init__(
        self,
        twins: Sequence[AbstractPermanent],
        optimizer: Optimizer | optax.GradientTransformation,
        replay: Replay,
        planner: Planner | None = None,
        period: Size = 100,
        minibatches: Size = 200,
        *,
        batch_size: Size = 100,
        tau: ArrayLike = 0.6,
        under_weight: ArrayLike = 0.25,
        learn_after: Size = 0,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        if len(twins) != 2:
            raise ConfigError(f"twins must be two networks, got {len(twins)}")
        self.twins = self.targets = tuple(twins)
        self.optimizers = tuple(as_optimizer(optimizer).init(twin) for twin in twins)
        self.replay, self.planner = replay, planner or Planner()
        self.exploration = exploration or EpsilonGreedy(0.1)
        self.tau, self.gamma = as_rate("tau", tau, high=1), as_rate("gamma", gamma, high=1)
        self.under_weight, self.steps = as_rate("under_weight", under_weight), Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.learn_after = as_size("learn_after", learn_after, low=0)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return (self.twins[0].values(obs) + self.twins[1].values(obs)) / 2

    def end_rollout(
        self, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["DiscreteGEM", Array, dict[str, Float[Array, ""]]]:
        (twins, targets, optimizers), metrics = learn_if(
            self.steps.reached(self.learn_after),
            lambda parts: self._rehearse(*parts, records.any(), key),
            (self.twins, self.targets, self.optimizers),
        )
        return replace(self, twins=twins, targets=targets, optimizers=optimizers), view, metrics

    def _rehearse(
        self, twins: tuple, targets: tuple, optimizers: tuple, task_ended: Array, key: PRNGKeyArray
    ) -> tuple[tuple, dict[str, Array]]:
        targets, (plan_key, *sample_keys) = (
            toward(targets, twins, self.tau),
            jax.random.split(key, 3),
        )

        def bootstrap(obs: Array, _: PRNGKeyArray) -> Array:
            return crossed_values(jnp.stack([jax.vmap(target.values)(obs) for target in targets]))

        def loss(twin: AbstractPermanent, minibatch: tuple[Array, Array]) -> tuple[Array, Any]:
            steps = spread(self.replay.get(minibatch[0]), axis=0)
            twin, values = twin.training_values(steps.obs)
            return squared_error(twin, taken(values, steps.action), minibatch[1], self.under_weight)

        def fit(twin: Any, optimizer: Optimizer, returns: Array, key: PRNGKeyArray) -> tuple:
            places = self.replay.sample((self.minibatches, self.batch_size), key)
            minibatches = places, returns[places]
            return optimizer.fit(twin, loss, minibatches, self.steps.to_float(), task_ended)

        planned = self.planner(self.replay, bootstrap, self.gamma, plan_key)
        optimizers, twins, metrics = zip(
            *map(fit, twins, optimizers, planned, sample_keys), strict=True
        )
        metrics = (own | twin.report() for own, twin in zip(metrics, twins, strict=True))
        return (twins, targets, optimizers), jax.tree.map(lambda a, b: (a + b) / 2, *metrics)
