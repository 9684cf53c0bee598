"""PT-DQN: a permanent network beside a DQN."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import cond, replace, scale_trainable
from ptq.agents.base import AbstractAgent
from ptq.agents.dqn import DQN
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.exploration import AbstractExploration
from ptq.rules.masks import MaskAt
from ptq.rules.targets import squared_error, taken


class PTDQN(AbstractAgent):
    """Permanent-transient DQN (Anand and Precup, 2023): Q = Q_P + Q_T, where Q_T is a DQN.

    The DQN learns the sum. Every so often the permanent takes one shuffled pass over the steps
    since the last time, toward the old Q_P + Q_T, and the DQN's parameters shrink. As in the
    authors' code, the permanent's loss is the whole squared error and not half of it.

    Args:
        permanent: The slow network.
        optimizer: The permanent's: an optax optimiser or a `ptq.Optimizer`.
        transient: The DQN. Its period, discount, exploration and batch size are the agent's.
        consolidate_every: Environment steps between passes. The replay must hold as many.
        decay: What the DQN's parameters are multiplied by after a pass.
    """

    permanent: AbstractPermanent
    optimizer: Optimizer
    transient: DQN
    decay: Float[Array, ""]
    since_pass: Int[Array, ""]  # Environment steps since the last pass was due.
    consolidate_every: int = eqx.field(static=True)

    def __init__(
        self,
        permanent: AbstractPermanent,
        optimizer: Optimizer | optax.GradientTransformation,
        transient: DQN,
        consolidate_every: Size = 50_000,
        decay: ArrayLike = 0.75,
    ) -> None:
        refuse_recurrent(permanent, "PTDQN")
        self.permanent = permanent
        self.transient = transient
        self.optimizer = as_optimizer(optimizer).init(permanent)
        if self.optimizer.regularizer is not None:
            raise ConfigError("PTDQN's permanent takes no regularizer: give it to the DQN")
        self.decay = as_rate("decay", decay, high=1)
        self.since_pass = jnp.zeros((), jnp.int32)
        self.consolidate_every = as_size("consolidate_every", consolidate_every)
        if self.consolidate_every > len(transient.replay.filled):
            raise ConfigError(f"consolidate_every ({consolidate_every}) exceeds the replay's size")

    @property
    def period(self) -> int:
        return self.transient.period

    @property
    def exploration(self) -> AbstractExploration:
        return self.transient.exploration

    @property
    def steps(self) -> Counter:
        return self.transient.steps

    @property
    def mask_at(self) -> MaskAt:
        return self.transient.mask_at

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.permanent.values(obs) + self.transient.values(obs)

    def with_exploration(self, rule: AbstractExploration) -> "PTDQN":
        return replace(self, transient=self.transient.with_exploration(rule))

    def with_action_mask(self, layout: Layout) -> "PTDQN":
        return replace(self, transient=self.transient.with_action_mask(layout))

    def observe_first(self, obs: Shaped[ArrayLike, "envs obs"]) -> Shaped[Array, "envs obs"]:
        return self.transient.observe_first(obs)

    def observe(
        self, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> Shaped[Array, "envs obs"]:
        return self.transient.observe(view, transition)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["PTDQN", Array]:
        transient, view = self.transient.start(obs)
        return replace(self, transient=transient), view

    def act(self, view: Shaped[Array, "envs obs"], key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = jax.vmap(self.preferences)(view)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> tuple["PTDQN", Array, Bool[Array, " envs"]]:
        transient, view, record = self.transient.learn(view, transition)
        since_pass = self.since_pass + len(view)
        return replace(self, transient=transient, since_pass=since_pass), view, record

    def end_rollout(
        self, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["PTDQN", Array, dict[str, Float[Array, ""]]]:
        replay_key, pass_key = jax.random.split(key)
        dqn, metrics = self.transient.update(
            task_ended=records.any(), key=replay_key, base=self.permanent.values
        )
        updated = replace(self, transient=dqn)

        # Only what a pass changes goes through the branch, so that XLA does not copy the replay.
        permanent, optimizer, transient_network = cond(
            self.since_pass >= self.consolidate_every,
            lambda _: updated._consolidate(pass_key),
            (self.permanent, self.optimizer, dqn.permanent),
        )
        agent = replace(
            self,
            permanent=permanent,
            optimizer=optimizer,
            transient=replace(dqn, permanent=transient_network),
            since_pass=self.since_pass % self.consolidate_every,
        )
        # What the DQN calls its permanent is this agent's transient.
        metrics["q_transient"] = metrics["q_permanent"]
        metrics["q_permanent"] = jnp.abs(jax.vmap(permanent.values)(view)).mean()
        return agent, view, metrics

    def _consolidate(
        self, key: PRNGKeyArray
    ) -> tuple[AbstractPermanent, Optimizer, AbstractPermanent]:
        """The permanent and its optimiser after a pass, and the DQN's network after its decay."""
        replay = self.transient.replay
        batch_size = self.transient.batch_size
        num_envs = len(replay.cursors)
        places = replay.newest(math.ceil(self.consolidate_every / num_envs))
        places = jax.random.permutation(key, places)
        num_batches = math.ceil(len(places) / batch_size)
        places = jnp.resize(places, (num_batches, batch_size))  # The last batch wraps round.

        def loss(network: AbstractPermanent, places: Array) -> tuple[Array, Any]:
            batch = replay.get(places)
            network, values = network.training_values(batch.obs)
            chosen = taken(values, batch.action)
            targets = taken(jax.vmap(self.values)(batch.obs), batch.action)
            # A row that holds no step is its own target, and so has no error.
            targets = jnp.where(replay.filled[places], targets, chosen)
            half_error, results = squared_error(network, chosen=chosen, targets=targets)
            return 2 * half_error, results

        optimizer, permanent, _ = self.optimizer.fit(
            self.permanent, loss, places, self.steps.to_float()
        )
        decayed = scale_trainable(self.transient.permanent, self.decay)
        return permanent, optimizer, decayed
