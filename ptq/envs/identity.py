"""The settings of another library's environment as text, which is the same in every process.

A run stores the text, so that a resume or a report can tell one task from another.
"""

import dis
import enum
import functools
import hashlib
import inspect
import re
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

_LONGEST = 60  # Characters of one value. A longer one is cut, and ends in its digest.
_LONGEST_LIST = 200  # The same for all the settings of one object.
_DEEPEST = 5  # Objects may refer to each other in a circle.
_CONSTANTS = (bool, int, float, str, bytes, tuple, frozenset, np.generic, np.ndarray, jax.Array)
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE")
_UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def settings_text(settings: Mapping[str, Any]) -> str:
    """Such as `is_slippery=False, size=5`."""
    pairs = [f"{name}={_short(_text(settings[name]), _LONGEST)}" for name in sorted(settings)]
    return _short(", ".join(pairs), _LONGEST_LIST)


def value_text(value: Any) -> str:
    """Any value, with a real number as a fraction, so that it is not taken for a size."""
    if isinstance(value, float | np.floating):
        return repr(float(value))
    return _short(_text(value), _LONGEST)


def wrapper_text(wrapper: Any, settings: Mapping[str, Any]) -> str:
    """Such as `ClipReward(max_reward=1)`."""
    return f"{type(wrapper).__name__}({settings_text(settings)})"


def defaults_of(function: Any) -> dict[str, Any]:
    """The default of each named parameter, which is `inspect.Parameter.empty` if it has none."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):  # Compiled code may not tell.
        return {}
    return {name: x.default for name, x in parameters.items() if x.kind not in _UNNAMED}


def changed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that differ from their defaults. To spell out a default changes no task."""
    return {
        name: value
        for name, value in settings.items()
        if name not in defaults or _text(value) != _text(defaults[name])
    }


def attributes(thing: Any, inner: Any = None) -> dict[str, Any]:
    """An object's attributes, without the environment that it wraps."""
    found = getattr(thing, "__dict__", {})
    return {name: x for name, x in found.items() if x is not inner and x is not thing}


def settings_of(thing: Any, inner: Any = None) -> dict[str, Any]:
    """What an object was made with, as far as its attributes show.

    If it keeps each argument under the parameter's name, these are the arguments that are not the
    defaults. Otherwise any attribute may stand for one, so all of them count.
    """
    defaults = defaults_of(type(thing))
    if inner is not None:
        defaults = dict(list(defaults.items())[1:])  # A wrapper's first is what it wraps.
    kept = {name.lstrip("_"): x for name, x in attributes(thing, inner).items()}
    if set(defaults) <= set(kept) and not _takes_any_keyword(type(thing)):
        kept = {name: x for name, x in kept.items() if name in defaults}
    return changed(kept, defaults)


def _takes_any_keyword(cls: type) -> bool:
    code = getattr(cls.__init__, "__code__", None)
    return code is not None and bool(code.co_flags & inspect.CO_VARKEYWORDS)


def _text(value: Any, depth: int = 0) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A command line's 2 and a script's 2.0 are one setting.
    if value is None or isinstance(value, bool | int | float | str | bytes | range):
        return repr(value)
    if isinstance(value, type):
        return value.__name__
    # A generator's state differs at each start, and a tracer has no value yet.
    if depth > _DEEPEST or isinstance(value, Tracer | np.random.Generator):
        return type(value).__name__
    if isinstance(value, np.ndarray | jax.Array):
        return _array_text(value, depth)
    if isinstance(value, Mapping):
        pairs = [f"{_text(key, depth + 1)}: {_text(x, depth + 1)}" for key, x in value.items()]
        return "{" + ", ".join(sorted(pairs)) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(_text(x, depth + 1) for x in value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_text(x, depth + 1) for x in value) + "]"
    if isinstance(value, functools.partial):
        return "partial" + _text([value.func, value.args, value.keywords], depth)
    if isinstance(value, types.MethodType):
        return _text(value.__func__, depth)
    if isinstance(value, types.FunctionType):
        return _function_text(value, depth)
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    if hasattr(value, "__fspath__") or isinstance(value, np.dtype):
        return repr(str(value))
    return type(value).__name__ + _text(attributes(value), depth + 1)


def _array_text(array: Any, depth: int) -> str:
    if isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    if array.size <= _LONGEST or array.dtype == object:
        return _text(array.tolist(), depth)
    return f"{array.dtype}{list(array.shape)}#{_digest(array.tobytes())}"


def _function_text(function: types.FunctionType, depth: int) -> str:
    """Its name, and a digest of its operators, names and constants.

    Bytecode would say more, but changes with Python's version.
    """
    code = function.__code__
    library = (function.__module__ or "").partition(".")[0]
    if library in ("numpy", "jax", "gymnasium", "gymnax", "foragax") and not code.co_freevars:
        return function.__name__  # Their code changes with their version, too.
    operators = [
        (instruction.opname, instruction.argrepr)
        for instruction in dis.get_instructions(code)
        if instruction.opname in _OPERATORS
    ]
    outside = inspect.getclosurevars(function)
    named = dict(outside.globals) | dict(outside.nonlocals)
    # Lists and other objects are left out: a function often keeps its notes in one.
    named = {name: x for name, x in named.items() if isinstance(x, _CONSTANTS)}
    constants = [x for x in code.co_consts if isinstance(x, _CONSTANTS)]
    defaults = [function.__defaults__, function.__kwdefaults__]
    body = _text([operators, code.co_names, constants, defaults, named], depth)
    return f"{function.__name__}#{_digest(body.encode())}"


def _short(text: str, longest: int) -> str:
    text = re.sub(r" at 0x[0-9a-f]+", "", text)  # A name may have been made from a `repr`.
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…#{_digest(text.encode())}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]
