"""The ways in which a regime can change a game. `ChangingRules` applies them."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment


class AbstractChange(eqx.Module):
    """One thing that a regime decides. Its *rule* is an array, drawn once for each regime.

    A subclass writes `draw`, and whichever of `action`, `obs` and `reward` it changes.

    Example:
        ```python
        class ScaledRewards(ptq.envs.AbstractChange):
            def draw(self, env, key):
                return jax.random.uniform(key, minval=0.5, maxval=2.0)

            def reward(self, env, rule, reward, achieved):
                return rule * reward
        ```
    """

    def check(self, env: AbstractEnvironment) -> None:
        """Raise `ConfigError` if the environment is not of the right kind."""

    @abc.abstractmethod
    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Shaped[Array, "..."]:
        """A regime's rule."""

    def action(self, env: AbstractEnvironment, rule: Array, action: Any) -> Any:
        """The game's action, from the agent's."""
        return action

    def obs(self, env: AbstractEnvironment, rule: Array, obs: Array) -> Shaped[Array, "..."]:
        """The agent's observation, from the game's."""
        return obs

    def reward(
        self,
        env: AbstractEnvironment,
        rule: Array,
        reward: Float[Array, ""],
        achieved: Bool[Array, " achievements"],
    ) -> Float[Array, ""]:
        """The agent's reward, from the game's and the achievements that this step unlocked."""
        return reward


class ShuffledActions(AbstractChange):
    """A regime decides what each action does. Its rule holds the game's action for each.

    Args:
        kept: Actions that keep their meaning.
    """

    kept: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, kept: Sequence[Size] = ()) -> None:
        self.kept = tuple(as_size("kept", action, low=0) for action in kept)

    def check(self, env: AbstractEnvironment) -> None:
        if env.continuous:
            raise ConfigError("ShuffledActions is for discrete actions, and these are continuous")
        for action in self.kept:
            as_size("kept", action, low=0, high=env.num_actions - 1)
        if env.num_actions - len(set(self.kept)) < 2:
            raise ConfigError("ShuffledActions needs two actions that are not kept")

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Int[Array, " actions"]:
        actions = np.arange(env.num_actions, dtype=np.int32)
        free = np.setdiff1d(actions, np.array(self.kept, np.int32))
        return jnp.asarray(actions).at[free].set(jax.random.permutation(key, free))

    def action(self, env: AbstractEnvironment, rule: Array, action: Any) -> Int[Array, ""]:
        return rule[action]


class ShuffledChannels(AbstractChange):
    """A regime decides which channel of the grid shows which level of a one-hot field.

    Its rule holds the game's channel for each that the agent sees.

    Attributes:
        field: The name of a field of the layout's cells.
    """

    field: str = eqx.field(static=True)

    def check(self, env: AbstractEnvironment) -> None:
        env.layout.channels_of(self.field)

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Int[Array, " channels"]:
        own = np.array(env.layout.channels_of(self.field), np.int32)
        channels = jnp.arange(env.layout.grid_shape[2], dtype=jnp.int32)
        return channels.at[own].set(jax.random.permutation(key, own))

    def obs(self, env: AbstractEnvironment, rule: Array, obs: Array) -> Shaped[Array, " obs"]:
        grid, extras = jnp.split(obs, [math.prod(env.layout.grid_shape)])
        cells = grid.reshape(-1, len(rule))
        return jnp.concatenate([cells[:, rule].ravel(), extras])


class CostlyAchievements(AbstractChange):
    """A regime decides which achievements earn 2 less, so that one with a reward of 1 gives −1.

    Its rule is a mask over the environment's `achievements`. Other rewards stay as they are.

    Args:
        count: How many are costly. By default a third, to the nearest whole number.
    """

    count: int | None = eqx.field(static=True)

    def __init__(self, count: Size | None = None) -> None:
        self.count = None if count is None else as_size("count", count)

    def check(self, env: AbstractEnvironment) -> None:
        total = len(env.achievements)
        if not 0 < self._count(env) < total:
            raise ConfigError(
                f"CostlyAchievements cannot choose {self._count(env)} of {total} achievements: "
                "some must be costly, and some not"
            )

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Bool[Array, " achievements"]:
        return jax.random.permutation(key, len(env.achievements)) < self._count(env)

    def reward(
        self,
        env: AbstractEnvironment,
        rule: Array,
        reward: Float[Array, ""],
        achieved: Bool[Array, " achievements"],
    ) -> Float[Array, ""]:
        return reward - 2 * (rule & achieved).sum(dtype=jnp.float32)

    def _count(self, env: AbstractEnvironment) -> int:
        return round(len(env.achievements) / 3) if self.count is None else self.count
