"""Lookup tables of action values: GEM's Algorithm 3, and its baselines."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped, UInt32

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.schedule import AbstractSchedule, as_schedule
from ptq.rules.counting import increment
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy
from ptq.rules.planning import Planner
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
    updates: Float[Array, "tables states actions"]
    lr: AbstractSchedule

    def __init__(
        self,
        num_states: Size,
        num_actions: Size,
        lr: ArrayLike | AbstractSchedule,
        num_tables: Size = 2,
    ) -> None:
        sizes = as_size("num_states", num_states), as_size("num_actions", num_actions)
        shape = as_size("num_tables", num_tables, high=2), *sizes
        self.values, self.updates = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32)
        self.lr = as_schedule("lr", lr, high=1.0)

    def state(self, obs: Shaped[ArrayLike, "*batch states"]) -> Int[Array, "*batch"]:
        check_shape("obs", obs, (*jnp.shape(obs)[:-1], self.values.shape[1]))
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
        values = self.values.at[entry].add(self.lr(self.updates[entry]) * error)
        counted = 1.0 if tick is None else increment(self.updates[entry], tick)
        updates = self.updates.at[entry].add(jnp.where(active, counted, 0.0))
        return replace(self, values=values, updates=updates), jnp.abs(error)


class _AbstractTabular(AbstractAgent):
    """Acts on the mean of its tables. Its view is the states' numbers."""

    tables: eqx.AbstractVar[QTables]
    exploration: eqx.AbstractVar[AbstractExploration]
    steps: eqx.AbstractVar[Counter]

    def values(self, obs: Shaped[ArrayLike, " states"]) -> Float[Array, " actions"]:
        return self.tables.values[:, self.tables.state(obs)].mean(axis=0)

    def act(self, view: Int[Array, " envs"], key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = self.tables.values[:, view].mean(axis=0)
        return self.exploration.each(values, self.steps.to_float(), key)

    def end_rollout(
        self, view: Array, records: Float[Array, " period"], key: PRNGKeyArray
    ) -> tuple[Any, Array, dict[str, Float[Array, ""]]]:
        metrics = {"td_error": records.mean(), "mean_value": self.tables.values.mean()}
        return replace(self, key=to_words(key)), view, metrics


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
        self.tables, self.exploration = tables, exploration or EpsilonGreedy(0.1)
        self.gamma, self.period = as_rate("gamma", gamma, high=1), as_size("period", period)
        self.steps = Counter()
        self.key = to_words(jax.random.key(0))

    def start(self, obs: Shaped[ArrayLike, "envs states"]) -> tuple["QLearning", Array]:
        return self, self.tables.state(obs)

    def learn(
        self, view: Int[Array, " envs"], transition: Transition
    ) -> tuple["QLearning", Array, Float[Array, ""]]:
        def step(tables: QTables, row: tuple[Array, ...]) -> tuple[QTables, Array]:
            table, state, action, reward, discount, reached, tick = row
            ahead = crossed_values(tables.values[:, reached, None])[-1 - table, 0]
            return tables.move((table, state, action), reward + discount * ahead, tick=tick)

        t = transition
        key = jax.random.fold_in(to_key(self.key), self.steps.low)
        chosen = jax.random.randint(key, view.shape, 0, len(self.tables.values))
        discounts = jnp.where(t.terminated, 0.0, self.gamma)
        ticks = self.steps.low + jnp.arange(len(view), dtype=jnp.uint32)
        rows = chosen, view, t.action, t.reward, discounts, self.tables.state(t.reached_obs), ticks
        tables, errors = jax.lax.scan(step, self.tables, rows)
        agent = replace(self, tables=tables, steps=self.steps.add(len(view)))
        return agent, tables.state(t.next_obs), errors.mean()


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
        self.tables, self.exploration = tables, exploration or EpsilonGreedy(0.1)
        rows, num_envs = as_size("max_length", max_length) + 1, as_size("num_envs", num_envs)
        self.replay, self.planner = Replay(1, rows * num_envs, num_envs), planner or Planner()
        self.gamma, self.period = as_rate("gamma", gamma, high=1), as_size("period", period)
        self.pending = jnp.zeros(num_envs, jnp.int32)
        self.steps = Counter()
        self.key = to_words(jax.random.key(0))

    def start(self, obs: Shaped[ArrayLike, "envs states"]) -> tuple["TabularGEM", Array]:
        agent = replace(self, replay=self.replay.interrupt(), pending=jnp.zeros_like(self.pending))
        return agent, self.tables.state(obs)

    def learn(
        self, view: Int[Array, " envs"], transition: Transition
    ) -> tuple["TabularGEM", Array, Float[Array, ""]]:
        t, length = transition, self.replay.rows - 2
        reached = self.tables.state(t.reached_obs)
        steps = ReplayBatch(view[:, None], t.action, t.reward, t.terminated, reached[:, None])
        replay, pending = self.replay.add(steps, t.truncated), self.pending + 1
        due = jnp.where(t.done | (pending == length), pending, 0)
        # Counted back from the cursor, which a truncation moves one row further.
        back = jnp.arange(length + 1) - t.truncated.astype(jnp.int32)[:, None]
        active = ((back >= 0) & (back < due[:, None])).ravel()
        tables, error = jax.lax.cond(
            active.any(),
            lambda: self._sweep(replay, replay.newest(length + 1)[::-1], active[::-1]),
            lambda: (self.tables, jnp.float32(0)),
        )
        count = self.steps.add(len(view))
        agent = replace(self, tables=tables, replay=replay, pending=pending - due, steps=count)
        return agent, tables.state(t.next_obs), error / len(view)

    def _sweep(
        self, replay: Replay, places: Int[Array, " steps"], active: Bool[Array, " steps"]
    ) -> tuple[QTables, Float[Array, ""]]:
        def bootstrap(obs: Array, _: PRNGKeyArray) -> Array:
            return self.tables.values.max(axis=-1)[:, obs[:, 0].astype(jnp.int32)]

        key = jax.random.fold_in(to_key(self.key), self.steps.low)
        planned, steps = self.planner(replay, bootstrap, self.gamma, key), replay.get(places)
        chosen = jax.random.randint(key, places.shape, 0, 2)
        entries = chosen, steps.obs[:, 0].astype(jnp.int32), steps.action
        ticks = self.steps.low * len(places) + jnp.arange(len(places), dtype=jnp.uint32)
        tables, errors = jax.lax.scan(
            lambda tables, row: tables.move(*row),
            self.tables,
            (entries, planned[chosen, places], active, ticks),
        )
        return tables, errors.sum()
