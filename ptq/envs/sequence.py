"""A continual task, made of environments that take turns."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import replace, strongly_typed
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.features.layout import Layout


class _State(eqx.Module):
    inner: tuple[Any, ...]  # One for each task, or one that all share.
    task: Int[Array, ""]
    turn: Int[Array, ""]
    time: Int[Array, ""]  # Within the turn.


class TaskSequence(AbstractEnvironment):
    """Tasks that take turns of a fixed number of steps. The outcome's `info` holds the `task`.

    Observations are padded with zeros to the largest grid and the longest list of other values.
    An action that a task lacks is taken as its action 0. Parallel environments switch together.
    The sequence has the achievements and the figures of `score` that all its tasks share.

    Args:
        tasks: Any environments, or one environment with several sets of parameters.
        steps_per_task: The length of a turn, in steps of each environment.
        order: The tasks' numbers, which repeat. By default all in turn. `"random"` draws each
            uniformly, so a task may follow itself.
        announced: Set `task_ended` on the last step before a change of task.
        restart: A change truncates the episode. If false, the episode goes on under the new
            task's rules, and the tasks' states must be alike.
        key: Draws a random order.
    """

    tasks: tuple[AbstractEnvironment, ...]
    key: KeyWords | None = eqx.field(metadata=HOLDS_KEY)
    steps_per_task: int = eqx.field(static=True)
    order: tuple[int, ...] | None = eqx.field(static=True)
    announced: bool = eqx.field(static=True)
    restart: bool = eqx.field(static=True)

    def __init__(
        self,
        tasks: Sequence[AbstractEnvironment],
        steps_per_task: Size | float,
        *,
        order: Sequence[Size] | str | None = None,
        announced: bool = False,
        restart: bool = True,
        key: PRNGKeyArray | None = None,
    ) -> None:
        self.tasks, self.announced, self.restart = tuple(tasks), announced, restart
        as_size("the number of tasks", len(tasks))
        if len({task.continuous and task.num_actions for task in tasks}) > 1:
            raise ConfigError(
                "if one task's actions are continuous, all must be, and of one length"
            )
        self.steps_per_task = as_size("steps_per_task", steps_per_task, high=2**31 - 1)
        if isinstance(order, str):
            if order != "random" or key is None:
                raise ConfigError('order must be a list of task numbers, or "random" with a key')
            self.order = None
            self.key = to_words(key)
        else:
            order = range(len(tasks)) if order is None else order
            as_size("the length of order", len(order))
            numbers = (as_size("a task in order", n, low=0, high=len(tasks) - 1) for n in order)
            self.order, self.key = tuple(numbers), None
        if not restart and len({str(_shapes(task)[0]) for task in tasks}) > 1:
            raise ConfigError("with restart=False, the tasks' states must have the same structure")

    @property
    def layout(self) -> Layout:
        layouts = [task.layout for task in self.tasks]
        return Layout(
            max(layout.rows for layout in layouts),
            max(layout.columns for layout in layouts),
            max(layouts, key=lambda layout: layout.grid_shape[2]).cell,
            max(layouts, key=lambda layout: layout.size - math.prod(layout.grid_shape)).extras,
        )

    @property
    def num_actions(self) -> int:
        return max(task.num_actions for task in self.tasks)

    @property
    def continuous(self) -> bool:
        return self.tasks[0].continuous

    @property
    def action_names(self) -> tuple[str, ...]:
        names = {task.action_names for task in self.tasks}
        return names.pop() if len(names) == 1 else super().action_names

    @property
    def episodic(self) -> bool:
        return all(task.episodic for task in self.tasks)

    @property
    def on_host(self) -> bool:
        return any(task.on_host for task in self.tasks)

    @property
    def achievements(self) -> tuple[str, ...]:
        first, *others = (task.achievements for task in self.tasks)
        return tuple(name for name in first if all(name in own for own in others))

    @property
    def max_return(self) -> float | None:
        known = [task.max_return for task in self.tasks if task.max_return is not None]
        # An episode that goes on under other rules may earn more than under either.
        if len(known) < len(self.tasks) or (not self.restart and len(set(known)) > 1):
            return None
        return max(known)

    def pool_size(self, num_envs: int) -> int:
        return max(task.pool_size(num_envs) for task in self.tasks)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        first, *others = (task.score(means) for task in self.tasks)
        return {
            name: figure
            for name, figure in first.items()
            if all(own.get(name) == figure for own in others)
        }

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        zero, keys = jnp.int32(0), jax.random.split(key, len(self.tasks) + 1)
        owners = self.tasks if self.restart else self.tasks[:1]
        inner = tuple(task.reset(k)[0] for task, k in zip(owners, keys, strict=False))
        state = _State(strongly_typed(inner), self._task_of(zero), zero, zero)
        return self._begin(state, keys[-1], first=True)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        return self._begin(state, key, first=False)

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        # A task gives 0 for the other tasks' columns.
        columns = {name for task in self.tasks for name in _shapes(task)[1].info} - {"task"}

        def step(index: int) -> tuple[tuple[Any, ...], Outcome]:
            task, own = self.tasks[index], index * self.restart
            chosen = jnp.where(
                self.continuous | (jnp.asarray(action) < task.num_actions), action, 0
            )
            inner, outcome = task.step(state.inner[own], chosen, key)
            info = {name: jnp.asarray(outcome.info.get(name, 0), jnp.float32) for name in columns}
            outcome = replace(outcome, obs=self._pad(task, outcome.obs), info=info)
            return _with(state.inner, own, inner), outcome

        inner, outcome = self._choose(state.task, step)
        time = (state.time + 1) % self.steps_per_task
        turn = state.turn + (time == 0).astype(jnp.int32)
        changes = (task := self._task_of(turn)) != state.task
        return _State(inner, task, turn, time), replace(
            outcome,
            truncated=(outcome.truncated | (changes & self.restart)) & ~outcome.terminated,
            info=outcome.info | {"task": state.task},
            task_ended=outcome.task_ended | (changes & self.announced),
        )

    def _step_all(self, states: _State, actions: Array, keys: Array) -> tuple[_State, Outcome]:
        """With one task number for all, `vmap` steps that task and not every one."""

        def step(state: _State, action: Array, key: Array) -> tuple[_State, Outcome]:
            return self.step(replace(state, task=states.task[0]), action, key)

        return jax.vmap(step)(states, actions, keys)

    def _begin(
        self, state: _State, key: PRNGKeyArray, first: bool
    ) -> tuple[_State, Float[Array, " obs"]]:
        def begin(index: int) -> tuple[tuple[Any, ...], Array]:
            task, own = self.tasks[index], index * self.restart
            inner, obs = task.reset(key) if first else task.next_episode(state.inner[own], key)
            return _with(state.inner, own, inner), self._pad(task, obs)

        inner, obs = self._choose(state.task, begin)
        return replace(state, inner=inner), obs

    def _choose(self, task: Int[Array, ""], function: Any) -> Any:
        branches = [functools.partial(function, index) for index in range(len(self.tasks))]
        return jax.lax.switch(task, branches)

    def _task_of(self, turn: Int[Array, ""]) -> Int[Array, ""]:
        if self.order is None:
            key = jax.random.fold_in(to_key(self.key), turn)  # pyright: ignore[reportArgumentType]
            return jax.random.randint(key, (), 0, len(self.tasks))
        return jnp.array(self.order, jnp.int32)[turn % len(self.order)]

    def _pad(self, task: AbstractEnvironment, obs: Shaped[Array, "..."]) -> Float[Array, " obs"]:
        own, common = task.layout.grid_shape, self.layout.grid_shape
        grid, extras = jnp.split(obs.astype(jnp.float32).ravel(), [math.prod(own)])
        grid = jnp.pad(grid.reshape(own), [(0, b - a) for a, b in zip(own, common, strict=True)])
        flat = jnp.concatenate([grid.ravel(), extras])
        return jnp.pad(flat, (0, self.obs_size - len(flat)))


def _with(states: tuple[Any, ...], index: int, state: Any) -> tuple[Any, ...]:
    return (*states[:index], strongly_typed(state), *states[index + 1 :])


def _shapes(task: AbstractEnvironment) -> tuple[Any, Any]:
    """Descriptions of a task's state and outcome."""

    def play(key: PRNGKeyArray) -> Any:
        return strongly_typed(task.step(task.reset(key)[0], task.random_action(key), key))

    return jax.eval_shape(lambda: play(jax.random.key(0)))
