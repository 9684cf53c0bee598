"""Generalizable Episodic Memory for discrete actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
from ptq.gem.planning import Planner
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.masks import MaskAt, only_legal
from ptq.rules.replay import Replay
from ptq.rules.targets import crossed_values, squared_error, taken

_Metrics = dict[str, Float[Array, ""]]


class _Learners(NamedTuple):
    """What an update changes."""

    twins: tuple[AbstractPermanent, ...]
    targets: tuple[AbstractPermanent, ...]
    optimizers: tuple[Optimizer, ...]


class DiscreteGEM(AbstractReplayAgent):
    """Generalizable Episodic Memory (Hu et al., 2021) with twin Q-networks. It acts on their mean.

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

    Example:
        ```python
        keys = jax.random.split(jax.random.key(0))
        twins = [ptq.PermanentMLP(env.obs_size, env.num_actions, 64, 2, key=key) for key in keys]
        agent = ptq.DiscreteGEM(twins, optax.adam(1e-3), ptq.Replay(env.obs_size, 10_000))
        ```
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
    mask_at: MaskAt = eqx.field(static=True, default=None)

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
        for twin in twins:
            refuse_recurrent(twin, "DiscreteGEM")
        self.twins = tuple(twins)
        self.targets = tuple(twins)
        self.optimizers = tuple(as_optimizer(optimizer).init(twin) for twin in twins)
        self.replay = replay
        self.planner = Planner() if planner is None else planner
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.tau = as_rate("tau", tau, high=1)
        self.under_weight = as_rate("under_weight", under_weight)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.learn_after = as_size("learn_after", learn_after, low=0)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return (self.twins[0].values(obs) + self.twins[1].values(obs)) / 2

    def end_rollout(
        self, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["DiscreteGEM", Array, _Metrics]:
        def update(learners: _Learners) -> tuple[_Learners, _Metrics]:
            return self._update(learners, task_ended=records.any(), key=key)

        # Only these pass through the branch, so that XLA does not copy the replay.
        learners = _Learners(twins=self.twins, targets=self.targets, optimizers=self.optimizers)
        learners, metrics = learn_if(self.steps.reached(self.learn_after), update, learners)
        agent = replace(
            self, twins=learners.twins, targets=learners.targets, optimizers=learners.optimizers
        )
        return agent, view, metrics

    def _update(
        self, learners: _Learners, task_ended: Bool[Array, ""], key: PRNGKeyArray
    ) -> tuple[_Learners, _Metrics]:
        """A Polyak update of the targets, a new plan, and each twin's gradient steps."""
        plan_key, first_key, second_key = jax.random.split(key, 3)
        targets = toward(target=learners.targets, model=learners.twins, share=self.tau)

        def bootstrap(obs: Array, _: PRNGKeyArray) -> Array:
            values = jnp.stack([jax.vmap(target.values)(obs) for target in targets])
            return crossed_values(only_legal(values, obs, self.mask_at))

        planned = self.planner(self.replay, bootstrap, self.gamma, plan_key)

        twins = []
        optimizers = []
        twin_metrics = []
        for twin, optimizer, returns, sample_key in zip(
            learners.twins, learners.optimizers, planned, (first_key, second_key), strict=True
        ):
            places = self.replay.sample((self.minibatches, self.batch_size), sample_key)
            optimizer, twin, metrics = optimizer.fit(
                twin,
                self._loss,
                minibatches=(places, returns[places]),
                steps=self.steps.to_float(),
                task_ended=task_ended,
            )
            twins.append(twin)
            optimizers.append(optimizer)
            twin_metrics.append(metrics | twin.report())

        learners = _Learners(twins=tuple(twins), targets=targets, optimizers=tuple(optimizers))
        first, second = twin_metrics
        return learners, {name: (first[name] + second[name]) / 2 for name in first}

    def _loss(self, twin: AbstractPermanent, minibatch: tuple[Array, Array]) -> tuple[Array, Any]:
        places, returns = minibatch
        batch = spread(self.replay.get(places), axis=0)
        twin, values = twin.training_values(batch.obs)
        chosen = taken(values, batch.action)
        return squared_error(twin, chosen=chosen, targets=returns, under_weight=self.under_weight)
