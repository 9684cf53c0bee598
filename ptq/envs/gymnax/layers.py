"""gymnax's wrappers, which change `step`, and so expect episodes to restart by themselves."""

import inspect
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from ptq._core.errors import ConfigError
from ptq.envs.identity import (
    attributes,
    changed,
    settings_of,
    settings_text,
    wrapper_text,
)

# ptq does their work itself: it logs episodes, flattens observations and parts the two endings.
_REDUNDANT = ("LogWrapper", "FlattenObservationWrapper", "LegacyStepAPIWrapper")


class WrappedStep(NamedTuple):
    """What a step through the wrappers gave."""

    state: Any
    reached_obs: Any  # Before any restart.
    next_obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    restarted: Any  # `state` and `next_obs` are those of a new episode.


class _GameStep(NamedTuple):
    """A step's results in gymnax's present form."""

    obs: Any
    state: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


def layers(game: Any) -> list[Any]:
    """The wrappers from the outermost inward, and last the environment itself."""
    name = _inner_name(game)
    return [game] if name is None else [game, *layers(vars(game)[name])]


def is_stock(layer: Any) -> bool:
    """Its class is gymnax's or Foragax's own."""
    return _is_stock_class(type(layer))


def needs_step(game: Any) -> bool:
    """`step_env` and `reset_env` would go round something that `step` or `reset` does."""
    chain = layers(game)
    base = chain[-1]
    if any(_method_owners(wrapper) and not _is_redundant(wrapper) for wrapper in chain[:-1]):
        return True
    return not all(map(_is_stock_class, _method_owners(base)))


def options_text(game: Any) -> str:
    """The settings and the wrappers of a ready-made environment."""
    chain = layers(game)
    base = chain[-1]
    if type(base).__module__.startswith("gymnax."):
        # Each of gymnax's can be made without arguments, which shows what is not a default.
        settings = changed(attributes(base), attributes(type(base)()))
    else:
        settings = settings_of(base)
    settings.pop("is_terminated", None)  # Ours, on a Foragax game.
    texts = [settings_text(settings)]
    for index in reversed(range(len(chain) - 1)):
        wrapper = chain[index]
        if not _is_redundant(wrapper):
            texts.append(wrapper_text(wrapper, settings_of(wrapper, chain[index + 1])))
    if len(chain) > 1 and any(texts):
        texts[0] = wrapper_text(base, settings)  # The run's `name` is only the outermost class.
    return "; ".join(filter(None, texts))


def stateful_wrappers(game: Any, params: Any) -> list[str]:
    """The names of the user's wrappers that add arrays to the state."""
    if not needs_step(game):
        return []

    def count(layer: Any) -> int:
        state = jax.eval_shape(lambda: layer.reset(jax.random.key(0), params)[1])
        return len(jax.tree.leaves(state))

    return [
        type(wrapper).__name__
        for wrapper, inner in itertools.pairwise(layers(game))
        if not is_stock(wrapper) and count(wrapper) > count(inner)
    ]


def step_through(game: Any, params: Any, state: Any, action: Any, key: PRNGKeyArray) -> WrappedStep:
    """One step as gymnax takes it, so that the wrappers' state goes on from episode to episode."""
    try:
        result = game.step(key, state, action, params)
    except ValueError as error:
        if "values to unpack" not in str(error):
            raise
        raise ConfigError(
            f"a wrapper in {type(game).__name__} does not fit what it wraps: {error}. "
            "gymnax's step gives six values, and Foragax's five"
        ) from error
    step = _read_step(result)
    ended = jnp.logical_or(step.terminated, step.truncated).reshape(())

    # Few wrappers that change observations also change info["final_observation"]. So take the
    # same step over an environment that does not restart. XLA merges what the two have in common.
    unrestarted = _read_step(_without_restarts(game).step(key, state, action, params))
    reached_obs = unrestarted.obs
    final = unrestarted.info.get("final_observation", unrestarted.info.get("terminal_observation"))
    if final is not None and _shapes(final) == _shapes(reached_obs):
        # A `step` of the user's own may have restarted it all the same.
        lost = ended & _is_new(game, params, unrestarted.state)
        reached_obs = jax.tree.map(lambda a, b: jnp.where(lost, a, b), final, reached_obs)

    truncated = step.truncated
    time = _time(game, params, step.state)
    limit = getattr(params, "max_steps_in_episode", None)
    if type(layers(game)[-1]).__module__.startswith("foragax.") and limit is not None:
        truncated = jnp.logical_or(truncated, time >= limit)  # Its `step` knows no limit.
    return WrappedStep(
        state=step.state,
        reached_obs=reached_obs,
        next_obs=step.obs,
        reward=step.reward,
        terminated=step.terminated,
        truncated=truncated,
        restarted=ended & _is_new(game, params, step.state),
    )


class _Unrestarted:
    """An environment whose `step` stays in the last state of an episode."""

    def __init__(self, base: Any) -> None:
        self._base = base

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def step(self, key: Any, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        params = self._base.default_params if params is None else params
        step_key, _ = jax.random.split(key)  # As gymnax does, so that both steps are the same.
        obs, state, reward, terminated, info = self._base.step_env(step_key, state, action, params)
        truncated = self._base.is_truncated(state, params)
        ending = {"terminated": terminated, "truncated": truncated, "final_observation": obs}
        return obs, state, reward, terminated, truncated, dict(info) | ending


def _without_restarts(game: Any) -> Any:
    name = _inner_name(game)
    if name is None:
        usual = all(owner.__module__.startswith("gymnax.") for owner in _method_owners(game))
        return _Unrestarted(game) if usual else game
    twin = object.__new__(type(game))  # `copy.copy` never ends in a wrapper's `__getattr__`.
    vars(twin).update(vars(game))
    vars(twin)[name] = _without_restarts(vars(game)[name])
    return twin


def _read_step(result: Any) -> _GameStep:
    """A step's results in either of gymnax's forms. The older has one flag for both endings."""
    if len(result) == 6:
        obs, state, reward, terminated, truncated, info = result
        info = info or {}
    elif len(result) == 5:
        obs, state, reward, done, info = result
        info = info or {}
        not_terminated = jnp.logical_not(info.get("terminated", 0))
        cut = jnp.logical_and(info.get("truncated", False), not_terminated)
        terminated = jnp.logical_and(done, ~cut)
        truncated = jnp.logical_and(done, cut)
    else:
        raise ConfigError(
            "step must return (obs, state, reward, terminated, truncated, info), "
            f"and gave {len(result)} values"
        )
    return _GameStep(
        obs=obs, state=state, reward=reward, terminated=terminated, truncated=truncated, info=info
    )


def _is_new(game: Any, params: Any, state: Any) -> Bool[Array, ""]:
    """After an ending: whether it restarted. Without a clock to ask, it did, as gymnax's do."""
    time = _time(game, params, state)
    return jnp.asarray(time is None or time == 0)


def _time(game: Any, params: Any, state: Any) -> Any:
    """The clock of the innermost environment, wherever the wrappers keep its state."""
    base = layers(game)[-1]
    kind = type(jax.eval_shape(lambda: base.reset(jax.random.key(0), params)[1]))
    for node in jax.tree.leaves(state, is_leaf=lambda node: type(node) is kind):
        if type(node) is kind:
            return getattr(node, "time", None)
    return None


def _shapes(tree: Any) -> Any:
    return jax.tree.map(jnp.shape, tree)


def _inner_name(layer: Any) -> str | None:
    """The attribute that holds a wrapper's environment. An adapter's simulator is not one."""
    held = attributes(layer)
    return next((name for name in ("_env", "env") if _is_in_style(held.get(name))), None)


def _is_in_style(game: Any) -> bool:
    """It has gymnax's `step(key, state, action, params)`."""
    step = getattr(game, "step", None)
    if step is None:
        return False
    parameters = inspect.signature(step).parameters.values()
    return len(parameters) >= 4 or any(each.kind is each.VAR_POSITIONAL for each in parameters)


def _method_owners(layer: Any) -> list[type]:
    return [cls for cls in type(layer).__mro__ if "step" in vars(cls) or "reset" in vars(cls)]


def _is_stock_class(cls: type) -> bool:
    return cls.__module__.startswith(("gymnax.", "foragax."))


def _is_redundant(wrapper: Any) -> bool:
    return is_stock(wrapper) and type(wrapper).__name__ in _REDUNDANT
