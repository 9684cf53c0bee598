"""Lookup tables of action values: GEM's Algorithm 3, and its baselines."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped, UInt32

from ptq._core.branches import seldom
from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, held_like, to_key, to_words
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.gem.planning import Planner
from ptq.optim.schedule import AbstractSchedule, as_schedule
from ptq.rules.counting import increment
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.replay import Replay, ReplayBatch
from ptq.rules.targets import crossed_values


class QTables(eqx.Module):
    """One table of Q(s, a), or twins. Observations are one-hot, and values start at zero.

    Args:
        num_states: Rows of a table.
        num_actions: Its columns.
        lr: α, a number or a schedule over an entry's own updates.
        num_tables: 1, or 2 for twins.
    """

    values: Float[Array, "tables states actions"]
    updates: Float[Array, "tables states actions"]  # How often each entry has been moved.
    lr: AbstractSchedule

    def __init__(
        self,
        num_states: Size,
        num_actions: Size,
        lr: ArrayLike | AbstractSchedule,
        num_tables: Size = 2,
    ) -> None:
        shape = (
            as_size("num_tables", num_tables, high=2),
            as_size("num_states", num_states),
            as_size("num_actions", num_actions),
        )
        self.values = jnp.zeros(shape, jnp.float32)
        self.updates = jnp.zeros(shape, jnp.float32)
        self.lr = as_schedule("lr", lr, high=1.0)

    def state(self, obs: Shaped[ArrayLike, "*batch states"]) -> Int[Array, "*batch"]:
        """The number of the state that each one-hot observation shows."""
        batch_shape = jnp.shape(obs)[:-1]
        num_states = self.values.shape[1]
        check_shape("obs", obs, (*batch_shape, num_states))
        return jnp.argmax(jnp.asarray(obs), axis=-1).astype(jnp.int32)

    def move(
        self,
        entry: tuple[Int[Array, ""], ...],
        target: Float[Array, ""],
        active: Bool[ArrayLike, ""] = True,
        tick: UInt32[ArrayLike, ""] | None = None,
    ) -> tuple["QTables", Float[Array, ""]]:
        """If active, move the entry (table, state, action) toward a target. Also gives |error|.

        `tick` is any number that differs from call to call. An entry's count needs it past 2²⁴.
        """
        error = jnp.where(active, target - self.values[entry], 0.0)
        rate = self.lr(self.updates[entry])
        values = self.values.at[entry].add(rate * error)
        counted = 1.0 if tick is None else increment(self.updates[entry], tick)
        updates = self.updates.at[entry].add(jnp.where(active, counted, 0.0))
        return replace(self, values=values, updates=updates), jnp.abs(error)


class _Step(NamedTuple):
    """One environment's step, and the table that Q-learning moves for it."""

    table: Int[Array, "*batch"]
    state: Int[Array, "*batch"]
    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    reached_state: Int[Array, "*batch"]
    tick: UInt32[Array, "*batch"]


class _Move(NamedTuple):
    """The arguments of `QTables.move`."""

    entry: tuple[Int[Array, "*batch"], ...]
    target: Float[Array, "*batch"]
    active: Bool[Array, "*batch"]
    tick: UInt32[Array, "*batch"]


class _AbstractTabular(AbstractAgent):
    """Acts on the mean of its tables. Its view is the states' numbers."""

    tables: eqx.AbstractVar[QTables]
    exploration: eqx.AbstractVar[AbstractExploration]
    steps: eqx.AbstractVar[Counter]
    key: eqx.AbstractVar[KeyWords]

    def values(self, obs: Shaped[ArrayLike, " states"]) -> Float[Array, " actions"]:
        return self.tables.values[:, self.tables.state(obs)].mean(axis=0)

    def observe_first(self, obs: Shaped[ArrayLike, "envs states"]) -> Int[Array, " envs"]:
        return self.tables.state(obs)

    def observe(self, view: Int[Array, " envs"], transition: Transition) -> Int[Array, " envs"]:
        return self.tables.state(transition.next_obs)

    def act(self, view: Int[Array, " envs"], key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = self.tables.values[:, view].mean(axis=0)
        return self.exploration.each(values, self.steps.to_float(), key)

    def end_rollout(
        self, view: Array, records: Float[Array, " period"], key: PRNGKeyArray
    ) -> tuple[Any, Array, dict[str, Float[Array, ""]]]:
        metrics = {"td_error": records.mean(), "mean_value": self.tables.values.mean()}
        return replace(self, key=held_like(key, self.key)), view, metrics

    def _step_key(self) -> PRNGKeyArray:
        """`learn` is given no key, so it makes one from the last rollout's and the step count."""
        return jax.random.fold_in(to_key(self.key), self.steps.low)


class QLearning(_AbstractTabular):
    """Tabular Q-learning. With twin tables it is double Q-learning (van Hasselt, 2010).

    Each step moves one table k, drawn at random, toward r + γ · Q^other(s′, argmax Q^k(s′, ·)).
    Parallel environments take turns.

    Args:
        tables: One table, or twins.
        period: Steps per environment in a rollout. It only groups the metrics.
        gamma: The discount.
        exploration: By default ε = 0.1.
    """

    tables: QTables
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    steps: Counter
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)  # Renewed after each rollout.
    period: int = eqx.field(static=True)

    def __init__(
        self,
        tables: QTables,
        period: Size = 32,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        self.tables = tables
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.period = as_size("period", period)
        self.steps = Counter()
        self.key = to_words(jax.random.key(0))

    def start(self, obs: Shaped[ArrayLike, "envs states"]) -> tuple["QLearning", Array]:
        return self, self.observe_first(obs)

    def learn(
        self, view: Int[Array, " envs"], transition: Transition
    ) -> tuple["QLearning", Array, Float[Array, ""]]:
        def learn_step(tables: QTables, step: _Step) -> tuple[QTables, Array]:
            # Row j is table j's value of the other's best action. A table alone is its own other.
            next_values = crossed_values(tables.values[:, step.reached_state, None])
            other_table = -1 - step.table
            target = step.reward + step.discount * next_values[other_table, 0]
            return tables.move((step.table, step.state, step.action), target, tick=step.tick)

        num_envs = len(view)
        num_tables = len(self.tables.values)
        steps = _Step(
            table=jax.random.randint(self._step_key(), (num_envs,), minval=0, maxval=num_tables),
            state=view,
            action=transition.action,
            reward=transition.reward,
            discount=jnp.where(transition.terminated, 0.0, self.gamma),
            reached_state=self.tables.state(transition.reached_obs),
            tick=self.steps.low + jnp.arange(num_envs, dtype=jnp.uint32),
        )
        tables, errors = jax.lax.scan(learn_step, self.tables, steps)
        agent = replace(self, tables=tables, steps=self.steps.add(num_envs))
        return agent, self.observe(view, transition), errors.mean()


class TabularGEM(_AbstractTabular):
    """Generalizable Episodic Memory with tables (Hu et al., 2021, Algorithm 3).

    When an episode ends, it is planned once with b^k = max Q^k(s′, ·). Then each of its steps, in
    order, moves one table k, drawn at random, toward R^k. That converges to Q* if the task is
    deterministic. If it is not, the best horizon favours luck, and values end too high.

    Args:
        tables: Twins.
        planner: By default with no limit on the horizon.
        max_length: A longer episode is learned in pieces of so many steps.
        num_envs: Parallel environments.
        period: Steps per environment in a rollout. It only groups the metrics.
        gamma: The discount.
        exploration: By default ε = 0.1.

    Example:
        ```python
        env = ptq.envs.maze()
        tables = ptq.QTables(env.obs_size, env.num_actions, lr=0.1)
        result = ptq.train(ptq.TabularGEM(tables, gamma=0.9), env, steps=10_000)
        ```
    """

    tables: QTables
    replay: Replay
    pending: Int[Array, " envs"]  # Steps not yet learned from.
    planner: Planner
    exploration: AbstractExploration
    gamma: Float[Array, ""]
    steps: Counter
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)  # Renewed after each rollout.
    period: int = eqx.field(static=True)

    def __init__(
        self,
        tables: QTables,
        planner: Planner | None = None,
        max_length: Size = 100,
        num_envs: Size = 1,
        period: Size = 32,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
    ) -> None:
        if len(tables.values) != 2:
            raise ConfigError("TabularGEM needs twin tables: num_tables=2")
        max_length = as_size("max_length", max_length)
        num_envs = as_size("num_envs", num_envs)
        self.tables = tables
        # It stores a state's number as the observation. A truncation takes one row more.
        self.replay = Replay(obs_size=1, capacity=(max_length + 1) * num_envs, num_envs=num_envs)
        self.pending = jnp.zeros(num_envs, jnp.int32)
        self.planner = Planner() if planner is None else planner
        self.exploration = EpsilonGreedy(0.1) if exploration is None else exploration
        self.gamma = as_rate("gamma", gamma, high=1)
        self.steps = Counter()
        self.key = to_words(jax.random.key(0))
        self.period = as_size("period", period)

    def start(self, obs: Shaped[ArrayLike, "envs states"]) -> tuple["TabularGEM", Array]:
        agent = replace(self, replay=self.replay.interrupt(), pending=jnp.zeros_like(self.pending))
        return agent, self.observe_first(obs)

    def learn(
        self, view: Int[Array, " envs"], transition: Transition
    ) -> tuple["TabularGEM", Array, Float[Array, ""]]:
        batch = ReplayBatch(
            obs=view[:, None],
            action=transition.action,
            reward=transition.reward,
            terminated=transition.terminated,
            reached_obs=self.tables.state(transition.reached_obs)[:, None],
        )
        replay = self.replay.add(batch, transition.truncated)
        pending = self.pending + 1
        max_length = self.replay.rows - 2  # Less the rows of a truncation and of the newest s′.
        num_due = jnp.where(transition.done | (pending == max_length), pending, 0)

        # Each environment's rows, newest first. After a truncation the newest holds no step.
        rows_back = jnp.arange(max_length + 1)
        steps_back = jnp.where(transition.truncated[:, None], rows_back - 1, rows_back)
        is_due = ((steps_back >= 0) & (steps_back < num_due[:, None])).ravel()

        def learn_due_steps(_: tuple[QTables, Array]) -> tuple[QTables, Array]:
            oldest_first = replay.newest(max_length + 1)[::-1]
            return self._learn_steps(replay, places=oldest_first, active=is_due[::-1])

        # A branch, since a plan is slow and most steps end no episode.
        tables, total_error = seldom(is_due.any(), learn_due_steps, (self.tables, jnp.float32(0)))
        agent = replace(
            self,
            tables=tables,
            replay=replay,
            pending=pending - num_due,
            steps=self.steps.add(len(view)),
        )
        return agent, self.observe(view, transition), total_error / len(view)

    def _learn_steps(
        self, replay: Replay, places: Int[Array, " steps"], active: Bool[Array, " steps"]
    ) -> tuple[QTables, Float[Array, ""]]:
        """Plan once, and move an entry for each active place in order. Also gives Σ |error|."""

        def bootstrap(obs: Array, _: PRNGKeyArray) -> Array:
            return self.tables.values.max(axis=-1)[:, _stored_states(obs)]

        def apply(tables: QTables, move: _Move) -> tuple[QTables, Array]:
            return tables.move(move.entry, move.target, active=move.active, tick=move.tick)

        key = self._step_key()  # `bootstrap` draws nothing, so the planner can be given it too.
        planned = self.planner(replay, bootstrap, self.gamma, key)
        batch = replay.get(places)
        chosen_tables = jax.random.randint(key, places.shape, minval=0, maxval=2)
        moves = _Move(
            entry=(chosen_tables, _stored_states(batch.obs), batch.action),
            target=planned[chosen_tables, places],
            active=active,
            tick=self.steps.low * len(places) + jnp.arange(len(places), dtype=jnp.uint32),
        )
        tables, errors = jax.lax.scan(apply, self.tables, moves)
        return tables, errors.sum()


def _stored_states(obs: Float[Array, "batch 1"]) -> Int[Array, " batch"]:
    """The states' numbers, which a replay stores as floats."""
    return obs[:, 0].astype(jnp.int32)
