"""An agent whose values depend on a context that describes how the task is now."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ArgumentError
from ptq._core.mesh import spread
from ptq._core.trees import replace, scan
from ptq.agents.base import AbstractAgent, refuse_mask
from ptq.context.base import AbstractContext
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.permanent.norm import AbstractNorm, CumulativeNorm, NoNorm
from ptq.rules.exploration import AbstractExploration
from ptq.rules.learners import AbstractSequenceLearner
from ptq.rules.recency import RecencySampler
from ptq.rules.replay import Replay, ReplayBatch, Sequences
from ptq.rules.rewards import RewardScale

_Metrics = dict[str, Float[Array, ""]]
_Trained = tuple[AbstractSequenceLearner, RecencySampler]


class ContextualView(NamedTuple):
    """The observations to act on, and the context's state."""

    obs: Shaped[Array, "envs obs"]
    state: Any


class ContextualAgent(AbstractAgent):
    """A replay agent whose transient is a context. `continual_agent` builds one for any task.

    The learner's input is the observation followed by the context, so its networks are usually
    `Contextual`. A replayed sequence has one context throughout: that of its middle step. Its
    returns therefore stay within a regime.

    Rewards are divided by the root mean square of those that were not 0, so the values, and a
    softmax's temperature, are in those units.

    Args:
        learner: `QLambdaLearner` or `ActorCriticLearner`.
        context: Such as `InferredContext`. With `None`, the learner sees the observation alone.
        replay: The replay buffer.
        exploration: The behaviour policy.
        input_norm: Is applied to observations, and learns from each rollout.
        sampler: By default a `RecencySampler` with its defaults.
        period: Steps per environment in a rollout, after which the context is updated.
        minibatches: Updates of the learner after each rollout.
        sequences: Sequences in each minibatch.
        sequence_length: Steps in each sequence.
    """

    learner: AbstractSequenceLearner
    context: AbstractContext | None
    context_weight: Float[Array, ""]  # 1, or 0 to evaluate the permanent alone.
    replay: Replay
    sampler: RecencySampler
    exploration: AbstractExploration
    input_norm: AbstractNorm
    reward_scale: RewardScale
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    sequences: int = eqx.field(static=True)
    sequence_length: int = eqx.field(static=True)

    def __init__(
        self,
        learner: AbstractSequenceLearner,
        context: AbstractContext | None,
        replay: Replay,
        exploration: AbstractExploration,
        *,
        input_norm: AbstractNorm | None = None,
        sampler: RecencySampler | None = None,
        period: Size = 16,
        minibatches: Size = 1,
        sequences: Size = 16,
        sequence_length: Size = 8,
    ) -> None:
        self.learner = learner
        self.context = None if context is None else context.init(replay)
        self.context_weight = jnp.ones((), jnp.float32)
        self.replay = replay
        self.sampler = RecencySampler(replay) if sampler is None else sampler
        self.exploration = exploration
        self.input_norm = NoNorm() if input_norm is None else input_norm
        self.reward_scale = RewardScale()
        self.steps = Counter()
        self.period = as_size("period", period)
        # A rollout must still be in the replay at its end, and a step can take two rows.
        least = 2 * self.period * len(replay.cursors)
        if replay.rows - replay.frames < 2 * self.period:
            raise ArgumentError(
                f"`replay_capacity` must be at least {least}, which is two rollouts",
                replay_capacity="--replay-capacity",
            )
        self.minibatches = as_size("minibatches", minibatches)
        self.sequences = as_size("sequences", sequences)
        self.sequence_length = as_size("sequence_length", sequence_length, high=replay.rows)

    @property
    def continuous(self) -> bool:
        return self.learner.continuous

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """Q(obs, ·) in the context in which training ended."""
        return self.learner.values(self._latest_inputs(obs))

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.learner.preferences(self._latest_inputs(obs))

    def inputs(self, view: ContextualView) -> Float[Array, "envs inputs"]:
        """What the learner is given to act on."""
        if self.context is None:
            return self._inputs(view.obs, contexts=None)
        return self._inputs(view.obs, self.context.current(view.state, view.obs))

    def observe_first(self, obs: Shaped[ArrayLike, "envs obs"]) -> ContextualView:
        obs = jnp.asarray(obs)
        return ContextualView(obs, None if self.context is None else self.context.start(len(obs)))

    def observe(self, view: ContextualView, transition: Transition) -> ContextualView:
        if self.context is None:
            return ContextualView(transition.next_obs, None)
        state = self.context.observe(view.state, _as_batch(view, transition))
        return ContextualView(transition.next_obs, state)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["ContextualAgent", ContextualView]:
        # The agent may have played before, and these observations do not follow on from those.
        return replace(self, replay=self.replay.interrupt()), self.observe_first(obs)

    def act(self, view: ContextualView, key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        preferences = jax.vmap(self.learner.preferences)(self.inputs(view))
        return self.exploration.each(preferences, self.steps.to_float(), key)

    def learn(
        self, view: ContextualView, transition: Transition
    ) -> tuple["ContextualAgent", ContextualView, Int[Array, " envs"]]:
        """Store the step. Its record is its place in the replay."""
        replay = self.replay.add(_as_batch(view, transition), transition.truncated)
        agent = replace(self, replay=replay, steps=self.steps.add(len(view.obs)))
        return agent, view._replace(obs=transition.next_obs), self.replay.next_places

    def end_rollout(
        self, view: ContextualView, records: Int[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["ContextualAgent", ContextualView, _Metrics]:
        context_key, learner_key = jax.random.split(key)
        fresh = self.replay.get(records.ravel())
        input_norm, _ = self.input_norm.train(fresh.obs)
        agent = replace(
            self,
            input_norm=input_norm,
            reward_scale=self.reward_scale.add(fresh.reward),
            sampler=self.sampler.stored(records),
        )

        context_metrics = {}
        if self.context is not None:
            context, state, context_metrics = self.context.update(
                view.state, self.replay, records, context_key
            )
            agent = replace(agent, context=context)
            view = view._replace(state=state)

        def fit(trained: _Trained, key: PRNGKeyArray) -> tuple[_Trained, _Metrics]:
            learner, sampler = trained
            sample_key, update_key = jax.random.split(key)
            places = sampler.sample(self.replay, self.sequences, sample_key)
            learner, priorities, metrics = learner.update(
                agent._sequences_around(places), self.steps.to_float(), update_key
            )
            return (learner, sampler.reweighted(places, priorities)), metrics

        keys = jax.random.split(learner_key, self.minibatches)
        (learner, sampler), metrics = scan(fit, (agent.learner, agent.sampler), keys)
        metrics = jax.tree.map(jnp.mean, metrics) | context_metrics
        return replace(agent, learner=learner, sampler=sampler), view, metrics

    def with_action_mask(self, layout: Layout) -> "ContextualAgent":
        if not self.exploration.respects_masks:
            refuse_mask(f"{type(self.exploration).__name__} does not set `respects_masks`")
        kept = self.input_norm.kept if isinstance(self.input_norm, CumulativeNorm) else ()
        if not (isinstance(self.input_norm, NoNorm) or set(layout.action_mask) <= set(kept)):
            refuse_mask("this agent's input_norm would rescale it")
        return replace(self, learner=self.learner.with_mask_at(layout.action_mask))

    def with_networks(self, read: Callable[[Any, str], Any]) -> "ContextualAgent":
        """The agent with the networks and scales that `read(part, its path)` gives."""

        def within(field: str) -> Callable[[Any, str], Any]:
            return lambda part, path: read(part, f"{field}.{path}")

        context = self.context
        return replace(
            self,
            learner=self.learner.with_networks(within("learner")),
            context=None if context is None else context.with_networks(within("context")),
            input_norm=read(self.input_norm, "input_norm"),
            reward_scale=read(self.reward_scale, "reward_scale"),
        )

    def _sequences_around(self, places: Int[Array, " batch"]) -> Sequences:
        """Stored sequences as the learner takes them."""
        length = self.sequence_length
        drawn = self.replay.sequences(places, length, offsets=-(length // 2))
        contexts = None if self.context is None else self.context.recall(self.replay, places)
        inputs = jax.vmap(self._inputs, in_axes=(0, None))(drawn.obs, contexts)
        drawn = drawn._replace(obs=inputs, rewards=self.reward_scale(drawn.rewards))
        return spread(drawn, axis=1)

    def _latest_inputs(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " inputs"]:
        check_shape("obs", obs, (self.replay.obs_size,))
        return self.inputs(self.observe_first(jnp.asarray(obs)[None]))[0]

    def _inputs(
        self, obs: Shaped[Array, "batch obs"], contexts: Float[Array, "batch size"] | None
    ) -> Float[Array, "batch inputs"]:
        normalised = jax.vmap(self.input_norm)(obs.astype(jnp.float32))
        if contexts is None:
            return normalised
        return jnp.concatenate([normalised, self.context_weight * contexts], axis=1)


def _as_batch(view: ContextualView, transition: Transition) -> ReplayBatch:
    return ReplayBatch(
        obs=view.obs,
        action=transition.action,
        reward=transition.reward,
        terminated=transition.terminated,
        reached_obs=transition.reached_obs,
    )
