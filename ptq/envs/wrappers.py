"""Environments that change another one."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._checks import Size, as_rate, as_size
from ptq._trees import replace
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.features.layout import Layout


class _AbstractWrapper(AbstractEnvironment):
    """The state is the wrapped environment's, and one number that is 0 when an episode starts."""

    env: eqx.AbstractVar[AbstractEnvironment]

    @property
    def layout(self) -> Layout:
        return self.env.layout

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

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
        state, obs = self.env.reset(key)
        return (state, jnp.int32(0)), obs

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        state, obs = self.env.next_episode(state[0], key)
        return (state, jnp.int32(0)), obs


class StickyActions(_AbstractWrapper):
    """With some probability, the last action taken is repeated in place of the chosen one.

    Before an episode's first step, the last action counts as 0. The agent is not told.
    """

    env: AbstractEnvironment
    probability: Float[Array, ""]

    def __init__(self, env: AbstractEnvironment, probability: ArrayLike = 0.1) -> None:
        self.env, self.probability = env, as_rate("probability", probability, high=1)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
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

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
        inner, outcome = self.env.step(state[0], action, key)
        cut = (state[1] + 1 >= self.steps) & ~outcome.terminated
        return (inner, state[1] + 1), replace(outcome, truncated=outcome.truncated | cut)
