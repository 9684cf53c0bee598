"""A function among a run's parts as text, so that two optimisers are never taken for one.

An optax transformation keeps its hyperparameters in the closures of its functions. The text of
`optax.sgd(0.1)` is `function: scale(step_size=-0.1)`.
"""

import inspect
import types
from collections.abc import Mapping
from typing import Any

import optax

from ptq.envs.identity import attributes, value_text
from ptq.store.identity import FUNCTION

_DEEPEST = 16
# These only pass updates on to the transformations that they hold.
_TRANSPARENT = ("chain", "with_extra_args_support", "identity")


def function_text(function: Any) -> str:
    return FUNCTION + _text(function, depth=0)


def _text(value: Any, depth: int) -> str:
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, optax.GradientTransformation):
        return _text(value.update, depth + 1)
    if isinstance(value, types.MethodType) and _is_optaxs(value):
        return _call(type(value.__self__).__name__, attributes(value.__self__), depth)
    if isinstance(value, types.FunctionType):
        return _of_optax(value, depth) if _is_optaxs(value) else _of_user(value, depth)
    if isinstance(value, Mapping):
        return _call("", value, depth)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, (_text(item, depth + 1) for item in value)))
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return value_text(value)


def _is_optaxs(function: Any) -> bool:
    return (function.__module__ or "").partition(".")[0] == "optax"


def _of_optax(function: types.FunctionType, depth: int) -> str:
    """The name of the factory that made it, and the arguments that it has kept."""
    factory = function.__qualname__.partition(".")[0]
    captured = inspect.getclosurevars(function).nonlocals
    if factory in _TRANSPARENT:
        return _text(list(captured.values()), depth)
    return _call(factory, captured, depth)


def _of_user(function: types.FunctionType, depth: int) -> str:
    """Its name and code, with the functions that it holds and the settings that it reads."""
    outside = inspect.getclosurevars(function)
    code = function.__code__
    read = {}
    for name, value in (dict(outside.globals) | dict(outside.nonlocals)).items():
        if isinstance(value, optax.GradientTransformation | types.FunctionType):
            if name in outside.nonlocals or isinstance(value, tuple) or _is_optaxs(value):
                read[name] = value
        elif not isinstance(value, types.ModuleType | type):
            # Of a script's settings, only those that it names: the seed and the length may differ.
            entries = value if isinstance(value, Mapping) else attributes(value)
            for key, entry in entries.items():
                is_named = isinstance(key, str) and key in (*code.co_names, *code.co_consts)
                if is_named and isinstance(entry, int | float | str):
                    read[f"{name}.{key}"] = entry
    return _call(value_text(function), read, depth)


def _call(name: str, arguments: Mapping[Any, Any], depth: int) -> str:
    # An option that is off is left out, so that one which optax adds changes no text.
    given = {str(key): value for key, value in arguments.items() if not _is_off(value)}
    listed = ", ".join(f"{key}={_text(given[key], depth + 1)}" for key in sorted(given))
    return f"{name}({listed})"


def _is_off(value: Any) -> bool:
    return value is None or value is False
