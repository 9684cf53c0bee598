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
from ptq.rules.actor_critic import ActorCritic
from ptq.rules.exploration import AbstractExploration, GaussianNoise
from ptq.rules.planning import Planner
from ptq.rules.replay import Replay

A = TypeVar("A", bound="_AbstractActorCriticAgent")
_Metrics = dict[str, Float[Array, ""]]


class _AbstractActorCriticAgent(AbstractReplayAgent):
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
        def rehearse(networks: ActorCritic) -> tuple[ActorCritic, _Metrics]:
            sample_key, noise_key = jax.random.split(key)
            delay = networks.policy_delay
            places = self.replay.sample(
                (self.minibatches // delay, delay, self.batch_size), sample_key
            )
            networks, metrics = self._rehearse(networks, places, noise_key)
            return networks, jax.tree.map(lambda x: x.mean(), metrics) | networks.actor.report()

        networks, metrics = learn_if(self.steps.reached(self.learn_after), rehearse, self.networks)
        return replace(self, networks=networks), view, metrics

    @abc.abstractmethod
    def _rehearse(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        """Each round has one step of the actor."""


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
        self.networks, self.replay, self.steps = networks, replay, Counter()
        self.tau, self.gamma = as_rate("tau", tau, high=1), as_rate("gamma", gamma, high=1)
        self.period = as_size("period", period)
        self.max_horizon = as_size("max_horizon", max_horizon)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.learn_after = as_size("learn_after", learn_after, low=0)
        self.exploration = exploration or GaussianNoise(0.1, self.learn_after)
        networks.check(2, self.minibatches)

    def _rehearse(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        def turn(networks: ActorCritic, drawn: tuple[Array, Array]) -> tuple[ActorCritic, _Metrics]:
            places, key = drawn
            ahead = self.replay.look_ahead(places.ravel(), self.max_horizon, self.gamma)
            rewards, discounts, obs = spread(ahead, axis=0)
            targets = (rewards + discounts * networks.bootstrap(obs, key)).reshape(1, *places.shape)
            steps = spread(self.replay.get(places), axis=1)
            networks, metrics = networks.teach(
                steps.obs, steps.action, targets, self.steps.to_float(), judges=1
            )
            return networks.follow(self.tau), metrics

        return scan(turn, networks, (places, jax.random.split(key, len(places))))


class ContinuousGEM(_AbstractActorCriticAgent):
    """An actor whose critics learn from planned returns (Hu et al., 2021).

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
        self.networks, self.replay, self.planner = networks, replay, planner or Planner()
        self.tau, self.gamma = as_rate("tau", tau, high=1), as_rate("gamma", gamma, high=1)
        self.under_weight, self.steps = as_rate("under_weight", under_weight), Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.batch_size = as_size("batch_size", batch_size)
        self.learn_after = as_size("learn_after", learn_after, low=0)
        self.exploration = exploration or GaussianNoise(0.1, self.learn_after)
        networks.check(4, self.minibatches)

    def _rehearse(
        self, networks: ActorCritic, places: Int[Array, "rounds delay batch"], key: PRNGKeyArray
    ) -> tuple[ActorCritic, dict[str, Float[Array, " rounds"]]]:
        networks = networks.follow(self.tau)
        planned = self.planner(self.replay, networks.bootstrap, self.gamma, key)

        def turn(networks: ActorCritic, places: Array) -> tuple[ActorCritic, _Metrics]:
            steps, count = spread(self.replay.get(places), axis=1), self.steps.to_float()
            targets = planned[:, places]
            return networks.teach(steps.obs, steps.action, targets, count, 4, self.under_weight)

        return scan(turn, networks, places)
