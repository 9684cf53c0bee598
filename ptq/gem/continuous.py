"""Agents for continuous actions: TD3, and Generalizable Episodic Memory."""

import abc
from typing import TypeVar

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.mesh import spread
from ptq._core.trees import learn_if, replace, scan
from ptq.agents.replaying import AbstractReplayAgent
from ptq.gem.actor_critic import ActorCritic
from ptq.gem.planning import Planner
from ptq.rules.exploration import AbstractExploration, GaussianNoise
from ptq.rules.replay import Replay

A = TypeVar("A", bound="_AbstractActorCriticAgent")
_Metrics = dict[str, Float[Array, ""]]


class _AbstractActorCriticAgent(AbstractReplayAgent):
    """Samples a rollout's minibatches, and leaves their targets to a subclass."""

    networks: eqx.AbstractVar[ActorCritic]
    minibatches: eqx.AbstractVar[int]
    batch_size: eqx.AbstractVar[int]
    learn_after: eqx.AbstractVar[int]

    @property
    def continuous(self) -> bool:
        return True

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, "1"]:
        """The value of the actor's action."""
        return self.networks.value(obs)

    def preferences(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " axes"]:
        return self.networks.policy(obs)

    def end_rollout(
        self: A, view: Array, records: Bool[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple[A, Array, _Metrics]:
        def update(networks: ActorCritic) -> tuple[ActorCritic, _Metrics]:
            sample_key, noise_key = jax.random.split(key)
            rounds = self.minibatches // networks.policy_delay
            shape = (rounds, networks.policy_delay, self.batch_size)
            places = self.replay.sample(shape, sample_key)
            networks, by_round = self._update(networks, places, noise_key)
            metrics = jax.tree.map(lambda metric: metric.mean(), by_round)
            return networks, metrics | networks.actor.report()

        # Only the networks pass through the branch, so that XLA does not copy the replay.
        networks, metrics = learn_if(self.steps.reached(self.learn_after), update, self.networks)
        return replace(self, networks=networks), view, metrics

    @abc.abstractmethod
    def _update(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        """Learn from these places. A round is `policy_delay` critic steps and one actor step."""


class TD3(_AbstractActorCriticAgent):
    """Twin delayed deterministic policy gradient (Fujimoto et al., 2018), with n-step targets.

        target = r_t + ... + γ^(n−1) · r_{t+n−1} + γ^n · min Q_target(s_{t+n}, noisy target action)

    A target has fewer steps where its episode, or what is stored of it, ends sooner.

    Args:
        networks: With two critics. The actor raises the first.
        replay: The buffer, with an `action_size`.
        period: Steps per environment in a rollout.
        minibatches: The critics' gradient steps after each rollout.
        batch_size: Transitions in each of them.
        max_horizon: n. With 1, this is plain TD3.
        tau: How far the target copies move after each of the actor's steps.
        learn_after: Environment steps before learning starts.
        gamma: The discount.
        exploration: By default random actions until learning starts, and then noise of 0.1.
    """

    networks: ActorCritic
    replay: Replay
    exploration: AbstractExploration
    tau: Float[Array, ""]
    gamma: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    max_horizon: int = eqx.field(static=True)
    learn_after: int = eqx.field(static=True)

    def __init__(
        self,
        networks: ActorCritic,
        replay: Replay,
        period: Size = 2,
        minibatches: Size = 2,
        *,
        batch_size: Size = 100,
        max_horizon: Size = 1,
        tau: ArrayLike = 0.005,
        learn_after: Size = 0,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        self.networks = networks
        self.replay = replay
        self.tau = as_rate("tau", tau, high=1)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.max_horizon = as_size("max_horizon", max_horizon)
        self.learn_after = as_size("learn_after", learn_after, low=0)
        if exploration is None:
            exploration = GaussianNoise(scale=0.1, random_steps=self.learn_after)
        self.exploration = exploration
        networks.check(critics=2, minibatches=self.minibatches)

    def _update(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        def one_round(
            networks: ActorCritic, inputs: tuple[Array, tuple[Array, ...], Array]
        ) -> tuple[ActorCritic, _Metrics]:
            places, (rewards, discounts, final), noise_key = inputs
            # The target copies stand still within a round, so all its targets are made at once.
            look_ahead = (rewards, discounts, self.replay.get(final).reached_obs)
            rewards, discounts, final_obs = spread(look_ahead, axis=0)
            targets = rewards + discounts * networks.bootstrap(final_obs, noise_key)

            batch = spread(self.replay.get(places), axis=1)
            networks, metrics = networks.update(
                obs=batch.obs,
                actions=batch.action,
                targets=targets.reshape(1, networks.policy_delay, self.batch_size),
                steps=self.steps.to_float(),
                actor_critics=1,
            )
            return networks.polyak_update(self.tau), metrics

        noise_keys = jax.random.split(key, len(places))
        n_step = self.replay.n_step(places.reshape(len(places), -1), self.max_horizon, self.gamma)
        return scan(one_round, networks, (places, n_step, noise_keys))


class ContinuousGEM(_AbstractActorCriticAgent):
    """Generalizable Episodic Memory (Hu et al., 2021): critics that learn from planned returns.

    Each twin is a pair of critics. After each rollout the target copies move once, the whole replay
    is planned anew, and each pair is fitted to its own targets.

    Args:
        networks: With four critics. The actor raises their mean.
        replay: The buffer, with an `action_size`.
        planner: By default with no limit on the horizon.
        period: Steps per environment in a rollout.
        minibatches: The critics' gradient steps after each rollout.
        batch_size: Transitions in each of them.
        tau: How far the target copies move after each rollout.
        under_weight: The weight of a squared error where the value is below its target.
        learn_after: Environment steps before learning starts.
        gamma: The discount.
        exploration: By default random actions until learning starts, and then noise of 0.1.
    """

    networks: ActorCritic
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
        networks: ActorCritic,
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
        self.networks = networks
        self.replay = replay
        self.planner = Planner() if planner is None else planner
        self.tau = as_rate("tau", tau, high=1)
        self.under_weight = as_rate("under_weight", under_weight)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.learn_after = as_size("learn_after", learn_after, low=0)
        if exploration is None:
            exploration = GaussianNoise(scale=0.1, random_steps=self.learn_after)
        self.exploration = exploration
        networks.check(critics=4, minibatches=self.minibatches)

    def _update(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        networks = networks.polyak_update(self.tau)
        planned = self.planner(self.replay, networks.bootstrap, self.gamma, key)

        def one_round(networks: ActorCritic, places: Array) -> tuple[ActorCritic, _Metrics]:
            batch = spread(self.replay.get(places), axis=1)
            return networks.update(
                obs=batch.obs,
                actions=batch.action,
                targets=planned[:, places],
                steps=self.steps.to_float(),
                actor_critics=4,
                under_weight=self.under_weight,
            )

        return scan(one_round, networks, places)
