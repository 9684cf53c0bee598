"""The image MDP of Anand and Precup (2026), section 7."""

import hashlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.envs.sequence import TaskSequence
from ptq.features.layout import Layout, Scalar, image_layout


class _Ring(AbstractEnvironment):
    """One task, whose observation is the state's number."""

    num_actions: int = eqx.field(static=True)
    shift: int = eqx.field(static=True)

    @property
    def layout(self) -> Layout:
        return Layout(extras=(Scalar("state", self.num_actions),))

    def reset(self, key: PRNGKeyArray) -> tuple[Int[Array, ""], Int[Array, "1"]]:
        return jnp.int32(0), jnp.zeros(1, jnp.int32)

    def step(
        self, state: Int[Array, ""], action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Int[Array, ""], Outcome]:
        move_key, noise_key = jax.random.split(key)
        correct = action == (state + self.shift) % self.num_actions
        advances = jax.random.uniform(move_key) < jnp.where(correct, 0.8, 0.2)
        state = jnp.where(advances, state + 1, state) % self.num_actions
        reward = jnp.where(correct, 1.0, -0.3) + 0.01 * jax.random.normal(noise_key)
        return state, Outcome(obs=state[None], reward=reward)


class ImageMDP(AbstractEnvironment):
    """A ring of states, each seen as a random image from its own pool. It never ends.

    There are as many actions as states. In task p and state s, action (s + p) mod states earns 1
    and advances with probability 0.8. Any other earns −0.3 and advances with probability 0.2.
    Rewards have Gaussian noise of σ = 0.01. With five states, a random policy earns −0.04 a step,
    and the best one under ε = 0.2 earns 0.792.

    Args:
        images: Bytes, as `[states, pool, rows, columns, channels]`. An observation is one of them,
            flattened and divided by 255.
        steps_per_task: Steps of each environment between switches.
        num_tasks: Tasks, which cycle in order.
        announced: Set `task_ended` before each switch.

    Example:
        ```python
        cifar = ptq.data.load_images()
        env = ptq.envs.ImageMDP(cifar.pools(size=100), steps_per_task=10_000)
        ```
    """

    tasks: TaskSequence
    images: UInt8[Array, "states pool obs"]
    layout: Layout = eqx.field(static=True)
    digest: str = eqx.field(static=True)  # So that a resume on other images is refused.

    def __init__(
        self,
        images: Any,
        steps_per_task: Size | float = 100_000,
        num_tasks: Size = 3,
        *,
        announced: bool = False,
    ) -> None:
        images = np.ascontiguousarray(images)
        if images.ndim != 5 or images.dtype != np.uint8 or not images.size:
            raise ConfigError(
                "images must be uint8[states, pool, rows, columns, channels], "
                f"got {images.dtype}{list(images.shape)}"
            )
        states, pool, rows, columns, channels = images.shape
        num_tasks = as_size("num_tasks", num_tasks, high=states)
        rings = [
            _Ring(num_actions=states, shift=shift)  # pyright: ignore[reportCallIssue]
            for shift in range(num_tasks)
        ]
        self.tasks = TaskSequence(rings, steps_per_task, announced=announced, restart=False)
        self.images = jnp.asarray(images.reshape(states, pool, -1))
        self.layout = image_layout(rows=rows, columns=columns, channels=channels)
        self.digest = hashlib.sha256(images.data).hexdigest()[:16]

    @property
    def num_actions(self) -> int:
        return self.tasks.num_actions

    @property
    def episodic(self) -> bool:
        return False

    def held_tasks(self) -> tuple["ImageMDP", ...]:
        return tuple(replace(self, tasks=task) for task in self.tasks.held_tasks())

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        state, ring_obs = self.tasks.reset(key)
        return state, self._draw_image(ring_obs, key)

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        state, ring_obs = self.tasks.next_episode(state, key)
        return state, self._draw_image(ring_obs, key)

    def step(
        self, state: Any, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]:
        step_key, image_key = jax.random.split(key)
        state, outcome = self.tasks.step(state, action, step_key)
        return state, replace(outcome, obs=self._draw_image(outcome.obs, image_key))

    def _draw_image(self, ring_obs: Float[Array, "1"], key: PRNGKeyArray) -> Float[Array, " obs"]:
        """A random image from the pool of the state that the ring is in."""
        index = jax.random.randint(key, (), minval=0, maxval=self.images.shape[1])
        ring_state = ring_obs[0].astype(jnp.int32)
        return self.images[ring_state, index].astype(jnp.float32) / 255
