"""A context that is inferred from what actions do."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.trees import replace
from ptq.context.base import AbstractContext
from ptq.context.kalman import Belief, Evidence
from ptq.context.model import OutcomeModel
from ptq.envs.base import where_done
from ptq.rules.replay import Replay, ReplayBatch

Rows = TypeVar("Rows", int, Array)

_BLOCK = 16  # Rows of the replay that share a label.
_LAG = 2  # Blocks between a step that trains the model and the label that it is given.
_STATISTICS_RATE = 0.02  # Of the labels' running mean and spread, per rollout.
_LEAST_SPREAD = 0.03
_RADIUS = 2.0  # The longest that a standardised context may be.
_HALF_RELEVANCE = 0.07  # At this relevance, the learner is given half of the context.


class ContextState(NamedTuple):
    """Each environment's belief, and the context that the learner is given for it."""

    belief: Belief
    context: Float[Array, "envs size"]


class InferredContext(AbstractContext):
    """Infers the context with a Kalman filter on a learned `OutcomeModel`.

    Nothing detects a switch or counts regimes. The model and the contexts of the stored steps are
    instead fitted to each other, as in expectation-maximisation. After each rollout:

    1. The filter takes in the rollout's evidence, which gives the context to act in.
    2. A second filter moves on through the replay, and labels its steps with the present model. So
       a change that was overlooked at the time is labelled once the model has learned it.
    3. The model takes a gradient step on stored steps. Each has the label from about 40 steps
       earlier, so the context helps only by holding something that lasts.

    The learner's context is scaled down unless it is relevant to some output of the model. In a
    stationary task it is therefore near 0.

    Args:
        model: The model, whose `size` is the context's.
        timescales: The prior's shortest and longest correlation times, in steps of one environment.
            The context's values have times between them, in geometric progression. Fast values can
            find frequent changes, and slow ones can find changes of which evidence is rare.
        relabel_ratio: Stored steps that are labelled again, for each new step.
        replay_ratio: Stored steps that the model learns from, for each new step.

    Example:
        ```python
        model = ptq.OutcomeModel(env.layout, env.num_actions, size=8, key=jax.random.key(0))
        context = ptq.InferredContext(model)
        ```
    """

    model: OutcomeModel
    timescales: Float[Array, " size"]
    latest: Float[Array, " size"]  # The first environment's mean.
    centre: Float[Array, " size"]
    spread: Float[Array, ""]  # The labels' mean squared distance from the centre.
    labels: Float[Array, "envs blocks size"]  # The filter's mean before each block.
    sweep_belief: Belief
    sweep_block: Int[Array, ""]
    relabel_ratio: int = eqx.field(static=True)
    replay_ratio: int = eqx.field(static=True)

    def __init__(
        self,
        model: OutcomeModel,
        *,
        timescales: tuple[Size, Size] = (100, 4000),
        relabel_ratio: Size = 4,
        replay_ratio: Size = 4,
    ) -> None:
        self.model = model
        shortest, longest = (as_size("timescales", steps) for steps in timescales)
        self.timescales = jnp.asarray(np.geomspace(shortest, longest, model.size), jnp.float32)
        self.latest = jnp.zeros(model.size, jnp.float32)
        self.centre = jnp.zeros(model.size, jnp.float32)
        self.spread = jnp.ones((), jnp.float32)
        self.labels = jnp.zeros((1, 1, model.size), jnp.float32)  # `init` sizes these two.
        self.sweep_belief = Belief.around(self.labels[:, 0])
        self.sweep_block = jnp.zeros((), jnp.int32)
        self.relabel_ratio = as_size("relabel_ratio", relabel_ratio, low=0)
        self.replay_ratio = as_size("replay_ratio", replay_ratio)

    @property
    def size(self) -> int:
        return self.model.size

    def init(self, replay: Replay) -> "InferredContext":
        shape = (len(replay.cursors), _blocks_for(replay.rows), self.size)
        labels = jnp.zeros(shape, jnp.float32)
        return replace(self, labels=labels, sweep_belief=Belief.around(labels[:, 0]))

    def start(self, num_envs: int) -> ContextState:
        return self._state(Belief.around(jnp.tile(self.latest, (num_envs, 1))))

    def current(
        self, state: ContextState, obs: Shaped[Array, "envs obs"]
    ) -> Float[Array, "envs size"]:
        return state.context

    def recall(self, replay: Replay, places: Int[Array, " batch"]) -> Float[Array, "batch size"]:
        envs, rows = jnp.divmod(places, replay.rows)
        return self._for_learner(self.labels[envs, rows // _BLOCK])

    def observe(self, state: ContextState, steps: ReplayBatch) -> ContextState:
        evidence = self.model.evidence(steps, counted=jnp.ones((len(steps.reward), 1), bool))
        return self._state(self._filter(state.belief, evidence, steps=1))

    def update(
        self,
        state: ContextState,
        replay: Replay,
        places: Int[Array, "period envs"],
        key: PRNGKeyArray,
    ) -> tuple["InferredContext", ContextState, dict[str, Float[Array, ""]]]:
        fresh = replay.get(places.T.ravel())
        model = self.model.rescaled(fresh)
        evidence = model.evidence(fresh, counted=replay.filled[places.T])
        belief = self._filter(state.belief, evidence, steps=len(places))

        envs, rows = jnp.divmod(places, replay.rows)
        labels = self.labels.at[envs, rows // _BLOCK].set(state.belief.mean[envs])
        context = replace(self, model=model, labels=labels, latest=belief.mean[0])
        if self.relabel_ratio:
            context = context._relabelled(replay, _blocks_for(self.relabel_ratio * len(places)))
        context = context._trained(replay, self.replay_ratio * places.size, key)

        state = context._state(belief)
        metrics = {
            "context_relevance": context.model.relevance.max(),
            "context_norm": jnp.linalg.norm(state.context, axis=1).mean(),
        }
        return context, state, metrics

    def with_networks(self, read: Callable[[Any, str], Any]) -> "InferredContext":
        """The model comes whole, with its optimiser, since it gives the context its meaning."""
        fields = ("model", "centre", "spread")
        return replace(self, **{name: read(getattr(self, name), name) for name in fields})

    def _relabelled(self, replay: Replay, count: int) -> "InferredContext":
        """Filter the next `count` blocks of each environment's stored steps."""
        num_envs, num_blocks, _ = self.labels.shape
        used_blocks = _blocks_for(replay.used)
        first = jnp.where(self.sweep_block < used_blocks, self.sweep_block, 0)
        blocks = first + jnp.arange(count)

        rows = blocks[:, None, None] * _BLOCK + jnp.arange(_BLOCK)
        starts = jnp.arange(num_envs)[:, None] * replay.rows
        places = starts + jnp.minimum(rows, replay.rows - 1)  # [block, env, row]
        counted = replay.filled[places] & (rows < replay.rows)
        evidence = self.model.evidence(replay.get(places.ravel()), counted.reshape(-1, _BLOCK))
        evidence = jax.tree.map(lambda x: x.reshape(count, num_envs, *x.shape[1:]), evidence)

        oldest = _blocks_for(replay.cursors) % used_blocks
        prior = Belief.around(jnp.zeros_like(self.sweep_belief.mean))

        def step(belief: Belief, block: tuple[Array, Evidence]) -> tuple[Belief, Array]:
            number, own_evidence = block
            belief = where_done(number == oldest, prior, belief)
            return self._filter(belief, own_evidence, steps=_BLOCK), belief.mean

        belief, means = jax.lax.scan(step, self.sweep_belief, (blocks, evidence))
        labels = self.labels.at[:, blocks].set(
            means.swapaxes(0, 1), mode="drop", unique_indices=True
        )
        next_block = jnp.minimum(first + count, num_blocks)
        return replace(self, labels=labels, sweep_belief=belief, sweep_block=next_block)

    def _trained(self, replay: Replay, batch_size: int, key: PRNGKeyArray) -> "InferredContext":
        places = replay.sample((batch_size,), key)
        envs, rows = jnp.divmod(places, replay.rows)
        labels = self.labels[envs, (rows // _BLOCK - _LAG) % self.labels.shape[1]]
        model = self.model.update(replay.get(places), self._standardised(labels))

        centre = self.centre + _STATISTICS_RATE * (labels.mean(axis=0) - self.centre)
        spread = jnp.square(labels - centre).sum(axis=1).mean()
        spread = self.spread + _STATISTICS_RATE * (spread - self.spread)
        return replace(self, model=model, centre=centre, spread=spread)

    def _filter(self, belief: Belief, evidence: Evidence, steps: int) -> Belief:
        persistence = jnp.exp(-steps / self.timescales)
        return jax.vmap(Belief.update, in_axes=(0, 0, None))(belief, evidence, persistence)

    def _state(self, belief: Belief) -> ContextState:
        return ContextState(belief, self._for_learner(belief.mean))

    def _standardised(self, means: Float[Array, "batch size"]) -> Float[Array, "batch size"]:
        """Centred and of about unit length. Training on these fixes the context's origin and scale.

        Without that, the context would come to stand in for what is common to all regimes, and a
        faint first sign of a change would be too small for the model to learn from.
        """
        contexts = (means - self.centre) / jnp.clip(jnp.sqrt(self.spread), _LEAST_SPREAD, 1.0)
        lengths = jnp.linalg.norm(contexts, axis=1, keepdims=True)
        return contexts / jnp.maximum(lengths / _RADIUS, 1.0)

    def _for_learner(self, means: Float[Array, "batch size"]) -> Float[Array, "batch size"]:
        squared_relevance = jnp.square(self.model.relevance.max())
        gate = squared_relevance / (squared_relevance + _HALF_RELEVANCE**2)
        return gate * self._standardised(means)


def _blocks_for(rows: Rows) -> Rows:
    """How many blocks it takes to hold so many rows."""
    return (rows + _BLOCK - 1) // _BLOCK
