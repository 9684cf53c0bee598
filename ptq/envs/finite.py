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
    place: Int[Array, ""]  # The MDP's state, s.


class FiniteTasks(AbstractEnvironment):
    """A sequence of finite MDPs, each for some episodes, with announced task boundaries.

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

    Example:
        ```python
        # Two states and one action, which leads to the terminal state. It pays 1, and later −1.
        env = ptq.envs.FiniteTasks(
            transitions=[[[0, 1]], [[0, 1]]],
            rewards=np.reshape([1, -1], (2, 1, 1, 1)),
            observations=np.eye(2),
            start=[1, 0],
            episodes_per_task=10,
            terminal=[False, True],
        )
        ```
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
        tasks = max(len(table) if np.ndim(table) == 4 else 1 for table in (transitions, rewards))
        states, actions = np.shape(transitions)[-3:-1]
        shape = (tasks, states, actions, states)

        terminal = as_table("terminal", terminal, (states,)).astype(bool)
        self.terminal = jnp.asarray(terminal)
        absorbing = terminal[:, None, None]

        transitions = as_table("transitions", transitions, shape)
        self_loops = np.eye(states)[:, None]
        transitions = np.where(absorbing, self_loops, transitions)
        self.transitions = jnp.asarray(as_probabilities("transitions", transitions), jnp.float32)

        rewards = as_table("rewards", rewards, shape)
        self.rewards = jnp.asarray(np.where(absorbing, 0.0, 1.0) * rewards, jnp.float32)

        obs_size = np.shape(observations)[-1]
        observations = as_table("observations", observations, (tasks, states, obs_size))
        self.observations = jnp.asarray(observations, jnp.float32)

        start = as_table("start", start, (tasks, states))
        self.start = jnp.asarray(as_probabilities("start", start), jnp.float32)

        if task_probs is None:
            self.task_probs = None
        else:
            task_probs = as_table("task_probs", task_probs, (tasks,))
            self.task_probs = jnp.asarray(as_probabilities("task_probs", task_probs), jnp.float32)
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
        """R[task, s, a] = Σ_s′ P(s′ | task, s, a) · r(task, s, a, s′)."""
        return (self.transitions * self.rewards).sum(axis=-1)

    def matrices(self, policy: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """P[task, s, s′] and the expected R[task, s] under `policy[s, a]`, by default uniform."""
        joint = self._joint(policy)
        transitions = joint.sum(axis=2)
        rewards = (joint * np.asarray(self.rewards)).sum(axis=(2, 3))
        return transitions, rewards

    def under(self, policy: Any = None) -> "FiniteTasks":
        """The same tasks with one action, which follows `policy`. Its values are state values."""
        joint = self._joint(policy)
        transitions = joint.sum(axis=2, keepdims=True)
        # The mean reward of the actions that lead from s to s′, each weighted by its probability.
        weighted = (joint * np.asarray(self.rewards)).sum(axis=2, keepdims=True)
        rewards = np.divide(
            weighted, transitions, out=np.zeros_like(weighted), where=transitions > 0
        )
        return replace(self, transitions=jnp.float32(transitions), rewards=jnp.float32(rewards))

    def seen_through(self, *features: AbstractFeatures) -> "FiniteTasks":
        """The same tasks, whose observation is these features of the old one, side by side.

        Features that are looked up cost a sweep far less than ones that it must compute.
        """
        tables = [jax.vmap(jax.vmap(feature))(self.observations) for feature in features]
        return replace(self, observations=jnp.concatenate(tables, axis=-1))

    def held_tasks(self) -> tuple["FiniteTasks", ...]:
        certainties = jnp.eye(len(self.start), dtype=jnp.float32)
        return tuple(replace(self, task_probs=chances) for chances in certainties)

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        # As if the last episode of the last task had just ended, so that the first task follows.
        before_start = _State(
            task=jnp.int32(len(self.start) - 1),
            episode=jnp.int32(self.episodes_per_task - 1),
            time=jnp.int32(0),
            place=jnp.int32(0),
        )
        return self.next_episode(before_start, key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        draws = jax.random.uniform(key, (2,))  # One for the task, and one for the first state.
        episode = (state.episode + 1) % self.episodes_per_task
        if self.task_probs is None:
            next_task = (state.task + 1) % len(self.start)
        else:
            next_task = _sample(_cumulative(self.task_probs), draws[0])
        task = jnp.where(episode == 0, next_task, state.task)
        place = _sample(_cumulative(self.start)[task], draws[1])
        state = _State(task=task, episode=episode, time=jnp.int32(0), place=place)
        return state, self.observations[task, place]

    def step(
        self, state: _State, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[_State, Outcome]:
        # Summing the whole table before indexing it lets XLA move the sum out of the loop.
        cumulative = _cumulative(self.transitions)[state.task, state.place, action]
        place = _sample(cumulative, jax.random.uniform(key))
        time = state.time + 1
        terminated = self.terminal[place]
        truncated = False if self.time_limit is None else time >= self.time_limit
        last_episode = state.episode == self.episodes_per_task - 1
        outcome = Outcome(
            obs=self.observations[state.task, place],
            reward=self.rewards[state.task, state.place, action, place],
            terminated=terminated,
            truncated=truncated,
            info={"task": state.task},
            task_ended=(terminated | truncated) & last_episode,
        )
        return replace(state, place=place, time=time), outcome

    def _joint(self, policy: Any) -> np.ndarray:
        """P(a, s′ | task, s)."""
        if policy is None:
            policy = 1 / self.num_actions
        policy = as_table("policy", policy, self.transitions.shape[1:3])
        policy = as_probabilities("policy", policy)
        joint = policy[:, :, None] * np.asarray(self.transitions, np.float64)
        return joint / joint.sum(axis=(2, 3), keepdims=True)  # Undo float32's rounding.


def _cumulative(probabilities: Float[Array, "*rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    """Running sums that end at exactly 1, so that rounding cannot pick an impossible outcome."""
    sums = jnp.cumsum(probabilities, axis=-1)
    return jnp.where(sums >= sums[..., -1:], 1.0, sums)


def _sample(cumulative: Float[Array, " outcomes"], draw: Float[Array, ""]) -> Int[Array, ""]:
    """The first outcome whose running sum is above a uniform draw: the count of those before it."""
    return (cumulative <= draw).sum(dtype=jnp.int32)
