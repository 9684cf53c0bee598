"""An environment in which a parameter changes gradually."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq._core.arrays import dotted, is_array
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.drifts import MOST_STEPS, AbstractDrift, Ramp
from ptq.envs.effects import has_effect
from ptq.envs.gymnax import games
from ptq.envs.wrappers import _AbstractWrapper
from ptq.optim.schedule import AbstractSchedule

_LEVELS = 5  # Of the parameter, in `held_tasks`.


class DriftState(eqx.Module):
    """The wrapped environment's state, the clock, and the parameter's value."""

    inner: Any
    steps: Int[Array, ""]
    value: Float[Array, ""]


class Drifting(_AbstractWrapper):
    """Moves one parameter of an environment a little at each step, across its episodes.

    The agent is not told. The outcome's `info` holds the step's value as `drift`. Its `held_tasks`
    are five evenly spaced values, from the least to the greatest.

    The parameters that gymnax derives from it follow, as CartPole's `total_mass` follows its
    `masscart`. A parameter that the environment never reads is refused.

    Args:
        env: The environment.
        parameter: The name of a number among its fields, at any depth, such as `gravity` among
            gymnax's parameters. Where several have that name, give more of the dotted path.
        path: A `Ramp`, `Wave` or `RandomWalk`, or a schedule such as `ptq.LinearSchedule`. Its
            steps are those of each environment.
        whole: Round the value, for a parameter that counts or indexes.

    Example:
        ```python
        pole = ptq.envs.make("CartPole-v1")
        env = ptq.envs.Drifting(pole, "gravity", ptq.envs.Wave(5.0, 20.0, period=100_000))
        ```
    """

    env: AbstractEnvironment
    parameter: str = eqx.field(static=True)
    path: AbstractDrift | AbstractSchedule
    whole: bool = eqx.field(static=True)
    derives: bool = eqx.field(static=True, default=False)  # False in a stored run without it.

    def __init__(
        self,
        env: AbstractEnvironment,
        parameter: str,
        path: AbstractDrift | AbstractSchedule,
        *,
        whole: bool = False,
    ) -> None:
        self.env = env
        self.parameter = _full_name(env, parameter)
        self.path = path
        self.whole = whole
        self.derives = True
        if not has_effect(self._at, jnp.float32(1)):
            raise ConfigError(
                f"{self.parameter} has no effect on the steps of this environment, so it cannot "
                "drift"
            )

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    def held_tasks(self) -> tuple[AbstractEnvironment, ...]:
        tasks = super().held_tasks()
        if tasks[0] is not self:  # The logs' `task` is then the inner environment's.
            return tasks
        path = self.path
        ends = (path.start, path.end) if isinstance(path, AbstractSchedule) else path.ends()
        low, high = sorted(float(end) for end in ends)
        levels = np.linspace(low, high, _LEVELS).tolist()
        return tuple(replace(self, path=Ramp({0: level})) for level in levels)

    def reset(self, key: PRNGKeyArray) -> tuple[DriftState, Shaped[Array, "..."]]:
        value = self.path(0) if isinstance(self.path, AbstractSchedule) else self.path.first()
        inner, obs = self._at(value).reset(key)
        return DriftState(inner=inner, steps=jnp.int32(0), value=value), obs

    def next_episode(
        self, state: DriftState, key: PRNGKeyArray
    ) -> tuple[DriftState, Shaped[Array, "..."]]:
        inner, obs = self._at(state.value).next_episode(state.inner, key)
        return replace(state, inner=inner), obs

    def step(
        self, state: DriftState, action: Action, key: PRNGKeyArray
    ) -> tuple[DriftState, Outcome]:
        inner, outcome = self._at(state.value).step(state.inner, action, key)
        steps = jnp.minimum(state.steps, MOST_STEPS - 1) + 1  # The clock stops, and does not wrap.
        if isinstance(self.path, AbstractSchedule):
            value = self.path(steps)
        else:
            value = self.path.next(state.value, steps)
        outcome = replace(outcome, info=outcome.info | {"drift": state.value})
        return DriftState(inner=inner, steps=steps, value=value), outcome

    def _at(self, value: Float[Array, ""]) -> AbstractEnvironment:
        """The environment with this value of the parameter."""

        def set_value(path: Any, leaf: Any) -> Any:
            if dotted(path) != self.parameter:
                return leaf
            return jnp.round(value).astype(jnp.int32) if self.whole else value

        env = jax.tree.map_with_path(set_value, self.env)
        return _with_derived(env, self.parameter) if self.derives else env


def _with_derived(env: AbstractEnvironment, parameter: str) -> AbstractEnvironment:
    """The environment in which the gymnax parameters that are worked out from this one follow."""
    owner, _, name = parameter.rpartition(".")

    def is_owner(path: Any, node: Any) -> bool:
        return dotted(path) == owner

    def derive(path: Any, node: Any) -> Any:
        return games.with_derived(node, changed={name}) if is_owner(path, node) else node

    return jax.tree.map_with_path(derive, env, is_leaf=is_owner, is_leaf_takes_path=True)


def _full_name(env: AbstractEnvironment, parameter: str) -> str:
    """The dotted path of the one number whose path ends so."""
    names = [dotted(path) for path, leaf in jax.tree.leaves_with_path(env) if _is_number(leaf)]
    matches = [name for name in names if f".{name}".endswith(f".{parameter}")]
    if parameter in names:
        return parameter
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ConfigError(f"{parameter} may mean {' or '.join(matches)}: give one of those")
    raise ConfigError(
        f"{type(env).__name__} has no number named {parameter} that can change while it runs; "
        f"it has {', '.join(names) or 'none'}"
    )


def _is_number(leaf: Any) -> bool:
    if is_array(leaf):
        return leaf.shape == () and jnp.issubdtype(leaf.dtype, jnp.number)
    return type(leaf) in (int, float)
