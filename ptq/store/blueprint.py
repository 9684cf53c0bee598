"""The structure of an agent or an environment as JSON, so that a run of any script can be loaded.

This is no pickle. Rebuilding imports only ptq's own modules and calls no constructor: it fills in
the fields of Equinox modules and layouts whose classes ptq or the program defines. Functions are
not kept. Fields are matched by name, and one that a blueprint lacks takes its declared default.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from ptq._core.arrays import is_array, is_key
from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq._core.keys import is_key_field
from ptq.store import format_1, names
from ptq.system.progress import notice


def draw(node: Any) -> Any:
    """The blueprint of a part. Arrays are described, but their contents are left out."""
    if is_array(node):
        if is_key(node):
            return {"key": str(jax.random.key_impl(node)), "shape": list(node.shape)}
        return {"dtype": str(node.dtype), "shape": list(node.shape)}
    # These tests are of the exact type, since a subclass could not be rebuilt.
    if node is None or type(node) in (bool, int, str):
        return node
    if type(node) is float:
        return {"float": repr(node)}  # JSON has no infinity.
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        field_names = node._fields  # pyright: ignore[reportAttributeAccessIssue]
        return {"namedtuple": type(node).__name__, "fields": _draw_fields(node, field_names)}
    if type(node) in (tuple, list):
        return {type(node).__name__: [draw(child) for child in node]}
    if type(node) is dict:  # As pairs, since JSON's keys can only be text.
        return {"dict": [[draw(key), draw(child)] for key, child in node.items()]}
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        field_names = [field.name for field in dataclasses.fields(node)]
        return {"class": names.id_of(type(node)), "fields": _draw_fields(node, field_names)}
    return {"lost": getattr(node, "__name__", type(node).__name__), "callable": callable(node)}


def _draw_fields(node: Any, field_names: Iterable[str]) -> dict[str, Any]:
    return {name: draw(getattr(node, name)) for name in field_names}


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
            return tuple(rebuild(child) for child in children)
        case {"list": children}:
            return [rebuild(child) for child in children]
        case {"dict": pairs}:
            return {rebuild(key): rebuild(child) for key, child in pairs}
        case {"namedtuple": name, "fields": fields}:
            return _named_tuple(name, fields)
        case {"class": name, "fields": fields}:
            fields = format_1.upgraded_blueprint(name, fields)
            return _instance(_find(name, set(fields)), fields)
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


def _named_tuple(name: str, plans: dict[str, Any]) -> Any:
    """A named tuple with these fields. Its own class is not needed, and may be private."""
    values = [rebuild(plan) for plan in plans.values()]
    if name.startswith("GradientTransformation"):  # Parts check for this type.
        return optax.GradientTransformation._make(values)
    cls = collections.namedtuple(name, list(plans))  # pyright: ignore[reportArgumentType]
    return cls._make(values)


def _instance(cls: type, plans: dict[str, Any]) -> Any:
    """An object of this dataclass with its fields filled in. No constructor is called."""
    part = object.__new__(cls)
    defaults = field_defaults(cls)
    for field in dataclasses.fields(cls):
        value = rebuild(plans[field.name]) if field.name in plans else defaults[field.name]
        if is_key_field(field) and value is not None:  # Some blueprints hold a typed key here.
            value = jax.eval_shape(jax.random.key_data, value)
        object.__setattr__(part, field.name, value)
    return part


def _find(class_id: str, fields: set[str]) -> type:
    """The class to rebuild a stored one as, given the names of its stored fields."""
    candidates = _candidates(class_id)
    if not candidates:
        raise ConfigError(
            f"the run was built with {class_id}, which is not defined here: import it first, or "
            "pass like= to ptq.load"
        )
    fitting = [cls for cls in candidates if _misfit(cls, fields) is None]
    if not fitting:
        raise ConfigError(
            f"the run's {class_id} {_misfit(candidates[-1], fields)}: mend that, or pass like= to "
            "ptq.load"
        )
    found = fitting[-1]  # The newest, if a notebook has defined it again.
    has_moved = class_id != names.id_of(found)
    was_in_script = class_id.startswith("__main__:")  # Any importer knows it by another module.
    if has_moved and not was_in_script:
        notice(f"Note: {class_id} is not defined here, so {names.id_of(found)} takes its place")
    return found


def _candidates(class_id: str) -> list[type]:
    """The class of that id, or else the user's classes of that name, since one may have moved."""
    if class_id in names.LOCATIONS:
        return [names.class_of(class_id)]
    name = class_id.partition(":")[2]
    namesakes = [
        cls
        for cls in _subclasses(eqx.Module)
        if cls.__qualname__ == name and names.id_of(cls) not in names.LOCATIONS
    ]
    unmoved = [cls for cls in namesakes if names.id_of(cls) == class_id]
    return unmoved or namesakes


def _misfit(cls: type, stored: set[str]) -> str | None:
    """Why the stored fields cannot fill this class, if they cannot."""
    own = {field.name for field in dataclasses.fields(cls)}
    gone = stored - own
    if gone:
        return f"has the field {min(gone)}, which the class no longer has"
    unfilled = own - stored - field_defaults(cls).keys()
    if unfilled:
        return f"lacks the field {min(unfilled)}, for which the class declares no default"
    return None


def _subclasses(cls: type) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _subclasses(child)
