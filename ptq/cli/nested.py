"""Settings of the types that only tyro reads, such as nested dataclasses, to JSON and back.

A record becomes a table of its fields, and a container a list or a table. Any other value becomes
the words that tyro would read it from.
"""

import collections.abc
import dataclasses
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.cli.values import (
    SEQUENCES,
    TABLES,
    UNIONS,
    from_raw,
    has_own_constructor,
    is_supported,
    is_table,
    spelled,
    to_json,
)

_SETS = (set, frozenset, collections.abc.Set)


def write(hint: Any, value: Any) -> Any:
    """The value as JSON holds it, in a form that `read` takes."""
    if value is None or is_supported(hint):
        return to_json(value)
    if has_own_constructor(hint):
        return _to_words(hint, value)

    kind = typing.get_origin(hint) or hint
    inner = typing.get_args(hint)
    if kind is Annotated:
        return write(inner[0], value)
    if kind in UNIONS:
        return _write_option(_options(hint), value)
    if _is_record(kind):
        given = _fields_of(value)
        hints = _field_hints(kind)
        return {name: write(hints[name], given[name]) for name in hints if name in given}
    if kind in TABLES:
        return {str(write(inner[0], key)): write(inner[1], item) for key, item in value.items()}
    if kind in SEQUENCES or kind in _SETS:
        pairs = zip(_item_hints(inner, len(value)), value, strict=False)
        items = [write(item_hint, item) for item_hint, item in pairs]
        return sorted(items, key=str) if kind in _SETS else items
    return _to_words(hint, value)


def read(hint: Any, raw: Any, label: str, base: Any = dataclasses.MISSING) -> Any:
    """The checked value that a file holds.

    Args:
        hint: Its type.
        raw: What the file holds.
        label: Names the setting in a refusal.
        base: The value so far. It gives the fields that `raw` leaves out, and it is the only way
            to what text cannot spell, such as a function.
    """
    if is_supported(hint):
        return from_raw(hint, raw, label)
    if base is not dataclasses.MISSING and raw in (to_json(base), write(hint, base)):
        return base
    if has_own_constructor(hint):
        return _from_words(hint, raw, label)

    kind = typing.get_origin(hint) or hint
    inner = typing.get_args(hint)
    if kind is Annotated:
        return read(inner[0], raw, label, base)
    if kind in UNIONS:
        if types.NoneType in inner and raw in (None, "None"):
            return None
        return _read_option(_options(hint), raw, label, base)
    if _is_record(kind):
        return _read_record(kind, raw, label, base)
    if kind in TABLES and isinstance(raw, dict):
        return {
            read(inner[0], key, label): read(inner[1], item, f"{label}: {key}")
            for key, item in raw.items()
        }
    if (kind in SEQUENCES or kind in _SETS) and isinstance(raw, list):
        hints = _item_hints(inner, len(raw))
        if len(hints) != len(raw):
            raise ConfigError(f"{label} must hold {len(hints)} values, got {raw!r}")
        items = [read(item_hint, item, label) for item_hint, item in zip(hints, raw, strict=True)]
        concrete = {collections.abc.Sequence: list, collections.abc.Set: frozenset}
        return concrete.get(kind, kind)(items)
    return _from_words(hint, raw, label)


def as_one_flag(hint: Any) -> Any:
    """The type for tyro, which would otherwise spell a dict by the keys that its default has."""
    constructor = _constructor(hint) if is_table(hint) else None
    return hint if constructor is None else Annotated[hint, constructor]


def _is_record(kind: Any) -> bool:
    is_named_tuple = isinstance(kind, type) and hasattr(kind, "_fields")
    return dataclasses.is_dataclass(kind) or is_named_tuple or typing.is_typeddict(kind)


def _field_hints(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}
    return hints


def _fields_of(record: Any) -> Mapping[str, Any]:
    if isinstance(record, dict):
        return record
    return {name: getattr(record, name) for name in _field_hints(type(record))}


def _read_record(kind: Any, raw: Any, label: str, base: Any) -> Any:
    hints = _field_hints(kind)
    if not isinstance(raw, dict):
        raise ConfigError(f"{label} must be a table of {', '.join(hints)}, got {raw!r}")

    values = field_defaults(kind) if hasattr(kind, "__dataclass_fields__") else {}
    if type(base) is kind or isinstance(base, dict):
        values.update(_fields_of(base))
    for key, item in raw.items():
        name = spelled(key, hints)
        if name not in hints:
            raise ConfigError(f"{label} has no setting {key!r}, only {', '.join(hints)}")
        so_far = values.get(name, dataclasses.MISSING)
        values[name] = read(hints[name], item, f"{label}.{name}", so_far)
    try:
        return kind(**{name: values[name] for name in hints if name in values})
    except (TypeError, ValueError) as error:  # A field is missing, or the record refuses one.
        raise ConfigError(f"{label}: {error}") from error


def _item_hints(inner: Sequence[Any], length: int) -> Sequence[Any]:
    """The type of each item, of which only a tuple's may differ."""
    if len(inner) == 1 or inner[-1] is ...:
        return [inner[0]] * length
    return inner


def _options(union: Any) -> dict[type, Any]:
    """The members of a union other than None, each under its class."""
    options = {}
    for hint in typing.get_args(union):
        bare = typing.get_args(hint)[0] if typing.get_origin(hint) is Annotated else hint
        if bare is not types.NoneType:
            options[typing.get_origin(bare) or bare] = hint
    return options


def _write_option(options: dict[type, Any], value: Any) -> Any:
    """Among several classes, the value is put under the name of its own."""
    if len(options) == 1:
        (hint,) = options.values()
        return write(hint, value)
    if type(value) not in options:
        return to_json(value)
    return {type(value).__name__: write(options[type(value)], value)}


def _read_option(options: dict[type, Any], raw: Any, label: str, base: Any) -> Any:
    if len(options) == 1:
        (hint,) = options.values()
        return read(hint, raw, label, dataclasses.MISSING if base is None else base)
    for kind, hint in options.items():
        if isinstance(raw, dict) and list(raw) == [kind.__name__]:
            so_far = base if type(base) is kind else dataclasses.MISSING
            return read(hint, raw[kind.__name__], label, so_far)
    names = ", ".join(kind.__name__ for kind in options)
    raise ConfigError(f"{label} must be a table with one of the keys {names}, got {raw!r}")


def _constructor(hint: Any) -> PrimitiveConstructorSpec[Any] | None:
    found = ConstructorRegistry.get_primitive_spec(PrimitiveTypeInfo.make(hint, set()))
    return found if isinstance(found, PrimitiveConstructorSpec) else None


def _to_words(hint: Any, value: Any) -> Any:
    constructor = _constructor(hint)
    if constructor is None:
        return to_json(value)
    words = constructor.str_from_instance(value)
    return words[0] if len(words) == 1 else words


def _from_words(hint: Any, raw: Any, label: str) -> Any:
    constructor = _constructor(hint)
    if constructor is None:
        kind = getattr(hint, "__name__", hint)
        raise ConfigError(f"{label} cannot be {raw!r}: a file cannot hold a value of type {kind}")
    words = raw if isinstance(raw, list) else [raw]
    try:
        return constructor.instance_from_str([str(word) for word in words])
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise ConfigError(f"{label} cannot be {raw!r}: {error}") from error
