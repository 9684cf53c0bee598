"""An environment whose rules change without warning."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Shaped

from ptq._core.branches import only_if
from ptq._core.checks import Size, as_size
from ptq._core.errors import ArgumentError, ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.changes import AbstractChange, CostlyAchievements
from ptq.envs.wrappers import _AbstractWrapper
from ptq.features.layout import Layout, OneHot

_MOST_REGIMES = 4096
_MOST_DRAWS = 1000  # For one regime, in the search for rules that are new.
_ORDER, _LENGTH, _FIRST_RULE = range(3)  # What a key is drawn for.
_HELD_OF_ENDLESS = 8  # Where regimes have no end, `held_tasks` gives the first so many.


class _State(eqx.Module):
    inner: Any
    phase: Int[Array, ""]
    regime: Int[Array, ""]
    time: Int[Array, ""]  # Steps taken in the phase.
    length: Int[Array, ""]  # Of the phase.
    rules: tuple[Array, ...]  # One for each change.
    met: Bool[Array, " regimes"]  # Regimes of earlier phases. It is empty if none ever returns.
    unlocked: Bool[Array, " achievements"]  # In this episode.


class ChangingRules(_AbstractWrapper):
    """A game that passes through *phases*, each under a *regime* that decides some of its rules.

    A switch may fall within an episode, which goes on. The agent is told nothing of it. The key
    alone decides the rules, the order and the lengths, so parallel environments switch together,
    and the game's own draws are those that it would make without this wrapper.

    The outcome's `info` gains, for the logs: `task`, the regime's number; `since_switch`, the
    steps taken in the phase; and `returning`, whether the regime has had an earlier phase.

    Args:
        env: The game.
        changes: What a regime decides.
        num_regimes: Each switch is to one of the others, drawn uniformly. With `None`, every phase
            has a new one.
        phase_steps: The fewest and the most steps of each environment in a phase.
        shown: Add the regime's number to the observation, as a one-hot field named `regime`.
        cycle: Take the regimes in the order of their numbers, again and again.
        distinct: Draw a regime's rules again if an earlier regime has the same, and refuse more
            regimes than the changes can tell apart.
        announced: Set `task_ended` on the last step of each phase.
        key: Draws the regimes and the phases.

    Example:
        ```python
        changes = [ptq.envs.ShuffledActions(kept=[0]), ptq.envs.CostlyAchievements()]
        env = ptq.envs.ChangingRules(ptq.envs.CraftaxClassic(), changes, key=jax.random.key(0))
        ```
    """

    env: AbstractEnvironment
    changes: tuple[AbstractChange, ...]
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)
    num_regimes: int | None = eqx.field(static=True)
    phase_steps: tuple[int, int] = eqx.field(static=True)
    shown: bool = eqx.field(static=True)
    held: Int[Array, ""] | None = None  # The regime of every phase, in `held_tasks`.
    cycle: bool = eqx.field(static=True, default=False)
    announced: bool = eqx.field(static=True, default=False)
    draws: Int[Array, " regimes"] | None = None  # If `distinct`, the number of each regime's key.

    def __init__(
        self,
        env: AbstractEnvironment,
        changes: Sequence[AbstractChange],
        num_regimes: Size | None = 4,
        phase_steps: Sequence[Size | float] = (8000, 24_000),
        *,
        shown: bool = False,
        cycle: bool = False,
        distinct: bool = False,
        announced: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        for change in changes:
            env = change.prepare(env)
            change.check(env)
        if len(phase_steps) != 2:
            raise ConfigError(f"phase_steps must be the fewest and the most, got {phase_steps}")
        if shown and num_regimes is None:
            raise ConfigError("regimes that never return have no one-hot field to be shown in")
        if num_regimes is not None:
            num_regimes = as_size("num_regimes", num_regimes, low=2, high=_MOST_REGIMES)
        fewest = as_size("the fewest steps of a phase", phase_steps[0], high=2**30)
        most = as_size("the most steps of a phase", phase_steps[1], low=fewest, high=2**30)
        self.env = env
        self.changes = tuple(changes)
        self.key = to_words(key)
        self.num_regimes = num_regimes
        self.phase_steps = (fewest, most)
        self.shown = shown
        self.cycle = cycle
        self.announced = announced
        self.held = None
        self.draws = None
        if distinct and num_regimes is not None:
            self.draws = _distinct_draws(self.env, self.changes, self.key, num_regimes)

    @property
    def layout(self) -> Layout:
        layout = self.env.layout
        if self.num_regimes is None or not self.shown:
            return layout
        extras = (*layout.extras, OneHot("regime", self.num_regimes))
        return dataclasses.replace(layout, extras=extras)

    @property
    def episodic(self) -> bool:
        return self.env.episodic

    @property
    def max_return(self) -> float | None:
        return None if self._has_costs else self.env.max_return

    def score(self, means: dict[str, float]) -> dict[str, Any]:
        """The game's own, unless achievements may cost: its figures would count those as gains."""
        return {} if self._has_costs else self.env.score(means)

    @property
    def _has_costs(self) -> bool:
        return any(isinstance(change, CostlyAchievements) for change in self.changes)

    def rules(self, regime: Int[Array, ""] | int) -> tuple[Array, ...]:
        """A regime's rule for each of the changes."""
        draw = regime if self.draws is None else self.draws[regime]
        return _rules(self.env, self.changes, self.key, regime=regime, draw=draw)

    def held_tasks(self) -> tuple["ChangingRules", ...]:
        regimes = range(self.num_regimes or _HELD_OF_ENDLESS)
        return tuple(self.held_task(regime) for regime in regimes)

    def held_task(self, number: int) -> "ChangingRules":
        last = 2**31 - 1 if self.num_regimes is None else self.num_regimes - 1
        return replace(self, held=jnp.int32(as_size("task", number, low=0, high=last)))

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Shaped[Array, "..."]]:
        zero = jnp.int32(0)
        regime = zero if self.held is None else self.held
        rules = self.rules(regime)
        inner, obs = self._simulator(rules).reset(key)
        state = _State(
            inner=inner,
            phase=zero,
            regime=regime,
            time=zero,
            length=self._length(zero),
            rules=rules,
            met=jnp.zeros(self.num_regimes or 0, bool),
            unlocked=jnp.zeros(len(self.achievements), bool),
        )
        return state, self._show(state, obs)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Shaped[Array, "..."]]:
        inner, obs = self._simulator(state.rules).next_episode(state.inner, key)
        state = replace(state, inner=inner, unlocked=jnp.zeros_like(state.unlocked))
        return state, self._show(state, obs)

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        for change, rule in zip(self.changes, state.rules, strict=True):
            action = change.action(self.env, rule, action)
        inner, outcome = self._simulator(state.rules).step(state.inner, action, key)

        unlocked = jnp.array([outcome.info[name] for name in self.achievements], bool)
        reward = outcome.reward
        for change, rule in zip(self.changes, state.rules, strict=True):
            reward = change.reward(self.env, rule, reward, unlocked & ~state.unlocked)

        time = state.time + 1
        info = outcome.info | {
            "task": state.regime,
            "since_switch": time,
            "returning": (state.met & self._is_regime(state)).any(),
        }
        if self.announced and self.held is None:
            outcome = replace(outcome, task_ended=outcome.task_ended | (time >= state.length))
        state = self._switch_if_due(replace(state, inner=inner, time=time, unlocked=unlocked))
        # The observation is the next action's, and so is shown under the next step's rules.
        obs = self._show(state, outcome.obs)
        return state, replace(outcome, obs=obs, reward=reward, info=info)

    def _simulator(self, rules: tuple[Array, ...]) -> AbstractEnvironment:
        env = self.env
        for change, rule in zip(self.changes, rules, strict=True):
            env = change.simulator(env, rule)
        return env

    def _switch_if_due(self, state: _State) -> _State:
        due = state.time >= state.length
        phase = jnp.where(due, state.phase + 1, state.phase)
        # Each draw is behind `only_if`, since it would cost more than a step of most games.
        regime = only_if(due, lambda: self._next_regime(phase, state.regime), known=state.regime)
        return replace(
            state,
            phase=phase,
            regime=regime,
            time=jnp.where(due, 0, state.time),
            length=only_if(due, lambda: self._length(phase), known=state.length),
            rules=only_if(due, lambda: self.rules(regime), known=state.rules),
            met=state.met | (due & self._is_regime(state)),
        )

    def _next_regime(self, phase: Int[Array, ""], last: Int[Array, ""]) -> Int[Array, ""]:
        if self.held is not None:
            return self.held
        if self.num_regimes is None:
            return phase
        if self.cycle:
            return phase % self.num_regimes
        key = _key(self.key, _ORDER, phase)
        ahead = jax.random.randint(key, (), minval=1, maxval=self.num_regimes)
        return (last + ahead) % self.num_regimes

    def _length(self, phase: Int[Array, ""]) -> Int[Array, ""]:
        fewest, most = self.phase_steps
        return jax.random.randint(
            _key(self.key, _LENGTH, phase), (), minval=fewest, maxval=most + 1
        )

    def _is_regime(self, state: _State) -> Bool[Array, " regimes"]:
        return jnp.arange(len(state.met)) == state.regime

    def _show(self, state: _State, obs: Shaped[Array, "..."]) -> Shaped[Array, "..."]:
        for change, rule in zip(self.changes, state.rules, strict=True):
            obs = change.obs(self.env, rule, obs)
        if self.shown:
            obs = jnp.append(obs, self._is_regime(state).astype(obs.dtype))
        return obs


def _key(words: KeyWords, purpose: int, number: Int[Array, ""] | int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.fold_in(to_key(words), purpose), number)


def _rules(
    env: AbstractEnvironment,
    changes: tuple[AbstractChange, ...],
    words: KeyWords,
    regime: Int[Array, ""] | int,
    draw: Int[Array, ""] | int,
) -> tuple[Array, ...]:
    return tuple(
        change.rule(env, regime, _key(words, _FIRST_RULE + index, draw))
        for index, change in enumerate(changes)
    )


def _distinct_draws(
    env: AbstractEnvironment, changes: tuple[AbstractChange, ...], words: KeyWords, num_regimes: int
) -> Int[Array, " regimes"]:
    """For each regime, the first of its draws whose rules no earlier regime has."""
    rules_of = jax.jit(lambda regime, draw: _rules(env, changes, words, regime, draw))
    draws: dict[bytes, int] = {}
    for regime in range(num_regimes):
        for draw in range(regime, _MOST_DRAWS * num_regimes, num_regimes):
            rules = b"".join(np.asarray(rule).tobytes() for rule in rules_of(regime, draw))
            if draws.setdefault(rules, draw) == draw:
                break
        else:
            raise ArgumentError(
                f"in this environment, the changes give only {regime} different regimes: set "
                f"`num_regimes` to at most that, or add another change",
                num_regimes="--num-regimes",
            )
    return jnp.array(list(draws.values()), jnp.int32)
