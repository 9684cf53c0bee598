"""Sequences of finite tasks, given by tables."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_probabilities, as_size, as_table
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.features.layout import Layout, Scalar
from ptq.features.vectors import AbstractFeatures


class _State(eqx.Module):
    task: Int[Array, ""]
    episode: Int[Array, ""]  # Within the task.
    time: Int[Array, ""]  # Within the episode.
    place: Int[Array, ""]


class FiniteTasks(AbstractEnvironment):
    """Finite MDPs that take turns, each for some episodes, with the boundaries announced.

    The outcome's `info` holds the `task`. Tables may leave out leading axes along which they are
    the same.

    Args:
        transitions: P(s′ | task, s, a), as `[tasks, states, actions, states]`.
        rewards: The reward of each of those transitions. It broadcasts against them.
        observations: `[tasks, states, obs]`.
        start: The chances of an episode's first state, as `[tasks, states]`.
        episodes_per_task: Episodes between boundaries.
        terminal: Which states end an episode. They are made absorbing, with no further reward.
        time_limit: Steps after which an episode is truncated.
        task_probs: If given, each task is drawn from these. Otherwise tasks cycle in order.
    """

    cheap_reset: ClassVar[bool] = True
    transitions: Float[Array, "tasks states actions states"]
    rewards: Float[Array, "tasks states actions states"]
    observations: Float[Array, "tasks states obs"]
    start: Float[Array, "tasks states"]
    terminal: Bool[Array, " states"]
    task_probs: Float[Array, " tasks"] | None
    episodes_per_task: int = eqx.field(static=True)
    time_limit: int | None = eqx.field(static=True)

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        observations: Any,
        start: Any,
        episodes_per_task: Size,
        *,
        terminal: Any = False,
        time_limit: Size | None = None,
        task_probs: Any = None,
    ) -> None:
        if np.ndim(transitions) not in (3, 4) or np.ndim(observations) < 2:
            raise ConfigError(
                "transitions must be [(tasks,) states, actions, states], and observations "
                f"[(tasks,) states, obs]; got {np.shape(transitions)} and {np.shape(observations)}"
            )
        tasks = max(len(x) if np.ndim(x) == 4 else 1 for x in (transitions, rewards))
        states, actions = np.shape(transitions)[-3:-1]
        shape = tasks, states, actions, states
        ends = as_table("terminal", terminal, (states,)).astype(bool)
        stay = ends[:, None, None]
        moves = np.where(stay, np.eye(states)[:, None], as_table("transitions", transitions, shape))
        self.transitions = jnp.asarray(as_probabilities("transitions", moves), jnp.float32)
        self.rewards = jnp.asarray(~stay * as_table("rewards", rewards, shape), jnp.float32)
        seen = as_table("observations", observations, (tasks, states, np.shape(observations)[-1]))
        self.observations = jnp.asarray(seen, jnp.float32)
        first = as_probabilities("start", as_table("start", start, (tasks, states)))
        self.start = jnp.asarray(first, jnp.float32)
        self.terminal = jnp.asarray(ends)
        if task_probs is not None:
            task_probs = as_probabilities(
                "task_probs", as_table("task_probs", task_probs, (tasks,))
            )
        self.task_probs = None if task_probs is None else jnp.asarray(task_probs, jnp.float32)
        self.episodes_per_task = as_size("episodes_per_task", episodes_per_task)
        self.time_limit = None if time_limit is None else as_size("time_limit", time_limit)

    @property
    def num_actions(self) -> int:
        return self.transitions.shape[2]

    @property
    def layout(self) -> Layout:
        """Tokenizers read each value to the nearest hundredth between 0 and 1."""
        size = self.observations.shape[-1]
        return Layout(extras=tuple(Scalar(f"x{i}", levels=101, step=0.01) for i in range(size)))

    @property
    def expected_rewards(self) -> Float[Array, "tasks states actions"]:
        return (self.transitions * self.rewards).sum(axis=-1)

    def matrices(self, policy: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """P[task, s, s′] and the expected R[task, s] under `policy[s, a]`, by default uniform."""
        chances, rewards = self._joint(policy), np.asarray(self.rewards)
        return chances.sum(axis=2), (chances * rewards).sum(axis=(2, 3))

    def under(self, policy: Any = None) -> "FiniteTasks":
        """The same tasks with one action, which follows `policy`. Its values are state values."""
        chances = self._joint(policy)
        moves = chances.sum(axis=2, keepdims=True)
        paid = (chances * np.asarray(self.rewards)).sum(axis=2, keepdims=True)
        rewards = np.divide(paid, moves, out=np.zeros_like(paid), where=moves > 0)
        return replace(self, transitions=jnp.float32(moves), rewards=jnp.float32(rewards))

    def seen_through(self, *features: AbstractFeatures) -> "FiniteTasks":
        """The same tasks, whose observation is these features of the old one, side by side.

        Features that are looked up cost a sweep far less than ones that it must compute.
        """
        tables = [jax.vmap(jax.vmap(f))(self.observations) for f in features]
        return replace(self, observations=jnp.concatenate(tables, axis=-1))

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        last = jnp.int32(len(self.start) - 1), jnp.int32(self.episodes_per_task - 1)
        return self.next_episode(_State(*last, time=jnp.int32(0), place=jnp.int32(0)), key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        draws = jax.random.uniform(key, (2,))
        episode = (state.episode + 1) % self.episodes_per_task
        if self.task_probs is None:
            following = (state.task + 1) % len(self.start)
        else:
            following = _pick(_cumulative(self.task_probs), draws[0])
        task = jnp.where(episode == 0, following, state.task)
        place = _pick(_cumulative(self.start)[task], draws[1])
        return _State(task, episode, jnp.int32(0), place), self.observations[task, place]

    def step(
        self, state: _State, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[_State, Outcome]:
        row = state.task, state.place, action
        place = _pick(_cumulative(self.transitions)[row], jax.random.uniform(key))
        terminated = self.terminal[place]
        truncated = self.time_limit is not None and state.time + 1 >= self.time_limit
        return replace(state, place=place, time=state.time + 1), Outcome(
            self.observations[state.task, place],
            self.rewards[(*row, place)],
            terminated,
            truncated,
            info={"task": state.task},
            task_ended=(terminated | truncated) & (state.episode == self.episodes_per_task - 1),
        )

    def _joint(self, policy: Any) -> np.ndarray:
        """P(a, s′ | task, s)."""
        policy = 1 / self.num_actions if policy is None else policy
        policy = as_probabilities("policy", as_table("policy", policy, self.transitions.shape[1:3]))
        chances = policy[:, :, None] * np.asarray(self.transitions, np.float64)
        return chances / chances.sum(axis=(2, 3), keepdims=True)  # Undo float32's rounding.


def _cumulative(chances: Float[Array, "*rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    """Running sums that end at exactly 1, so that rounding cannot pick an impossible outcome."""
    sums = jnp.cumsum(chances, axis=-1)
    return jnp.where(sums >= sums[..., -1:], 1.0, sums)


def _pick(cumulative: Float[Array, " outcomes"], draw: Float[Array, ""]) -> Int[Array, ""]:
    return (cumulative <= draw).sum(dtype=jnp.int32)
