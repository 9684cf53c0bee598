"""What a Gymnasium environment and its wrappers hold: limits, settings and statistics."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ptq.envs.identity import (
    attributes,
    changed,
    defaults_of,
    settings_of,
    settings_text,
    wrapper_text,
)

# These wrappers and options only watch, so runs with and without them are of one task.
_WATCHERS = (
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
)
_NOT_THE_TASK = ("render_mode", "disable_env_checker", "max_episode_steps")


def wrappers(env: Any) -> list[Any]:
    """From the outermost inward."""
    import gymnasium

    found = []
    while isinstance(env, gymnasium.Wrapper):
        found.append(env)
        env = env.env
    return found


def time_limits(env: Any) -> list[Any]:
    """Its `TimeLimit` wrappers."""
    import gymnasium

    return [x for x in wrappers(env) if isinstance(x, gymnasium.wrappers.TimeLimit)]


def statistics(env: Any) -> list[tuple[Any, str]]:
    """Each running mean and variance that a wrapper keeps: the wrapper, and the attribute."""
    return [
        (wrapper, name)
        for wrapper in wrappers(env)
        for name, value in vars(wrapper).items()
        if {"mean", "var", "count"} <= set(attributes(value))
    ]


def other_normalizers(env: Any) -> list[str]:
    """The wrappers that normalise, to go by their names, with statistics that cannot be found."""
    known = [wrapper for wrapper, _ in statistics(env)]
    names = [type(wrapper).__name__ for wrapper in wrappers(env) if wrapper not in known]
    return [name for name in names if re.search("Norm|Standardi|Running|Whiten", name)]


def named_options(env: Any, options: dict[str, Any]) -> str:
    """The options that were given with a registered name, but for its defaults."""
    import gymnasium

    registered = gymnasium.registry.get(env.unwrapped.spec.id)
    defaults = defaults_of(type(env.unwrapped)) | getattr(registered, "kwargs", {})
    return _task_text(changed(options, defaults))


def made_options(
    env: Any, make: Callable[..., Any], options: dict[str, Any], time_limit: int
) -> str:
    """The options and the wrappers of what a function made."""
    settings = _base_settings(env.unwrapped, make)
    if isinstance(make, functools.partial):
        options = make.keywords | options
        make = make.func
    settings |= changed(options, defaults_of(make))
    texts = [_task_text(settings)]
    limits = time_limits(env)
    for wrapper in reversed(wrappers(env)):
        if wrapper in limits and wrapper._max_episode_steps >= time_limit:
            continue
        if type(wrapper).__name__ not in _WATCHERS:
            texts.append(wrapper_text(wrapper, _wrapper_settings(wrapper)))
    return "; ".join(filter(None, texts))


def _base_settings(base: Any, make: Callable[..., Any]) -> dict[str, Any]:
    if make is type(base):
        return {}  # Its options are all that it was given.
    arguments = getattr(getattr(base, "spec", None), "kwargs", None)
    if arguments is None:
        return settings_of(base)
    settings = changed(arguments, defaults_of(type(base)))
    if type(base).__module__.startswith("gymnasium."):
        # A function may go on to set a constant, such as CartPole's gravity. A twin shows which.
        twin = type(base)(**arguments)
        numbers = {name: x for name, x in vars(base).items() if isinstance(x, int | float)}
        settings |= changed(numbers, vars(twin))
        twin.close()
    return settings


def _wrapper_settings(wrapper: Any) -> dict[str, Any]:
    recorded = vars(wrapper).get("_saved_kwargs")
    if recorded is not None and type(wrapper).__module__.startswith("gymnasium."):
        recorded = {name: x for name, x in recorded.items() if name != "env"}
        return changed(recorded, defaults_of(type(wrapper)))
    return settings_of(wrapper, wrapper.env)


def _task_text(settings: dict[str, Any]) -> str:
    return settings_text({name: x for name, x in settings.items() if name not in _NOT_THE_TASK})
