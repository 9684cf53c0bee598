"""gymnax's environments, and those written in its style."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.branches import on_cpu
from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.kernel import outside_traces
from ptq._core.trees import replace, strongly_typed
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.effects import has_effect
from ptq.envs.grids import Declared
from ptq.envs.gymnax import foragax_shortcuts, games as gymnax_games, layers as gymnax_layers
from ptq.envs.gymnax.games import registered as registered
from ptq.envs.identity import changed, settings_text
from ptq.envs.spaces import (
    Actions,
    Observations,
    assemble,
    is_composite,
    is_discrete,
    is_whole,
    value_leaves,
)
from ptq.envs.wrappers import StickyActions
from ptq.features.layout import Layout

_TRIAL_STEPS = 100

MINATAR = {
    "asterix": "Asterix-MinAtar",
    "breakout": "Breakout-MinAtar",
    "freeway": "Freeway-MinAtar",
    "seaquest": "Seaquest-MinAtar",
    "space-invaders": "SpaceInvaders-MinAtar",
}


class Gymnax(AbstractEnvironment):
    """An environment of gymnax or Foragax, with its observation flattened.

    Args:
        env: A registered name, or an environment in gymnax's style, with any wrappers.
        action_levels: Continuous actions are cut into this many values along each axis. With
            `None` they stay continuous.
        grid_axes: As in `Gymnasium`.
        grid_values: As in `Gymnasium`.
        params: Changes to the environment's default parameters, such as `gravity=20.0`, or a whole
            set of them as `params=`. With a name, also options of its constructor, such as
            `size=5`. `time_limit` stands for `max_steps_in_episode`.

    Example:
        ```python
        env = ptq.envs.Gymnax("CartPole-v1", gravity=20.0, time_limit=200)
        ```
    """

    params: Any
    game: Any = eqx.field(static=True)
    name: str = eqx.field(static=True)
    observations: Observations
    actions: Actions
    # The constructor's options and the wrappers, as text: a run cannot look into `game`.
    options: str = eqx.field(static=True, default="")

    def __init__(
        self,
        env: Any,
        *,
        action_levels: Size | None = 3,
        grid_axes: str | None = None,
        grid_values: str | int | Sequence[int] | None = None,
        **params: Any,
    ) -> None:
        self.name = env if isinstance(env, str) else type(env).__name__
        whole_set = None
        if dataclasses.is_dataclass(params.get("params")):
            whole_set = params.pop("params")
        if isinstance(env, str):
            params = gymnax_games.published_options(env) | params
            self.game, self.options, params = _named_game(env, params)
        else:
            _require_style(env)
            self.game = env
            with outside_traces():
                self.options = gymnax_layers.options_text(env)
        gymnax_games.mend_foragax(gymnax_layers.layers(self.game)[-1])
        with outside_traces():
            defaults = self.game.default_params if whole_set is None else whole_set
            known = gymnax_games.parameter_names(defaults)
            if "time_limit" in params and "time_limit" not in known:
                params["max_steps_in_episode"] = as_size("time_limit", params.pop("time_limit"))
            _require_known(self.name, params, known)
            self.params = gymnax_games.with_changes(self.name, defaults, params)
            self.actions = Actions(self.game.action_space(self.params), action_levels)
            self.observations = self._read_observations(Declared(grid_axes, grid_values))
        if isinstance(env, str) and gymnax_layers.is_stock(self.game):
            self._refuse_idle(changed(params, vars(defaults)))

    def _read_observations(self, declared: Declared) -> Observations:
        space = self.game.observation_space(self.params)
        chain = gymnax_layers.layers(self.game)
        if not all(map(gymnax_layers.is_stock, chain)):
            sample = functools.partial(_sample, self.game, self.params, self.actions)
            return Observations(space, sample, declared)
        # The stock games are known, which saves compiling them: their channels come last, and all
        # but their pictures hold whole numbers.
        shape = getattr(space, "shape", None) or ()
        if len(shape) == 3 and declared.axes is None:
            declared = declared._replace(axes="HWC")
        is_coloured = getattr(chain[-1], "observation_type", None) == "rgb"
        is_picture = is_coloured or type(chain[-1]).__name__ == "MNISTBandit"
        return Observations(space, lambda _: None if is_picture else np.arange(2), declared)

    def _refuse_idle(self, given: dict[str, Any]) -> None:
        """Refuse a real parameter that the game never reads, as some read only when they draw."""
        for name, value in given.items():

            def with_value(value: Any, name: str = name) -> Gymnax:
                params = gymnax_games.with_changes(self.name, self.params, {name: value})
                return replace(self, params=params)

            if type(value) is float and not has_effect(with_value, value):
                raise ConfigError(f"{name} has no effect on the steps of {self.name}")

    @property
    def layout(self) -> Layout:
        return self.observations.layout

    @property
    def num_actions(self) -> int:
        return self.actions.size

    @property
    def continuous(self) -> bool:
        return self.actions.continuous

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.actions.names

    @property
    def episodic(self) -> bool:
        return getattr(self.params, "max_steps_in_episode", True) is not None

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        if not gymnax_layers.needs_step(self.game):
            obs, state = self.game.reset_env(key, self.params)
            return _as_arrays(state), self.observations(obs)
        obs, inner = self.game.reset(key, self.params)
        obs = self.observations(obs)
        state = {"inner": _as_arrays(inner), "obs": obs, "restarted": jnp.array(False)}
        return state, obs

    def next_episode(self, state: Any, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        fresh, obs = self.reset(key)
        if not gymnax_layers.needs_step(self.game):
            return fresh, obs
        # If the last step began an episode itself, that one has the wrappers' state, so it stays.
        begun = state | {"restarted": jnp.array(False)}
        state = jax.tree.map(lambda a, b: jnp.where(state["restarted"], a, b), begun, fresh)
        return state, state["obs"]

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        chosen = _in_space(self.game, self.params, self.actions(action))
        if gymnax_layers.needs_step(self.game):
            return self._step_wrapped(state, chosen, key)
        # `step_env`, because `step` starts a new episode on every call.
        step_env = self.game.step_env
        if foragax_shortcuts.is_foragax(self.game):
            step_env = foragax_shortcuts.step_with_shortcuts(self.game)
        result = step_env(key, state, chosen, self.params)
        if len(result) != 5:
            raise ConfigError(
                "step_env must return (obs, state, reward, terminated, info), "
                f"and gave {len(result)} values"
            )
        obs, after, reward, ended, _ = result
        after = _typed_as(state, after)
        cut = self.episodic and self.game.is_truncated(after, self.params)
        return after, self._outcome(obs, reward, terminated=ended, truncated=cut)

    def _always_restarts(self) -> bool:
        # As gymnax itself does, whose games are written for an accelerator.
        return self.episodic and not on_cpu()

    def _step_wrapped(self, state: Any, chosen: Any, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        step = gymnax_layers.step_through(self.game, self.params, state["inner"], chosen, key)
        after = {
            "inner": _typed_as(state["inner"], step.state),
            "obs": self.observations(step.next_obs),
            "restarted": step.restarted,
        }
        outcome = self._outcome(
            step.reached_obs, step.reward, terminated=step.terminated, truncated=step.truncated
        )
        return after, outcome

    def _outcome(self, obs: Any, reward: Any, *, terminated: Any, truncated: Any) -> Outcome:
        return Outcome(
            self.observations(obs),
            reward=_one_number("reward", reward),
            terminated=_one_number("terminated", terminated).astype(bool),
            truncated=_one_number("truncated", truncated).astype(bool),
        )


class _MinAtar(Gymnax):
    @property
    def action_names(self) -> tuple[str, ...]:
        return "noop", "left", "up", "right", "down", "fire"

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        state, obs = super().reset(key)
        # Space Invaders keeps this switch in its state, and turns it on at each reset.
        if hasattr(state, "ramping"):
            state = state.replace(ramping=jnp.array(False))
        return state, obs


def minatar(game: str, sticky: ArrayLike = 0.1) -> AbstractEnvironment:
    """A MinAtar game as continual MinAtar plays it (Anand and Precup, 2023).

    It has all six actions, sticky with this probability, no difficulty ramp, and no time limit but
    Freeway's 2500 steps. `game` is asterix, breakout, freeway, seaquest or space-invaders.
    """
    if game not in MINATAR:
        raise ConfigError(f"unknown game {game!r}; choose from {', '.join(MINATAR)}")
    env = gymnax_games.make_game(MINATAR[game], {"use_minimal_action_set": False})
    params: dict[str, Any] = {}
    if game != "freeway":
        params["max_steps_in_episode"] = 2**31 - 1
    if hasattr(env.default_params, "ramping"):
        params["ramping"] = False
    # Its only option is the set of actions, which a run sees in `actions`.
    adapter = replace(_MinAtar(env, **params), options="")
    return StickyActions(adapter, sticky)


def _named_game(name: str, given: dict[str, Any]) -> tuple[Any, str, dict[str, Any]]:
    """The environment, its options as text, and those of `given` that are for its parameters."""
    try:
        plain = gymnax_games.make_game(name, {})
    except ConfigError:  # One that a user registered may need its options.
        plain = gymnax_games.make_game(name, given)
    with outside_traces():
        fields = gymnax_games.parameter_names(plain.default_params)
    defaults = gymnax_games.constructor_defaults(name, plain)
    params = {key: x for key, x in given.items() if key in fields or key == "time_limit"}
    options = {key: x for key, x in given.items() if key not in params}
    try:
        game = gymnax_games.make_game(name, options)
    except ConfigError:
        # Only now, since a registered function may take other options than its class does.
        _require_known(name, options, [*fields, *defaults])
        raise
    return game, settings_text(changed(options, defaults)), params


def _require_style(game: Any) -> None:
    with outside_traces():  # The parameters may hold arrays.
        styled = not isinstance(game, type) and hasattr(game, "default_params")
    if not styled:
        raise ConfigError(
            "Gymnax takes a name or an environment object in gymnax's style, with default_params, "
            f"and got a {type(game).__name__}"
        )


def _require_known(name: str, given: dict[str, Any], known: list[str]) -> None:
    unknown = sorted(set(given) - set(known))
    if unknown:
        raise ConfigError(f"{name} has no parameter {unknown[0]}, only {', '.join(known)}")


def _in_space(game: Any, params: Any, numbers: Shaped[Array, "..."]) -> Any:
    """The action with these numbers, in the structure and the types of the game's space."""

    def convert(space: Any, part: Array) -> Array:
        if is_whole(space) and jnp.issubdtype(part.dtype, jnp.floating):
            dtype = jnp.int32 if is_discrete(space) else jax.dtypes.canonicalize_dtype(space.dtype)
            return jnp.round(part).astype(dtype)
        return part

    with outside_traces():
        space = game.action_space(_untraced(game, params))
    if is_composite(space):
        return assemble(space, numbers, convert)
    return convert(space, numbers)


def _sample(game: Any, params: Any, actions: Actions, place: int) -> np.ndarray | None:
    """This part of the observation in some random play."""
    params = _untraced(game, params)
    if gymnax_layers.needs_step(game):
        reset_game = game.reset
        step_game = game.step
    else:
        reset_game = game.reset_env
        step_game = game.step_env

    def step(state: Any, keys: Array) -> tuple[Any, Array]:
        action_key, step_key = keys
        if actions.continuous:
            action = jax.random.uniform(action_key, (actions.size,), minval=-1)
        else:
            action = jax.random.randint(action_key, (), minval=0, maxval=actions.size)
        chosen = _in_space(game, params, actions(action))
        obs, after = step_game(step_key, state, chosen, params)[:2]
        return _typed_as(state, after), value_leaves(obs)[place]

    def play(key: PRNGKeyArray) -> Array:
        obs, state = reset_game(key, params)
        keys = jax.random.split(key, (_TRIAL_STEPS, 2))
        _, later = jax.lax.scan(step, _as_arrays(state), keys)
        return jnp.concatenate([jnp.asarray(value_leaves(obs)[place])[None], later])

    try:
        return np.asarray(jax.jit(play)(jax.random.key(0)), np.float32)
    except Exception:  # The run, or `check`, meets the same fault and reports it.
        return None


def _untraced(game: Any, params: Any) -> Any:
    """The parameters, with the default in place of any that has no value yet."""
    traced = [
        name
        for name in gymnax_games.parameter_names(params)
        if any(isinstance(x, Tracer) for x in jax.tree.leaves(getattr(params, name)))
    ]
    defaults = {name: getattr(game.default_params, name) for name in traced}
    return dataclasses.replace(params, **defaults)


def _one_number(name: str, value: Any) -> Shaped[Array, ""]:
    try:
        return jnp.asarray(value).reshape(())
    except (TypeError, ValueError) as error:
        found = f"has the shape {value.shape}" if hasattr(value, "shape") else f"is {value!r}"
        raise ConfigError(f"{name} must be one number, and {found}") from error


def _as_arrays(state: Any) -> Any:
    return strongly_typed(jax.tree.map(jnp.asarray, state))


def _typed_as(before: Any, after: Any) -> Any:
    """A state with the types of the one before it, as a compiled loop needs."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), before, after)
