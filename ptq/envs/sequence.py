"""A continual task: a sequence of environments."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import on_cpu, seldom
from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import replace, strongly_typed
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.shared_layout import longest_of, share_layouts
from ptq.features.layout import Layout, OneHot


class _State(eqx.Module):
    inner: tuple[Any, ...]  # One for each task, or one that all share.
    task: Int[Array, ""]
    turn: Int[Array, ""]
    time: Int[Array, ""]  # Within the turn.


class TaskSequence(AbstractEnvironment):
    """A sequence of tasks, each for a fixed number of steps. The outcome's `info` holds `task`.

    Observations are padded with zeros to the largest grid and the longest list of other values.
    Tasks whose values differ in kind or in scale get places of their own in the observation.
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
        shown: Add the task's number to the observation, as a one-hot field named `task`.
        key: Draws a random order.

    Example:
        ```python
        games = [ptq.envs.minatar(name) for name in ("breakout", "freeway", "space-invaders")]
        env = ptq.envs.TaskSequence(games, 500_000, order="random", key=jax.random.key(0))
        ```
    """

    tasks: tuple[AbstractEnvironment, ...]
    key: KeyWords | None = eqx.field(metadata=HOLDS_KEY)
    steps_per_task: int = eqx.field(static=True)
    order: tuple[int, ...] | None = eqx.field(static=True)
    announced: bool = eqx.field(static=True)
    restart: bool = eqx.field(static=True)
    held: Int[Array, ""] | None = None  # The task of every turn, in `held_tasks`.
    # The layout, and each task's first channel and first other value, unless padding is enough.
    merged: Layout | None = eqx.field(static=True, default=None)
    starts: tuple[tuple[int, int], ...] = eqx.field(static=True, default=())
    shown: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        tasks: Sequence[AbstractEnvironment],
        steps_per_task: Size | float,
        *,
        order: Sequence[Size] | str | None = None,
        announced: bool = False,
        restart: bool = True,
        shown: bool = False,
        key: PRNGKeyArray | None = None,
    ) -> None:
        self.tasks = tuple(tasks)
        self.announced = announced
        self.restart = restart
        self.shown = shown
        as_size("the number of tasks", len(tasks))
        action_lengths = {task.num_actions if task.continuous else None for task in tasks}
        if len(action_lengths) > 1:
            raise ConfigError(
                "if one task's actions are continuous, all must be, and of one length"
            )
        layouts = [task.layout for task in tasks]
        if any(layout.action_mask for layout in layouts) and len(set(layouts)) > 1:
            raise ConfigError(
                "tasks with an action mask must all have the same observations and actions: "
                "switch the mask off, or choose tasks that are alike"
            )
        shared = share_layouts(layouts)
        if shared.layout != longest_of(layouts):
            self.merged = shared.layout
            self.starts = tuple(zip(shared.first_channels, shared.first_extras, strict=True))
        self.steps_per_task = as_size("steps_per_task", steps_per_task, high=2**31 - 1)
        if isinstance(order, str):
            if order != "random" or key is None:
                raise ConfigError('order must be a list of task numbers, or "random" with a key')
            self.order = None
            self.key = to_words(key)
        else:
            if order is None:
                order = range(len(tasks))
            as_size("the length of order", len(order))
            self.order = tuple(
                as_size("a task in order", number, low=0, high=len(tasks) - 1) for number in order
            )
            self.key = None
        if not restart:
            if len(tasks) > 1 and any(task.on_host for task in tasks):
                raise ConfigError(
                    "an episode cannot pass from one Gymnasium object to another: use "
                    "restart=True, or ChangingRules with a ChangedParameter"
                )
            structures = {str(_step_shapes(task)[0]) for task in tasks}
            if len(structures) > 1:
                raise ConfigError(
                    "with restart=False, the tasks' states must have the same structure"
                )

    @property
    def layout(self) -> Layout:
        layout = self.merged or longest_of([task.layout for task in self.tasks])
        if not self.shown:
            return layout
        return dataclasses.replace(layout, extras=(*layout.extras, OneHot("task", len(self.tasks))))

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
        lists = [task.achievements for task in self.tasks]
        return tuple(name for name in lists[0] if all(name in other for other in lists[1:]))

    @property
    def max_return(self) -> float | None:
        known = [task.max_return for task in self.tasks if task.max_return is not None]
        if len(known) < len(self.tasks):
            return None
        # An episode that goes on under other rules may earn more than under either.
        if not self.restart and len(set(known)) > 1:
            return None
        return max(known)

    @property
    def task_max_returns(self) -> tuple[float | None, ...]:
        return tuple(task.max_return for task in self.tasks)

    def pool_size(self, num_envs: int) -> int:
        return max(task.pool_size(num_envs) for task in self.tasks)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        scores = [task.score(means) for task in self.tasks]
        return {
            name: figure
            for name, figure in scores[0].items()
            if all(other.get(name) == figure for other in scores[1:])
        }

    def held_tasks(self) -> tuple["TaskSequence", ...]:
        return tuple(replace(self, held=jnp.int32(task)) for task in range(len(self.tasks)))

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        keys = jax.random.split(key, len(self.tasks) + 1)
        # The state's structure is fixed, so it holds a state for every task from the start.
        owners = self.tasks if self.restart else self.tasks[:1]
        inner = []
        for task, task_key in zip(owners, keys, strict=False):
            task_state, _ = task.reset(task_key)
            inner.append(task_state)
        zero = jnp.int32(0)
        state = _State(
            inner=strongly_typed(tuple(inner)), task=self._task_of(zero), turn=zero, time=zero
        )
        return self._begin(state, keys[-1], first=True)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        return self._begin(state, key, first=False)

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        # Every branch must return the same names, so a task gives 0 for the other tasks' columns.
        columns = set()
        for task in self.tasks:
            _, outcome_shapes = _step_shapes(task)
            columns.update(outcome_shapes.info)
        columns.discard("task")

        def step_task(index: int) -> tuple[tuple[Any, ...], Outcome]:
            task = self.tasks[index]
            slot = self._state_slot(index)
            has_action = self.continuous | (jnp.asarray(action) < task.num_actions)
            task_action = jnp.where(has_action, action, 0)
            task_state, outcome = task.step(state.inner[slot], task_action, key)
            info = {name: jnp.asarray(outcome.info.get(name, 0), jnp.float32) for name in columns}
            outcome = replace(outcome, obs=self._pad(index, outcome.obs), info=info)
            return _with_state(state.inner, slot, task_state), outcome

        inner, outcome = self._switch(state.task, step_task)

        time = (state.time + 1) % self.steps_per_task
        turn = jnp.where(time == 0, state.turn + 1, state.turn)
        next_task = self._task_of(turn)
        task_changes = next_task != state.task
        truncated = outcome.truncated | (task_changes & self.restart)
        outcome = replace(
            outcome,
            truncated=truncated & ~outcome.terminated,
            info=outcome.info | {"task": state.task},
            task_ended=outcome.task_ended | (task_changes & self.announced),
        )
        return _State(inner=inner, task=next_task, turn=turn, time=time), outcome

    def _step_all(self, states: _State, actions: Array, keys: Array) -> tuple[_State, Outcome]:
        """With one task number for all, `vmap` steps that task and not every one."""

        def step(state: _State, action: Array, key: Array) -> tuple[_State, Outcome]:
            return self.step(replace(state, task=states.task[0]), action, key)

        return jax.vmap(step)(states, actions, keys)

    def _begin(
        self, state: _State, key: PRNGKeyArray, first: bool
    ) -> tuple[_State, Float[Array, " obs"]]:
        """Start an episode of the current task. `first` says that it starts the run."""

        def begin_task(index: int) -> tuple[tuple[Any, ...], Array]:
            task = self.tasks[index]
            slot = self._state_slot(index)
            if first:
                task_state, obs = task.reset(key)
            else:
                task_state, obs = task.next_episode(state.inner[slot], key)
            return _with_state(state.inner, slot, task_state), self._pad(index, obs)

        inner, obs = self._switch(state.task, begin_task)
        return replace(state, inner=inner), obs

    def _state_slot(self, index: int) -> int:
        """Where a task's state is in `_State.inner`. Without restarts, all tasks share one."""
        return index if self.restart else 0

    def _switch(self, task: Int[Array, ""], function: Callable[[int], Any]) -> Any:
        """`function(task)`, for a function that needs the task's number as a Python int."""
        branches = [functools.partial(function, index) for index in range(len(self.tasks))]
        if on_cpu():
            return jax.lax.switch(task, branches)
        # Under the `vmap` over seeds, a `switch` would run every task, even one that no seed is on.
        result = jax.tree.map(jnp.zeros_like, jax.eval_shape(branches[0]))
        for index, branch in enumerate(branches):
            result = seldom(task == index, lambda _, branch=branch: branch(), result)
        return result

    def _task_of(self, turn: Int[Array, ""]) -> Int[Array, ""]:
        if self.held is not None:
            return self.held
        if self.order is None:
            # The draw depends on the turn alone, so parallel environments agree on it.
            key = jax.random.fold_in(to_key(self.key), turn)  # pyright: ignore[reportArgumentType]
            return jax.random.randint(key, (), minval=0, maxval=len(self.tasks))
        return jnp.array(self.order, jnp.int32)[turn % len(self.order)]

    def _pad(self, index: int, obs: Shaped[Array, "..."]) -> Float[Array, " obs"]:
        """A task's observation in the sequence's layout."""
        own_shape = self.tasks[index].layout.grid_shape
        common_shape = self.layout.grid_shape
        first_channel, first_extra = self.starts[index] if self.starts else (0, 0)
        grid, extras = jnp.split(obs.astype(jnp.float32).ravel(), [math.prod(own_shape)])
        sizes = zip((0, 0, first_channel), own_shape, common_shape, strict=True)
        padding = [(before, common - own - before) for before, own, common in sizes]
        grid = jnp.pad(grid.reshape(own_shape), padding)
        flat = jnp.concatenate([grid.ravel(), jnp.pad(extras, (first_extra, 0))])
        flat = jnp.pad(flat, (0, self.obs_size - len(flat)))
        return flat.at[index - len(self.tasks)].set(1.0) if self.shown else flat


def _with_state(states: tuple[Any, ...], slot: int, state: Any) -> tuple[Any, ...]:
    """`states` with one replaced. It is strongly typed, since a switch's branches must agree."""
    changed = list(states)
    changed[slot] = strongly_typed(state)
    return tuple(changed)


def _step_shapes(task: AbstractEnvironment) -> tuple[Any, Any]:
    """The shapes and types of the state and the outcome that a task's step returns."""

    def first_step() -> Any:
        key = jax.random.key(0)
        state, _ = task.reset(key)
        return strongly_typed(task.step(state, task.random_action(key), key))

    return jax.eval_shape(first_step)
