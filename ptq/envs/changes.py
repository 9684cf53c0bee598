"""The ways in which a regime can change a game. `ChangingRules` applies them."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size, as_table
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment
from ptq.envs.parameters import exposed, full_name, is_whole_number, require_effect, with_value
from ptq.features.layout import Scalar, extras_by_start


class AbstractChange(eqx.Module):
    """One thing that a regime decides. Its *rule* is an array, drawn once for each regime.

    A subclass writes `draw`, or `rule` if the regime's number matters. It then writes whichever of
    `action`, `obs`, `reward` and `simulator` it changes.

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

    def prepare(self, env: AbstractEnvironment) -> AbstractEnvironment:
        """The environment, made ready for this change. It is called once, before `check`."""
        return env

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Shaped[Array, "..."]:
        """A random rule."""
        raise ConfigError(f"{type(self).__name__} must have the method draw, or the method rule")

    def rule(
        self, env: AbstractEnvironment, regime: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, "..."]:
        """The rule of the regime of this number. By default it is `draw`'s."""
        return self.draw(env, key)

    def simulator(self, env: AbstractEnvironment, rule: Array) -> AbstractEnvironment:
        """The environment that takes the step or starts the episode."""
        return env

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
    """A regime decides what each action does.

    For discrete actions, its rule holds the game's action for each, and any action mask follows it.
    For continuous actions, its rule is a matrix that permutes the axes and reverses some of them.

    Args:
        kept: Actions, or axes, that keep their meaning.
    """

    kept: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, kept: Sequence[Size] = ()) -> None:
        self.kept = tuple(as_size("kept", action, low=0) for action in kept)

    def check(self, env: AbstractEnvironment) -> None:
        for action in self.kept:
            as_size("kept", action, low=0, high=env.num_actions - 1)
        if env.num_actions - len(set(self.kept)) < (1 if env.continuous else 2):
            raise ConfigError("ShuffledActions needs two actions that are not kept, or one axis")

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Shaped[Array, "..."]:
        actions = np.arange(env.num_actions, dtype=np.int32)
        free = np.setdiff1d(actions, np.array(self.kept, np.int32))
        order = jnp.asarray(actions).at[free].set(jax.random.permutation(key, free))
        if not env.continuous:
            return order
        sign_key = jax.random.split(key, 3)[2]  # `permutation` splits off the first two itself.
        signs = jax.random.rademacher(sign_key, (len(free),), jnp.float32)
        signs = jnp.ones(len(actions), jnp.float32).at[free].set(signs)
        # `where`, since a product would give −0, and equal rules must have equal bits.
        return jnp.where(order[:, None] == actions, signs[:, None], 0.0)

    def action(self, env: AbstractEnvironment, rule: Array, action: Any) -> Shaped[Array, "..."]:
        return (rule * action).sum(axis=1) if env.continuous else rule[action]

    def obs(self, env: AbstractEnvironment, rule: Array, obs: Array) -> Shaped[Array, "..."]:
        if not env.layout.action_mask:
            return obs
        mask_at = np.array(env.layout.action_mask)
        return obs.at[mask_at].set(obs[mask_at][rule])


class WeakenedJoint(AbstractChange):
    """Each regime but the first weakens one axis of a continuous action, taking the axes in turn.

    Its rule holds a factor for each axis. The simulator receives the scaled action, so any control
    cost falls with it.

    Args:
        strength: The factor of the weakened axis.
    """

    strength: Float[Array, ""]

    def __init__(self, strength: ArrayLike = 0.3) -> None:
        self.strength = as_rate("strength", strength, high=1)

    def check(self, env: AbstractEnvironment) -> None:
        if not env.continuous:
            raise ConfigError(
                "WeakenedJoint scales a continuous action, and these actions are discrete: choose "
                "a task with continuous actions, and an agent for them such as TD3"
            )

    def rule(
        self, env: AbstractEnvironment, regime: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> Float[Array, " axes"]:
        regime = jnp.asarray(regime)
        is_weak = (regime > 0) & (jnp.arange(env.num_actions) == (regime - 1) % env.num_actions)
        return jnp.where(is_weak, self.strength, 1.0)

    def action(self, env: AbstractEnvironment, rule: Array, action: Any) -> Float[Array, " axes"]:
        return rule * jnp.clip(action, -1, 1)


class ChangedParameter(AbstractChange):
    """A regime decides a parameter of the simulator, such as its gravity. Its rule is the value.

    Args:
        parameter: Its name, as `Drifting` takes it.
        values: The value in regime 0, in regime 1 and so on. They repeat if there are more regimes.

    Example:
        ```python
        gravity = ptq.envs.ChangedParameter("g", [10.0, 5.0, 15.0])
        pendulum = ptq.envs.make_continuous("Pendulum-v1")
        env = ptq.envs.ChangingRules(pendulum, [gravity], num_regimes=3, key=jax.random.key(0))
        ```
    """

    parameter: str = eqx.field(static=True)
    values: tuple[float, ...] = eqx.field(static=True)

    def __init__(self, parameter: str, values: Sequence[float | int]) -> None:
        count = as_size("the number of values", len(values))
        self.parameter = parameter
        self.values = tuple(float(value) for value in values)
        as_table("values", self.values, (count,))

    def prepare(self, env: AbstractEnvironment) -> AbstractEnvironment:
        return exposed(env, self.parameter, least=min(self.values))

    def check(self, env: AbstractEnvironment) -> None:
        require_effect(env, full_name(env, self.parameter), like=self._table(env)[0])

    def rule(
        self, env: AbstractEnvironment, regime: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> Shaped[Array, ""]:
        return self._table(env)[jnp.asarray(regime) % len(self.values)]

    def simulator(self, env: AbstractEnvironment, rule: Array) -> AbstractEnvironment:
        return with_value(env, full_name(env, self.parameter), rule)

    def _table(self, env: AbstractEnvironment) -> Shaped[Array, " values"]:
        """Whole numbers, if both the parameter and the values are."""
        is_whole = is_whole_number(env, full_name(env, self.parameter))
        is_whole &= all(value.is_integer() for value in self.values)
        return jnp.array(self.values, jnp.int32 if is_whole else jnp.float32)


class ObservationOffset(AbstractChange):
    """Each regime but the first adds a fixed offset to the observation, drawn from N(0, scale²).

    Its rule is the offset. Only the real values outside the grid are shifted.

    Args:
        scale: The offset's standard deviation.
    """

    scale: Float[Array, ""]

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self.scale = as_rate("scale", scale)

    def check(self, env: AbstractEnvironment) -> None:
        if not _real_values(env).any():
            raise ConfigError(
                "ObservationOffset shifts real values, and this observation has only a grid or "
                "categories: choose another change, such as of the actions"
            )

    def rule(
        self, env: AbstractEnvironment, regime: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> Float[Array, " obs"]:
        offset = self.scale * jax.random.normal(key, (env.obs_size,), jnp.float32)
        return jnp.where((jnp.asarray(regime) > 0) & _real_values(env), offset, 0.0)

    def obs(self, env: AbstractEnvironment, rule: Array, obs: Array) -> Float[Array, " obs"]:
        return obs + rule


def _real_values(env: AbstractEnvironment) -> Bool[np.ndarray, " obs"]:
    """Not bytes, since a replay buffer may store those in a type that could not hold an offset."""
    is_real = np.zeros(env.obs_size, bool)
    for start, field in extras_by_start(env.layout).items():
        is_real[start] = isinstance(field, Scalar) and not field.is_byte
    return is_real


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
