"""A game whose rules change without warning, and the named versions of Craftax-Classic."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Shaped

from ptq._core.branches import only_if
from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.changes import AbstractChange, CostlyAchievements, ShuffledActions, ShuffledChannels
from ptq.envs.craftax.games import CraftaxClassic
from ptq.envs.wrappers import _AbstractWrapper
from ptq.features.layout import Layout, OneHot

_MOST_REGIMES = 4096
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

    def __init__(
        self,
        env: AbstractEnvironment,
        changes: Sequence[AbstractChange],
        num_regimes: Size | None = 4,
        phase_steps: Sequence[Size | float] = (8000, 24_000),
        *,
        shown: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        for change in changes:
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
        return tuple(self._rule(index, regime) for index in range(len(self.changes)))

    def held_tasks(self) -> tuple["ChangingRules", ...]:
        regimes = range(self.num_regimes or _HELD_OF_ENDLESS)
        return tuple(self.held_task(regime) for regime in regimes)

    def held_task(self, number: int) -> "ChangingRules":
        last = 2**31 - 1 if self.num_regimes is None else self.num_regimes - 1
        return replace(self, held=jnp.int32(as_size("task", number, low=0, high=last)))

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Shaped[Array, "..."]]:
        inner, obs = self.env.reset(key)
        zero = jnp.int32(0)
        regime = zero if self.held is None else self.held
        state = _State(
            inner=inner,
            phase=zero,
            regime=regime,
            time=zero,
            length=self._length(zero),
            rules=self.rules(regime),
            met=jnp.zeros(self.num_regimes or 0, bool),
            unlocked=jnp.zeros(len(self.achievements), bool),
        )
        return state, self._show(state, obs)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Shaped[Array, "..."]]:
        inner, obs = self.env.next_episode(state.inner, key)
        state = replace(state, inner=inner, unlocked=jnp.zeros_like(state.unlocked))
        return state, self._show(state, obs)

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        for change, rule in zip(self.changes, state.rules, strict=True):
            action = change.action(self.env, rule, action)
        inner, outcome = self.env.step(state.inner, action, key)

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
        state = self._switch_if_due(replace(state, inner=inner, time=time, unlocked=unlocked))
        # The observation is the next action's, and so is shown under the next step's rules.
        obs = self._show(state, outcome.obs)
        return state, replace(outcome, obs=obs, reward=reward, info=info)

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
        ahead = jax.random.randint(self._key(0, phase), (), minval=1, maxval=self.num_regimes)
        return (last + ahead) % self.num_regimes

    def _length(self, phase: Int[Array, ""]) -> Int[Array, ""]:
        fewest, most = self.phase_steps
        return jax.random.randint(self._key(1, phase), (), minval=fewest, maxval=most + 1)

    def _rule(self, index: int, regime: Int[Array, ""] | int) -> Array:
        return self.changes[index].draw(self.env, self._key(2 + index, regime))

    def _key(self, purpose: int, number: Int[Array, ""] | int) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.fold_in(to_key(self.key), purpose), number)

    def _is_regime(self, state: _State) -> Bool[Array, " regimes"]:
        return jnp.arange(len(state.met)) == state.regime

    def _show(self, state: _State, obs: Shaped[Array, "..."]) -> Shaped[Array, "..."]:
        for change, rule in zip(self.changes, state.rules, strict=True):
            obs = change.obs(self.env, rule, obs)
        if self.shown:
            obs = jnp.append(obs, self._is_regime(state).astype(obs.dtype))
        return obs


def changing_craftax(
    scenario: str,
    *,
    told: bool = False,
    phase_steps: Sequence[Size | float] = (8000, 24_000),
    key: PRNGKeyArray,
) -> ChangingRules:
    """Craftax-Classic with changing rules. One key gives every scenario the same phases.

    Args:
        scenario: What a regime decides. `controls`: what each action does, apart from noop and the
            moves. `rewards`: which 7 of the 22 achievements cost 1. `looks`: which channel shows
            which block. These have four regimes. `novel` is `controls` with a new regime in every
            phase, and in `still` a regime decides nothing.
        told: The game as it is to an agent that knows the regime. Such an agent can undo a
            shuffle, so there is none. In `rewards`, the regime's number is shown.
        phase_steps: As in `ChangingRules`.
        key: Draws the regimes and the phases.

    Example:
        ```python
        env = ptq.envs.changing_craftax("controls", key=jax.random.key(0))
        ```
    """
    controls = ShuffledActions(kept=range(5))
    scenarios = {
        "controls": [controls],
        "rewards": [CostlyAchievements()],
        "looks": [ShuffledChannels("block")],
        "novel": [controls],
        "still": [],
    }
    if scenario not in scenarios:
        raise ConfigError(f"unknown scenario {scenario!r}; choose from {', '.join(scenarios)}")
    is_undone = told and scenario != "rewards"
    return ChangingRules(
        CraftaxClassic(),
        changes=[] if is_undone else scenarios[scenario],
        num_regimes=None if scenario == "novel" else 4,
        phase_steps=phase_steps,
        shown=told and not is_undone,
        key=key,
    )
