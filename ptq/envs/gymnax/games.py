"""Making the environments that gymnax and Foragax have registered."""

import dataclasses
import difflib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq._core.kernel import outside_traces
from ptq.envs.identity import defaults_of

_PLAIN = (bool, int, float, str, type(None))


def registered() -> list[str]:
    """The names that gymnax knows."""
    with outside_traces():
        import gymnax  # Slow to import.

    return list(gymnax.registered_envs)


def unknown_environment(name: str, known: list[str]) -> ConfigError:
    nearest = difflib.get_close_matches(name, known, n=3, cutoff=0.5)
    return ConfigError(f"unknown environment {name!r}; choose from {', '.join(nearest or known)}")


def make_game(name: str, options: dict[str, Any]) -> Any:
    """The environment of that name, made with these arguments of its constructor."""
    if all(isinstance(value, _PLAIN) for value in options.values()):
        return _shared_game(name, **options)
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(options)):
        return _new_game(name, options)  # A recipe's `build` made one from its key.
    with outside_traces():
        return _new_game(name, options)


def constructor_defaults(name: str, game: Any) -> dict[str, Any]:
    """The options of a registered environment's constructor, with their defaults."""
    defaults = defaults_of(type(game))
    if name.startswith("Foragax"):
        from foragax import registry

        config = registry.ENV_CONFIGS[registry.ENV_ALIASES.get(name, name)]
        defaults = defaults | config | defaults_of(registry.make)
        del defaults["env_id"]
    return defaults


def parameter_names(params: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(params)]


def with_changes(name: str, params: Any, changes: dict[str, Any]) -> Any:
    """Parameters with some changed. A list becomes an array, and text is no number."""
    changes = dict(changes)
    for field, value in changes.items():
        default = getattr(params, field)
        if isinstance(value, str) and not isinstance(default, str):
            if default is not None or field == "max_steps_in_episode":
                raise ConfigError(f"{field} of {name} must be a number, and is {value!r}")
        elif isinstance(value, list | tuple) and isinstance(default, jax.Array | np.ndarray):
            changes[field] = jnp.asarray(value, default.dtype)
    return with_derived(dataclasses.replace(params, **changes), changed=set(changes))


def with_derived(params: Any, changed: set[str]) -> Any:
    """Parameters in which those that gymnax stores, but defines by others, follow the changed."""
    if type(params).__module__ != "gymnax.environments.classic_control.cartpole":
        return params
    derived = {}
    if changed & {"masscart", "masspole"}:
        derived["total_mass"] = params.masscart + params.masspole
    if changed & {"masspole", "length"}:
        derived["polemass_length"] = params.masspole * params.length
    return dataclasses.replace(params, **{name: derived[name] for name in derived.keys() - changed})


def published_options(name: str) -> dict[str, Any]:
    """The options of a published task, where they are not its package's defaults."""
    return {"aperture_size": 9} if name == "ForagaxNeverEndingRelearning-v1" else {}


def mend_foragax(game: Any) -> None:
    """gymnax 1.1 calls `is_terminated`, and Foragax has only the old name."""
    for cls in type(game).__mro__:
        if cls.__module__.startswith("foragax."):
            game.is_terminated = game.is_terminal
        if "is_terminated" in vars(cls):
            return


@functools.lru_cache(maxsize=32, typed=True)
def _shared_game(name: str, /, **options: Any) -> Any:
    """One object for each name and options, so that environments share compiled programs."""
    with outside_traces():
        return _new_game(name, options)


def _new_game(name: str, options: dict[str, Any]) -> Any:
    if name.startswith("Foragax"):
        require_extra(name, "foragax")
        from foragax import registry

        known = [*registry.ENV_CONFIGS, *registry.ENV_ALIASES]
        make = registry.make
    else:
        known = registered()
        make = _gymnax_game
    if name not in known:
        raise unknown_environment(name, known)
    try:
        return make(name, **options)
    except OSError as error:
        raise ConfigError(f"{name} could not fetch its data: {error}") from error
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise ConfigError(f"{name} cannot be made with {options}: {cause}") from error


def _gymnax_game(name: str, /, **options: Any) -> Any:
    import gymnax

    return gymnax.make(name, **options)[0]
