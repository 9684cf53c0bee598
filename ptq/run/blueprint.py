"""The structure of an agent or an environment as JSON, so that a run of any script can be loaded.

This is no pickle. Rebuilding imports nothing and calls no constructor: it fills in the fields of
Equinox modules and layouts whose classes the program has already defined. Functions are not kept.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from ptq._errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar
from ptq.run.arrays import is_array, is_key


def draw(node: Any) -> Any:
    """The blueprint of a part. Arrays are described, but their contents are left out."""
    if is_array(node):
        if is_key(node):
            return {"key": str(jax.random.key_impl(node)), "shape": list(node.shape)}
        return {"dtype": str(node.dtype), "shape": list(node.shape)}
    if node is None or type(node) in (bool, int, str):
        return node
    if type(node) is float:
        return {"float": repr(node)}  # JSON has no infinity.
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        fields = {name: draw(getattr(node, name)) for name in node._fields}  # pyright: ignore[reportAttributeAccessIssue]
        return {"namedtuple": type(node).__name__, "fields": fields}
    if type(node) in (tuple, list):
        return {type(node).__name__: [draw(child) for child in node]}
    if type(node) is dict:
        return {"dict": [[draw(key), draw(child)] for key, child in node.items()]}
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {f.name: draw(getattr(node, f.name)) for f in dataclasses.fields(node)}
        return {"class": _name(type(node)), "fields": fields}
    return {"lost": getattr(node, "__name__", type(node).__name__), "callable": callable(node)}


def rebuild(plan: Any) -> Any:
    """A part with descriptions in place of its arrays. A function in it raises when called."""
    match plan:
        case None | bool() | int() | str():
            return plan
        case {"float": text}:
            return float(text)
        case {"dtype": dtype, "shape": shape}:
            return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))
        case {"key": impl, "shape": shape}:
            return jax.ShapeDtypeStruct(shape, jax.random.key(0, impl=impl).dtype)
        case {"tuple": children}:
            return tuple(map(rebuild, children))
        case {"list": children}:
            return list(map(rebuild, children))
        case {"dict": pairs}:
            return {rebuild(key): rebuild(child) for key, child in pairs}
        case {"namedtuple": name, "fields": fields}:
            values = list(map(rebuild, fields.values()))
            if name.startswith("GradientTransformation"):
                return optax.GradientTransformation(*values)
            return collections.namedtuple(name, list(fields))(*values)  # pyright: ignore[reportArgumentType]
        case {"class": name, "fields": fields}:
            part = object.__new__(_find(name, list(fields)))
            for field, child in fields.items():
                object.__setattr__(part, field, rebuild(child))
            return part
        case {"lost": name, "callable": True}:
            return lambda *args, **kwargs: _refuse(f"the function {name}")
        case {"lost": name}:
            _refuse(f"an object of type {name}")
    raise ConfigError(f"not the blueprint of a part: {str(plan)[:80]}")


def _refuse(what: str) -> NoReturn:
    raise ConfigError(
        f"a run folder cannot store {what}: build the agent again and call "
        "ptq.load(folder, like=agent)"
    )


def _find(name: str, fields: list[str]) -> type:
    known = [*_subclasses(eqx.Module), Layout, OneHot, Scalar]
    # A script's classes were in `__main__` when it ran, and are in its own module when imported.
    anywhere = re.sub(r"^__main__:", r":", name)
    matches = [
        cls
        for cls in known
        if (_name(cls).endswith(anywhere) if anywhere != name else _name(cls) == name)
        and [field.name for field in dataclasses.fields(cls)] == fields
    ]
    if not matches:
        raise ConfigError(
            f"the run was built with {name}({', '.join(fields)}), which is not defined here: "
            "import it first, or pass like= to ptq.load"
        )
    return matches[-1]


def _subclasses(cls: type) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _subclasses(child)


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
