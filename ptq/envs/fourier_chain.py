"""The paper's 1D prediction chain."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.features.layout import Layout, Scalar

_PERSISTENCE = 0.25
_NOISE = 2.0  # The paper's N(0, 2.0), read as a standard deviation.


class _State(eqx.Module):
    weight: Float[Array, ""]
    episode: Int[Array, ""]  # Within the task.
    place: Int[Array, ""]


class FourierChain(AbstractEnvironment):
    """A chain that is walked from left to right, with one action (Anand and Precup, 2026, §4.1).

    State s is seen as φ₁ = cos(πx) and φ₂ = cos(3πx), for x = s / (states − 1). The rewards make
    its value exactly φ₁ + w·φ₂. At each task boundary, which is announced,

        w ← 0.25·w + N(0, 2²)

    starting from 0 before the first task. The outcome's `info` holds w as `weight`.

    Args:
        episodes_per_task: Episodes between boundaries.
        num_states: The steps in an episode.
        gamma: The discount for which the values are exact.
    """

    cheap_reset: ClassVar[bool] = True
    gamma: Float[Array, ""]
    episodes_per_task: int = eqx.field(static=True)
    num_states: int = eqx.field(static=True)

    def __init__(
        self, episodes_per_task: Size = 75, num_states: Size = 20, gamma: ArrayLike = 0.9
    ) -> None:
        self.episodes_per_task = as_size("episodes_per_task", episodes_per_task)
        self.num_states = as_size("num_states", num_states, low=2)
        self.gamma = as_rate("gamma", gamma, high=1)

    @property
    def num_actions(self) -> int:
        return 1

    @property
    def layout(self) -> Layout:
        names = ("first_order", "third_order")
        return Layout(extras=tuple(Scalar(name, levels=201, step=0.01, low=-1.0) for name in names))

    @property
    def features(self) -> Float[Array, "states 2"]:
        """φ₁ and φ₂ of every state."""
        return jax.vmap(self._observe)(jnp.arange(self.num_states))

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, "2"]]:
        last_episode = jnp.int32(self.episodes_per_task - 1)
        before_start = _State(weight=jnp.float32(0), episode=last_episode, place=jnp.int32(0))
        return self.next_episode(before_start, key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, "2"]]:
        episode = (state.episode + 1) % self.episodes_per_task
        redrawn = _PERSISTENCE * state.weight + _NOISE * jax.random.normal(key)
        weight = jnp.where(episode == 0, redrawn, state.weight)
        place = jnp.int32(0)
        return _State(weight=weight, episode=episode, place=place), self._observe(place)

    def step(
        self, state: _State, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[_State, Outcome]:
        place = state.place + 1
        terminated = place == self.num_states
        obs = jnp.where(terminated, 0.0, self._observe(place))
        # r = V(s) − γ·V(s′), and the terminal state's features are 0.
        first, third = self._observe(state.place) - self.gamma * obs
        outcome = Outcome(
            obs=obs,
            reward=first + state.weight * third,
            terminated=terminated,
            info={"weight": state.weight},
            task_ended=terminated & (state.episode == self.episodes_per_task - 1),
        )
        return replace(state, place=place), outcome

    def _observe(self, place: Int[Array, ""]) -> Float[Array, "2"]:
        return jnp.cos(jnp.pi * jnp.array([1.0, 3.0]) * place / (self.num_states - 1))
