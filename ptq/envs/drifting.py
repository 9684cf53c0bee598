"""An environment in which a parameter changes gradually."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.drifts import MOST_STEPS, AbstractDrift, Ramp
from ptq.envs.parameters import exposed, full_name, require_effect, with_value
from ptq.envs.wrappers import _AbstractWrapper
from ptq.features.layout import Layout, Scalar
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
            gymnax's parameters, or one that `Gymnasium.with_parameter` takes. Where several have
            that name, give more of the dotted path.
        path: A `Ramp`, `Wave` or `RandomWalk`, or a schedule such as `ptq.LinearSchedule`. Its
            steps are those of each environment.
        whole: Round the value, for a parameter that counts or indexes.
        shown: Add the value to the observation, scaled to [0, 1], as for an oracle.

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
    shown: tuple[float, float] | None = eqx.field(static=True, default=None)  # The value's range.

    def __init__(
        self,
        env: AbstractEnvironment,
        parameter: str,
        path: AbstractDrift | AbstractSchedule,
        *,
        whole: bool = False,
        shown: bool = False,
    ) -> None:
        self.env = exposed(env, parameter, least=_ends(path)[0] if env.on_host else None)
        self.parameter = full_name(self.env, parameter)
        self.path = path
        self.whole = whole
        self.derives = True
        self.shown = _ends(path) if shown else None
        require_effect(self.env, self.parameter, like=self._typed(jnp.float32(1)))

    @property
    def layout(self) -> Layout:
        layout = self.env.layout
        if self.shown is None:
            return layout
        value = Scalar("drift", levels=101, step=0.01)
        return dataclasses.replace(layout, extras=(*layout.extras, value))

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    def held_tasks(self) -> tuple[AbstractEnvironment, ...]:
        tasks = super().held_tasks()
        if tasks[0] is not self:  # The logs' `task` is then the inner environment's.
            return tasks
        levels = np.linspace(*_ends(self.path), _LEVELS).tolist()
        return tuple(replace(self, path=Ramp({0: level})) for level in levels)

    def reset(self, key: PRNGKeyArray) -> tuple[DriftState, Shaped[Array, "..."]]:
        value = self.path(0) if isinstance(self.path, AbstractSchedule) else self.path.first()
        inner, obs = self._at(value).reset(key)
        return DriftState(inner=inner, steps=jnp.int32(0), value=value), self._show(obs, value)

    def next_episode(
        self, state: DriftState, key: PRNGKeyArray
    ) -> tuple[DriftState, Shaped[Array, "..."]]:
        inner, obs = self._at(state.value).next_episode(state.inner, key)
        return replace(state, inner=inner), self._show(obs, state.value)

    def step(
        self, state: DriftState, action: Action, key: PRNGKeyArray
    ) -> tuple[DriftState, Outcome]:
        inner, outcome = self._at(state.value).step(state.inner, action, key)
        steps = jnp.minimum(state.steps, MOST_STEPS - 1) + 1  # The clock stops, and does not wrap.
        if isinstance(self.path, AbstractSchedule):
            value = self.path(steps)
        else:
            value = self.path.next(state.value, steps)
        info = outcome.info | {"drift": state.value}
        outcome = replace(outcome, obs=self._show(outcome.obs, value), info=info)
        return DriftState(inner=inner, steps=steps, value=value), outcome

    def _at(self, value: Float[Array, ""]) -> AbstractEnvironment:
        """The environment with this value of the parameter."""
        return with_value(self.env, self.parameter, self._typed(value), self.derives)

    def _typed(self, value: Float[Array, ""]) -> Shaped[Array, ""]:
        return jnp.round(value).astype(jnp.int32) if self.whole else value

    def _show(self, obs: Shaped[Array, "..."], value: Float[Array, ""]) -> Shaped[Array, "..."]:
        if self.shown is None:
            return obs
        low, high = self.shown
        return jnp.append(obs, (value - low) / ((high - low) or 1.0))


def _ends(path: AbstractDrift | AbstractSchedule) -> tuple[float, float]:
    """The least and the greatest value."""
    ends = (path.start, path.end) if isinstance(path, AbstractSchedule) else path.ends()
    low, high = sorted(float(end) for end in ends)
    return low, high
