"""Environments that change another one."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.branches import on_cpu
from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.features.layout import Layout, OneHot, with_mask_at


class _AbstractWrapper(AbstractEnvironment):
    """The state is the wrapped environment's and an array, by default a number that starts at 0."""

    env: eqx.AbstractVar[AbstractEnvironment]

    @property
    def layout(self) -> Layout:
        return self.env.layout

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    @property
    def continuous(self) -> bool:
        return self.env.continuous

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.env.action_names

    @property
    def achievements(self) -> tuple[str, ...]:
        return self.env.achievements

    @property
    def max_return(self) -> float | None:
        return self.env.max_return

    @property
    def task_max_returns(self) -> tuple[float | None, ...]:
        return self.env.task_max_returns

    @property
    def on_host(self) -> bool:
        return self.env.on_host

    def pool_size(self, num_envs: int) -> int:
        return self.env.pool_size(num_envs)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        return self.env.score(means)

    def held_tasks(self) -> tuple[AbstractEnvironment, ...]:
        tasks = self.env.held_tasks()
        if tasks[0] is self.env:
            return (self,)
        return tuple(replace(self, env=task) for task in tasks)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        inner, obs = self.env.reset(key)
        return self._begin(inner, obs)

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        inner, _ = state
        inner, obs = self.env.next_episode(inner, key)
        return self._begin(inner, obs)

    def _always_restarts(self) -> bool:
        return not on_cpu() and self.env._always_restarts()

    def _begin(self, inner: Any, obs: Shaped[Array, "..."]) -> tuple[Any, Shaped[Array, "..."]]:
        """The wrapper's first state and observation, from the wrapped environment's."""
        return (inner, jnp.int32(0)), obs


class StickyActions(_AbstractWrapper):
    """With some probability, the last action taken is repeated in place of the chosen one.

    Before an episode's first step, the last action counts as 0. The agent is not told.
    """

    env: AbstractEnvironment
    probability: Float[Array, ""]

    def __init__(self, env: AbstractEnvironment, probability: ArrayLike = 0.1) -> None:
        if env.continuous:
            raise ConfigError("sticky actions are for discrete actions, and these are continuous")
        if env.layout.action_mask:
            raise ConfigError("a sticky action may be illegal: drop it or the action mask")
        self.env = env
        self.probability = as_rate("probability", probability, high=1)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, last_action = state
        step_key, draw_key = jax.random.split(key)
        sticks = jax.random.uniform(draw_key) < self.probability
        action = jnp.where(sticks, last_action, jnp.asarray(action, jnp.int32))
        inner, outcome = self.env.step(inner, action, step_key)
        return (inner, action), outcome


class TimeLimit(_AbstractWrapper):
    """Truncates episodes after `steps` steps."""

    env: AbstractEnvironment
    steps: int = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment, steps: Size) -> None:
        self.env = env
        self.steps = as_size("steps", steps, high=2**31 - 1)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, time = state
        inner, outcome = self.env.step(inner, action, key)
        time = time + 1
        out_of_time = (time >= self.steps) & ~outcome.terminated
        return (inner, time), replace(outcome, truncated=outcome.truncated | out_of_time)


class FrameStack(_AbstractWrapper):
    """Observes the last `frames` observations, with zeros for those before the episode.

    Each value is replaced by its last `frames` values, oldest first, so a grid gains channels.
    """

    env: AbstractEnvironment
    frames: int = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment, frames: Size = 4) -> None:
        self.env = env
        self.frames = as_size("frames", frames)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    @property
    def layout(self) -> Layout:
        def stacked(fields: tuple[Any, ...]) -> tuple[Any, ...]:
            # Frames interleave with a one-hot field's levels, so each becomes a field of its own.
            single = [
                OneHot(f"{field.name} {level}", 1) if isinstance(field, OneHot) else field
                for field in fields
                for level in range(field.size)
            ]
            return tuple(
                dataclasses.replace(field, name=f"{field.name}, frame {frame}")
                for field in single
                for frame in range(self.frames)
            )

        layout = self.env.layout
        newest_mask = [(index + 1) * self.frames - 1 for index in layout.action_mask]
        layout = dataclasses.replace(
            layout, cell=stacked(layout.cell), extras=stacked(layout.extras)
        )
        return with_mask_at(layout, newest_mask)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, stack = state  # The stack is [obs, frames].
        inner, outcome = self.env.step(inner, action, key)
        stack = jnp.concatenate([stack[:, 1:], outcome.obs.reshape(-1, 1)], axis=1)
        return (inner, stack), replace(outcome, obs=stack.ravel())

    def _begin(self, inner: Any, obs: Shaped[Array, "..."]) -> tuple[Any, Shaped[Array, "..."]]:
        stack = jnp.pad(obs.reshape(-1, 1), ((0, 0), (self.frames - 1, 0)))
        return (inner, stack), stack.ravel()


class PeriodicReset(_AbstractWrapper):
    """Truncates the running episode at every multiple of `steps`, counted over the whole run.

    Some benchmarks do this, as they start each of the agent's rollouts with a new episode.
    """

    env: AbstractEnvironment
    steps: int = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment, steps: Size) -> None:
        self.env = env
        self.steps = as_size("steps", steps, high=2**31 - 1)

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        inner, time = state
        inner, obs = self.env.next_episode(inner, key)
        return (inner, time), obs

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, time = state
        inner, outcome = self.env.step(inner, action, key)
        time = (time + 1) % self.steps
        is_cut = (time == 0) & ~outcome.terminated
        return (inner, time), replace(outcome, truncated=outcome.truncated | is_cut)
