"""Environments that change another one."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.features.layout import Layout, OneHot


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
    def on_host(self) -> bool:
        return self.env.on_host

    def pool_size(self, num_envs: int) -> int:
        return self.env.pool_size(num_envs)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        return self.env.score(means)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        return self._begin(*self.env.reset(key))

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        return self._begin(*self.env.next_episode(state[0], key))

    def _begin(self, state: Any, obs: Shaped[Array, "..."]) -> tuple[Any, Shaped[Array, "..."]]:
        return (state, jnp.int32(0)), obs


class StickyActions(_AbstractWrapper):
    """With some probability, the last action taken is repeated in place of the chosen one.

    Before an episode's first step, the last action counts as 0. The agent is not told.
    """

    env: AbstractEnvironment
    probability: Float[Array, ""]

    def __init__(self, env: AbstractEnvironment, probability: ArrayLike = 0.1) -> None:
        if env.continuous:
            raise ConfigError("sticky actions are for numbered actions, and these are continuous")
        self.env, self.probability = env, as_rate("probability", probability, high=1)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        key, draw_key = jax.random.split(key)
        sticks = jax.random.uniform(draw_key) < self.probability
        action = jnp.where(sticks, state[1], jnp.asarray(action, jnp.int32))
        state, outcome = self.env.step(state[0], action, key)
        return (state, action), outcome


class TimeLimit(_AbstractWrapper):
    """Truncates episodes after `steps` steps."""

    env: AbstractEnvironment
    steps: int = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment, steps: Size) -> None:
        self.env, self.steps = env, as_size("steps", steps, high=2**31 - 1)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, outcome = self.env.step(state[0], action, key)
        cut = (state[1] + 1 >= self.steps) & ~outcome.terminated
        return (inner, state[1] + 1), replace(outcome, truncated=outcome.truncated | cut)


class FrameStack(_AbstractWrapper):
    """Observes the last `frames` observations, with zeros for those before the episode.

    Each value is replaced by its last `frames` values, oldest first, so a grid gains channels.
    """

    env: AbstractEnvironment
    frames: int = eqx.field(static=True)

    def __init__(self, env: AbstractEnvironment, frames: Size = 4) -> None:
        self.env, self.frames = env, as_size("frames", frames)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    @property
    def layout(self) -> Layout:
        def stacked(fields: tuple[Any, ...]) -> tuple[Any, ...]:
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

        own = self.env.layout
        return Layout(own.rows, own.columns, stacked(own.cell), stacked(own.extras))

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        inner, outcome = self.env.step(state[0], action, key)
        stack = jnp.concatenate([state[1][:, 1:], outcome.obs.reshape(-1, 1)], axis=1)
        return (inner, stack), replace(outcome, obs=stack.ravel())

    def _begin(self, state: Any, obs: Shaped[Array, "..."]) -> tuple[Any, Shaped[Array, "..."]]:
        stack = jnp.pad(obs.reshape(-1, 1), ((0, 0), (self.frames - 1, 0)))
        return (state, stack), stack.ravel()
