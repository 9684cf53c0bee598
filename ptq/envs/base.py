"""The one environment interface."""

import abc
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq._core.mesh import per_device
from ptq._core.trees import redo_rows
from ptq.features.layout import Layout

Action = Int[ArrayLike, ""] | Float[ArrayLike, " axes"]
T = TypeVar("T")


@contextlib.contextmanager
def host_errors() -> Iterator[None]:
    """Raise a `ConfigError` from an environment's Python side as itself.

    It leaves a compiled program as one of JAX's errors, of which only the text tells the cause.
    """
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        causes = re.findall(r"^[\w.]*\bConfigError: (.*)", str(error), re.MULTILINE)
        if not causes:
            raise
        raise ConfigError(f"the environment's {causes[-1]}") from None


def where_done(done: Bool[Array, " envs"], fresh: T, going_on: T) -> T:
    """The rows of `fresh` where an episode ended, and elsewhere those of `going_on`."""
    return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(done, new, old), fresh, going_on)


class Outcome(eqx.Module):
    """What one step of one environment gives.

    Attributes:
        obs: The observation after the step. At the end of an episode, the true final one.
        reward: The step's reward.
        terminated: The episode ended by the task's rules, so nothing follows.
        truncated: The episode was cut short, as by a time limit, so values still bootstrap.
        info: Named scalars. Those of an episode's last step become columns of `episodes.csv`.
            One named `task`, a whole number, tells the reports which task the step belonged to.
        task_ended: This was a task's last step. Only tasks that announce their boundaries set it.
    """

    obs: Shaped[Array, "..."]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    info: dict[str, Shaped[Array, ""]]
    task_ended: Bool[Array, ""]

    def __init__(
        self,
        obs: Shaped[ArrayLike, "..."],
        reward: Shaped[ArrayLike, ""],
        terminated: Bool[ArrayLike, ""] = False,
        truncated: Bool[ArrayLike, ""] = False,
        info: dict[str, Shaped[ArrayLike, ""]] | None = None,
        task_ended: Bool[ArrayLike, ""] = False,
    ) -> None:
        self.obs = jnp.asarray(obs)
        self.reward = jnp.asarray(reward, jnp.float32)
        self.terminated = jnp.asarray(terminated)
        self.truncated = jnp.asarray(truncated) & ~self.terminated
        self.info = {name: jnp.asarray(value) for name, value in (info or {}).items()}
        self.task_ended = jnp.asarray(task_ended)


class Transition(eqx.Module):
    """One step of several environments, after those whose episode ended were reset.

    Attributes:
        action: The action taken.
        reward: Its reward.
        terminated: As in `Outcome`.
        truncated: As in `Outcome`.
        reached_obs: s′, the observation that the action led to.
        next_obs: The observation to act on next: s′, or the first of a new episode.
        task_ended: As in `Outcome`. `None` means that no task ended.
    """

    action: Int[Array, " envs"] | Float[Array, "envs axes"]
    reward: Float[Array, " envs"]
    terminated: Bool[Array, " envs"]
    truncated: Bool[Array, " envs"]
    reached_obs: Shaped[Array, "envs *obs"]
    next_obs: Shaped[Array, "envs *obs"]
    task_ended: Bool[Array, " envs"] | None = None

    @property
    def done(self) -> Bool[Array, "*batch"]:
        """The episode ended, in either way."""
        return jnp.logical_or(self.terminated, self.truncated)

    @property
    def boundary(self) -> Bool[Array, "*batch"]:
        """`task_ended`, as an array in either case."""
        return jnp.zeros_like(self.terminated) if self.task_ended is None else self.task_ended


class AbstractEnvironment(eqx.Module):
    """A task, written for one environment. Its state is any pytree of arrays.

    Set `cheap_reset` if starting an episode costs no more than a step. A batch then starts one
    for every environment and keeps those it needs, which under `vmap` is faster than a branch.

    Example:
        ```python
        class Corridor(ptq.envs.AbstractEnvironment):
            layout = ptq.envs.Layout(extras=(ptq.envs.OneHot("position", 5),))
            num_actions = 2

            def reset(self, key):
                position = jnp.int32(0)
                return position, jax.nn.one_hot(position, 5)

            def step(self, position, action, key):
                position = jnp.clip(position + 2 * action - 1, 0, 4)
                at_goal = position == 4
                reward = jnp.where(at_goal, 1.0, 0.0)
                obs = jax.nn.one_hot(position, 5)
                return position, ptq.envs.Outcome(obs, reward, terminated=at_goal)


        ptq.envs.check(Corridor())
        ```
    """

    cheap_reset: ClassVar[bool] = False
    layout: eqx.AbstractVar[Layout]
    num_actions: eqx.AbstractVar[int]

    @property
    def obs_size(self) -> int:
        return self.layout.size

    @property
    def continuous(self) -> bool:
        """An action is not one of `num_actions` numbers, but a vector of that length in [−1, 1]."""
        return False

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(str(action) for action in range(self.num_actions))

    @property
    def achievements(self) -> tuple[str, ...]:
        """The names in `info` that say whether an episode reached a goal. Reports plot each."""
        return ()

    @property
    def max_return(self) -> float | None:
        """The most that an episode can earn, if that is known."""
        return None

    @property
    def task_max_returns(self) -> tuple[float | None, ...]:
        """The `max_return` of each of its tasks, if they may differ."""
        return ()

    @property
    def episodic(self) -> bool:
        """Episodes end. If they never do, the score is the reward per step."""
        return True

    @property
    def on_host(self) -> bool:
        """Steps call back into Python, so a traced loop cannot be kept on disk."""
        return False

    def pool_size(self, num_envs: int) -> int:
        """How many new episodes a batch builds at a time, under `vmap`. It affects only speed."""
        return 1

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        """The state and observation that start a run."""

    @abc.abstractmethod
    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        """The next state and the outcome. It never resets."""

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        """Start an episode after one that ended in `state`. By default nothing carries over."""
        return self.reset(key)

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        """The task's own figures for `summary.json`, from the means of episode columns."""
        return {}

    def held_tasks(self) -> tuple["AbstractEnvironment", ...]:
        """The environment as it would be if it stayed on one task, for each of its tasks.

        They are in the order of the `task` in `info`. Evaluations during training play each of
        them, and share one compiled program if they differ only in arrays.
        """
        return (self,)

    def held_task(self, number: int) -> "AbstractEnvironment":
        """The environment as it would be if it stayed on the task of this number."""
        tasks = self.held_tasks()
        return tasks[as_size("task", number, low=0, high=len(tasks) - 1)]

    def random_action(self, key: PRNGKeyArray) -> Shaped[Array, "..."]:
        """An action drawn uniformly."""
        if self.continuous:
            return jax.random.uniform(key, (self.num_actions,), jnp.float32, minval=-1, maxval=1)
        return jax.random.randint(key, (), minval=0, maxval=self.num_actions, dtype=jnp.int32)

    def reset_batch(self, num_envs: int, key: PRNGKeyArray) -> tuple[Any, Shaped[Array, "..."]]:
        """States and observations for `num_envs` environments."""
        pool = self.pool_size(num_envs)
        batch_size = pool if pool > 1 else None  # With `None`, `map` uses no `vmap` at all.
        keys = jax.random.split(key, num_envs)
        return jax.lax.map(lambda key: self.reset(key), keys, batch_size=batch_size)

    def step_batch(
        self, states: Any, actions: Shaped[ArrayLike, "envs ..."], key: PRNGKeyArray
    ) -> tuple[Any, Transition, dict[str, Shaped[Array, " envs"]]]:
        """Step every environment, and reset those whose episode ended.

        Returns:
            The new states, the transition, and each outcome's `info`.
        """
        actions = jnp.asarray(actions)
        step_keys, reset_keys = jax.random.split(key, (2, len(actions)))
        return per_device(self._step_and_restart)(states, actions, step_keys, reset_keys)

    def _step_and_restart(
        self,
        states: Any,
        actions: Shaped[Array, "envs ..."],
        step_keys: Array,
        reset_keys: Array,
        restart: Callable[..., tuple[Any, Array]] | None = None,
    ) -> tuple[Any, Transition, dict[str, Shaped[Array, " envs"]]]:
        states, outcome = self._step_all(states, actions, step_keys)
        done = outcome.terminated | outcome.truncated
        restart = restart or self._restart
        states, next_obs = restart(done, states, obs=outcome.obs, keys=reset_keys)
        transition = Transition(
            action=actions,
            reward=outcome.reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            reached_obs=outcome.obs,
            next_obs=next_obs,
            task_ended=outcome.task_ended,
        )
        return states, transition, outcome.info

    def _step_all(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Any]:
        return jax.vmap(self.step)(states, actions, keys)

    def _always_restarts(self) -> bool:
        """Whether starting an episode for every environment costs less than a branch."""
        return self.cheap_reset

    def _restart(
        self, done: Bool[Array, " envs"], states: Any, obs: Array, keys: Array
    ) -> tuple[Any, Array]:
        """The states and observations, with new episodes where `done` is set."""
        if self._always_restarts():
            return where_done(done, jax.vmap(self.next_episode)(states, keys), (states, obs))

        def restart(row: Array, batch: Any) -> Any:
            states, _ = batch
            state = jax.tree.map(lambda x: x[row], states)
            # Each environment uses its own key, so no two share a world, whatever the pool.
            return self.next_episode(state, keys[row])

        # A loop over the rows that ended, so that a step on which none did builds no world.
        return redo_rows(done, restart, (states, obs), self.pool_size(len(done)))
