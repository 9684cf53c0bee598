"""Finding and setting a parameter of an environment, by its name."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from ptq._core.arrays import dotted, is_array
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment
from ptq.envs.effects import has_effect
from ptq.envs.gymnasium.adapter import Gymnasium
from ptq.envs.gymnasium.parameters import check_range
from ptq.envs.gymnax import games


def exposed(env: AbstractEnvironment, parameter: str, least: float | None) -> AbstractEnvironment:
    """The environment with this parameter among its leaves, though its simulator is in Python.

    `least` is the lowest value that the parameter will take, if that is known.
    """
    if any(f".{name}".endswith(f".{parameter}") for name in _numbers(env)):
        return env

    def expose(node: Any) -> Any:
        if not isinstance(node, Gymnasium):
            return node
        if least is not None:
            check_range(node.host.first, parameter, least)
        return node.with_parameter(parameter)

    return jax.tree.map(expose, env, is_leaf=lambda node: isinstance(node, Gymnasium))


def with_value(
    env: AbstractEnvironment, name: str, value: Shaped[Array, ""], derives: bool = True
) -> AbstractEnvironment:
    """The environment with this value of the parameter, whose `full_name` is `name`."""
    env = jax.tree.map_with_path(lambda path, leaf: value if dotted(path) == name else leaf, env)
    return _with_derived(env, name) if derives else env


def is_whole_number(env: AbstractEnvironment, name: str) -> bool:
    return jnp.issubdtype(jnp.result_type(_numbers(env)[name]), jnp.integer)


def require_effect(env: AbstractEnvironment, name: str, like: Shaped[Array, ""]) -> None:
    if not has_effect(lambda value: with_value(env, name, value), like):
        raise ConfigError(
            f"{name} has no effect on the steps of this environment, so it cannot change"
        )


def _with_derived(env: AbstractEnvironment, parameter: str) -> AbstractEnvironment:
    """The environment in which the gymnax parameters that are worked out from this one follow."""
    owner, _, name = parameter.rpartition(".")

    def is_owner(path: Any, node: Any) -> bool:
        return dotted(path) == owner

    def derive(path: Any, node: Any) -> Any:
        return games.with_derived(node, changed={name}) if is_owner(path, node) else node

    return jax.tree.map_with_path(derive, env, is_leaf=is_owner, is_leaf_takes_path=True)


def full_name(env: AbstractEnvironment, parameter: str) -> str:
    """The dotted path of the one number whose path ends so."""
    names = list(_numbers(env))
    matches = [name for name in names if f".{name}".endswith(f".{parameter}")]
    if parameter in names:
        return parameter
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ConfigError(f"{parameter} may mean {' or '.join(matches)}: give one of those")
    raise ConfigError(
        f"{type(env).__name__} has no number named {parameter} that can change while it runs; "
        f"it has {', '.join(names) or 'none'}"
    )


def _numbers(env: AbstractEnvironment) -> dict[str, Any]:
    return {dotted(path): leaf for path, leaf in jax.tree.leaves_with_path(env) if _is_number(leaf)}


def _is_number(leaf: Any) -> bool:
    if is_array(leaf):
        return leaf.shape == () and jnp.issubdtype(leaf.dtype, jnp.number)
    return type(leaf) in (int, float)
