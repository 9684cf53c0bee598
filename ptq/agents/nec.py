"""Neural episodic control, in the online form that the paper compares with."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.network import AbstractNetwork
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.targets import q_learning_targets, squared_error, taken
from ptq.transient.neighbours import NeighbourTable


class _View(eqx.Module):
    obs: Shaped[Array, "envs obs"]
    features: Float[Array, "envs key"]


class NEC(AbstractAgent):
    """Q is read from a table whose keys are a network's last hidden layer (Pritzel et al., 2017).

    Each step writes its one-step target to the table. After each rollout the network takes one
    pass toward those targets, through the table's weights. Unlike the original, it has one table
    for all actions, and neither n-step returns nor replay.

    Args:
        permanent: The encoder. Its head is not used.
        table: Its key size is the width of the encoder's last hidden layer.
        optimizer: The encoder's: an optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps per rollout. Must divide `period * num_envs`.
        gamma: The discount.
        exploration: By default ε = 0.1.
    """

    permanent: AbstractNetwork
    table: NeighbourTable
    optimizer: Optimizer
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)

    def __init__(
        self,
        permanent: AbstractNetwork,
        table: NeighbourTable,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 32,
        minibatches: Size = 4,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        if (ours := table.keys.shape[1]) != (theirs := len(permanent.head.weight)):
            raise ConfigError(f"the table has keys of {ours}, but the encoder gives {theirs}")
        self.permanent, self.table = permanent, table
        self.optimizer = as_optimizer(optimizer).init(permanent)
        if self.optimizer.regularizer is not None:
            raise ConfigError("NEC's encoder takes no regularizer")
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self.table.get(self.permanent.features(obs))

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["NEC", _View]:
        return self, _View(jnp.asarray(obs), jax.vmap(self.permanent.features)(obs))

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = jax.vmap(self.table.get)(view.features)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(self, view: _View, transition: Transition) -> tuple["NEC", _View, tuple[Array, ...]]:
        t, ahead = transition, self.start(transition.next_obs)[1]
        reached = jax.lax.cond(
            t.truncated.any(), lambda: self.start(t.reached_obs)[1].features, lambda: ahead.features
        )
        next_values = jax.vmap(self.table.get)(reached)
        targets = q_learning_targets(t.reward, t.terminated, next_values, self.gamma)
        writes = view.features, t.action, targets
        table, _ = scan(lambda table, write: (table.write(*write), None), self.table, writes)
        agent = replace(self, table=table, steps=self.steps.add(len(targets)))
        return agent, ahead, (view.obs, t.action, targets)

    def end_rollout(
        self, view: _View, records: tuple[Array, ...], key: PRNGKeyArray
    ) -> tuple["NEC", _View, dict[str, Float[Array, ""]]]:
        def loss(encoder: AbstractNetwork, minibatch: tuple[Array, ...]) -> tuple[Array, Any]:
            obs, actions, targets = minibatch
            encoder, features = encoder.training_features(obs)
            values = jax.vmap(self.table.get)(features)
            return squared_error(encoder, taken(values, actions), targets)

        minibatches = shuffled_minibatches(records, self.minibatches, key)
        optimizer, encoder, metrics = self.optimizer.fit(
            self.permanent, loss, minibatches, self.steps.to_float()
        )
        agent, view = replace(self, permanent=encoder, optimizer=optimizer).start(view.obs)
        occupancy = (self.table.ages < len(self.table.ages)).mean(dtype=jnp.float32)
        own = {"loss": metrics["loss"], "td_error": metrics["td_error"], "occupancy": occupancy}
        return agent, view, own | encoder.report()
