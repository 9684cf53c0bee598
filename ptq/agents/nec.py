"""Neural episodic control, in the online form that the paper compares with."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import choose
from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.permanent.network import AbstractNetwork
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.masks import MaskAt, only_legal
from ptq.rules.targets import q_learning_targets, squared_error, taken
from ptq.transient.neighbours import NeighbourTable


class _View(eqx.Module):
    obs: Shaped[Array, "envs obs"]
    features: Float[Array, "envs key"]


class _Examples(NamedTuple):
    """The record of a step, or a batch of them: what the encoder learns from."""

    obs: Shaped[Array, "*batch obs"]
    action: Int[Array, "*batch"]
    target: Float[Array, "*batch"]


class NEC(AbstractAgent):
    """Neural episodic control (Pritzel et al., 2017): Q from nearest neighbours of an embedding.

    Each step writes its one-step target to the table. After each rollout the network takes one
    pass toward those targets, through the table's weights. Unlike the original, it has one table
    for all actions, and neither n-step returns nor replay.

    Args:
        permanent: The encoder, an `AbstractNetwork` such as `PermanentMLP`. Its head is not used.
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
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def __init__(
        self,
        permanent: AbstractPermanent,
        table: NeighbourTable,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 32,
        minibatches: Size = 4,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        refuse_recurrent(permanent, "NEC")
        if not isinstance(permanent, AbstractNetwork):
            raise ConfigError(
                f"NEC's encoder must be a network with hidden features, such as a PermanentMLP, "
                f"not a {type(permanent).__name__}"
            )
        key_size = table.keys.shape[1]
        num_features = len(permanent.head.weight)
        if key_size != num_features:
            raise ConfigError(
                f"the table has keys of {key_size}, but the encoder gives {num_features}"
            )
        self.permanent = permanent
        self.table = table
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

    def observe_first(self, obs: Shaped[ArrayLike, "envs obs"]) -> _View:
        return _View(obs=jnp.asarray(obs), features=jax.vmap(self.permanent.features)(obs))

    def observe(self, view: _View, transition: Transition) -> _View:
        return self.observe_first(transition.next_obs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["NEC", _View]:
        return self, self.observe_first(obs)

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = only_legal(jax.vmap(self.table.get)(view.features), view.obs, self.mask_at)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(self, view: _View, transition: Transition) -> tuple["NEC", _View, _Examples]:
        next_view = self.observe(view, transition)
        # s′ is the next observation unless an episode ended, and after a termination it is not
        # used. So the encoder needs a second pass only after a truncation.
        reached_features = choose(
            transition.truncated.any(),
            lambda: jax.vmap(self.permanent.features)(transition.reached_obs),
            lambda: next_view.features,
        )
        next_values = jax.vmap(self.table.get)(reached_features)
        targets = q_learning_targets(
            rewards=transition.reward,
            terminated=transition.terminated,
            next_values=only_legal(next_values, transition.reached_obs, self.mask_at),
            gamma=self.gamma,
        )

        def write(table: NeighbourTable, step: tuple[Array, ...]) -> tuple[NeighbourTable, None]:
            features, action, target = step
            return table.write(features=features, action=action, target=target), None

        # In turn, since one environment's write may make the entry that the next one finds.
        table, _ = scan(write, self.table, (view.features, transition.action, targets))
        agent = replace(self, table=table, steps=self.steps.add(len(targets)))
        return agent, next_view, _Examples(obs=view.obs, action=transition.action, target=targets)

    def end_rollout(
        self, view: _View, records: _Examples, key: PRNGKeyArray
    ) -> tuple["NEC", _View, dict[str, Float[Array, ""]]]:
        def loss(encoder: AbstractNetwork, minibatch: _Examples) -> tuple[Array, Any]:
            encoder, features = encoder.training_features(minibatch.obs)
            values = jax.vmap(self.table.get)(features)
            chosen = taken(values, minibatch.action)
            return squared_error(encoder, chosen=chosen, targets=minibatch.target)

        minibatches = shuffled_minibatches(records, self.minibatches, key)
        optimizer, encoder, fit_metrics = self.optimizer.fit(
            self.permanent, loss, minibatches, self.steps.to_float()
        )
        agent = replace(self, permanent=encoder, optimizer=optimizer)
        view = agent.observe_first(view.obs)  # The features in it were the old encoder's.
        metrics = {
            "loss": fit_metrics["loss"],
            "td_error": fit_metrics["td_error"],
            "occupancy": self.table.occupied.mean(dtype=jnp.float32),
        }
        return agent, view, metrics | encoder.report()
