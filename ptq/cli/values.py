"""A setting's value: from a flag's text or a file to its field's type, and from there to JSON."""

import collections.abc
import enum
import json
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.constructors import PrimitiveConstructorSpec

from ptq._core.errors import ConfigError
from ptq.cli.numbers import Bounds, read_number
from ptq.cli.options import read_options

UNIONS = (typing.Union, types.UnionType)
SEQUENCES = (tuple, list, collections.abc.Sequence)
TABLES = (dict, collections.abc.Mapping)

_WIDEST = {int: Bounds(-(2**62), 2**62), float: Bounds(-3e38, 3e38)}


def to_json(value: Any) -> Any:
    """The value as a run stores it. What JSON has no form for is stored as its text."""

    def text(item: Any) -> str:
        if isinstance(item, set) and item:  # The order of a set of names differs between processes.
            return "{" + ", ".join(map(repr, sorted(item, key=_by_value))) + "}"
        if isinstance(item, frozenset) and item:
            return f"frozenset({text(set(item))})"
        # A function's text holds its address, which is another one in each process.
        return re.sub(r" at 0x[0-9a-fA-F]+(?=>)", "", str(item))

    return json.loads(json.dumps(_with_text_keys(value), default=text))


def _with_text_keys(value: Any) -> Any:
    """JSON takes no key such as a member of an Enum."""
    if not isinstance(value, dict):
        return value
    return {
        key if isinstance(key, (str, int, float)) else str(key): _with_text_keys(item)
        for key, item in value.items()
    }


def _by_value(item: Any) -> tuple[float, str]:
    return (item, "") if isinstance(item, (int, float)) else (0, repr(item))


def is_supported(hint: Any) -> bool:
    """`from_raw` can make values of this type."""
    kind = typing.get_origin(hint) or hint
    inner = [item for item in typing.get_args(hint) if item is not ...]
    if kind is Annotated:
        return is_supported(inner[0]) and not has_own_constructor(hint)
    if kind in UNIONS:
        return any(is_supported(item) for item in inner if item is not types.NoneType)
    if kind in SEQUENCES:
        return all(is_supported(item) for item in inner)
    if kind in TABLES:
        return not inner or (inner[0] is str and is_supported(inner[1]))
    return kind in (bool, int, float, str, Path, Literal, Any) or is_enum(kind)


def is_plain(hint: Any) -> bool:
    """One word can spell such a value: it is supported, and is no list of lists."""
    if not is_supported(hint):
        return False
    for option in _options(hint):
        if typing.get_origin(option) in SEQUENCES:
            return not any(is_sequence(item) or is_table(item) for item in typing.get_args(option))
    return True


def is_enum(hint: Any) -> bool:
    return isinstance(hint, enum.EnumMeta)


def is_switch(hint: Any) -> bool:
    """It is set by `--flag` and `--no-flag`."""
    return _options(hint) == [bool]


def is_sequence(hint: Any) -> bool:
    return any((typing.get_origin(option) or option) in SEQUENCES for option in _options(hint))


def is_table(hint: Any) -> bool:
    return any((typing.get_origin(option) or option) in TABLES for option in _options(hint))


def has_own_constructor(hint: Any) -> bool:
    """The user has told tyro how to read it."""
    return any(isinstance(note, PrimitiveConstructorSpec) for note in tyro_notes(hint))


def tyro_notes(hint: Any) -> list[Any]:
    """What a user has annotated a type with, such as `tyro.conf.arg(aliases=["-w"])`."""
    if typing.get_origin(hint) is not Annotated:
        return []
    return [note for note in typing.get_args(hint)[1:] if not isinstance(note, Bounds)]


def _options(hint: Any) -> list[Any]:
    """The members of a union, or else the type itself, without annotations."""
    kind = typing.get_origin(hint)
    if kind is Annotated:
        return _options(typing.get_args(hint)[0])
    if kind in UNIONS:
        return [option for member in typing.get_args(hint) for option in _options(member)]
    return [hint]


def spelled(word: str, known: Iterable[str]) -> str:
    """The one known name that differs from `word` only in case or dashes, or else `word`."""

    def plain(name: str) -> str:
        return name.strip().casefold().replace("-", "_")

    matches = [name for name in known if plain(name) == plain(word)]
    return matches[0] if len(matches) == 1 else word


def from_raw(hint: Any, value: Any, label: str) -> Any:
    """The checked value of a supported type. `label` names the setting in a refusal."""
    kind = typing.get_origin(hint) or hint
    inner = typing.get_args(hint)
    if kind is Annotated:
        bounds = [note for note in inner[1:] if isinstance(note, Bounds)]
        if bounds and inner[0] in _WIDEST:
            return read_number(inner[0], bounds[0], value, label)
        return from_raw(inner[0], value, label)
    if kind in UNIONS:
        return _one_of(inner, value, label)
    if kind in SEQUENCES:
        return _sequence(kind, inner, value, label)
    if kind in TABLES:
        return _table(inner[1] if inner else Any, value, label)
    if kind in _WIDEST:
        return read_number(kind, _WIDEST[kind], value, label)
    if kind is Literal:
        return _choice({str(option): option for option in inner}, value, label)
    if is_enum(kind):
        return _member(kind, value, label)
    if kind is bool:
        return _choice({"true": True, "false": False}, value, label, "true or false")
    if kind is Any:
        return _storable(value, label)
    if not isinstance(value, str) or not value or "\0" in value:
        raise ConfigError(f"{label} must be a name or a path, got {value!r}")
    return Path(os.path.expanduser(value)) if kind is Path else value


def _one_of(hints: tuple[Any, ...], value: Any, label: str) -> Any:
    optional = types.NoneType in hints
    if optional and value in (None, "None"):
        return None
    hints = tuple(hint for hint in hints if is_supported(hint))
    if type(value) in (bool, int, float) and type(value) in hints:
        return from_raw(type(value), value, label)  # A stored 1 stays whole in `float | int`.
    refusals = []
    for hint in hints:
        try:
            return from_raw(hint, value, label)
        except ConfigError as refusal:
            refusals.append(refusal)
    # Last, because "none" may be one of the setting's own choices.
    if optional and str(value).lower() in ("none", "null"):
        return None
    raise refusals[0]


def _sequence(kind: Any, hints: tuple[Any, ...], value: Any, label: str) -> Any:
    if isinstance(value, str):
        items = [item.strip() for item in value.split(",")] if value else []
    else:
        items = value if isinstance(value, list) else [value]
    if kind is tuple and not items:
        raise ConfigError(f"{label} must hold at least one value")
    # Only items of unlike types must fill their places: `tuple[int]` often stands for any length.
    if len(set(hints) - {...}) <= 1:
        hints = (hints[0] if hints else Any,) * len(items)
    if len(hints) != len(items):
        raise ConfigError(f"{label} must hold {len(hints)} values, got {value!r}")
    values = [from_raw(hint, item, label) for hint, item in zip(hints, items, strict=True)]
    return values if kind is list else tuple(values)


def _table(hint: Any, value: Any, label: str) -> dict[str, Any]:
    table = read_options(value, label) if isinstance(value, str) else value
    if not isinstance(table, dict):
        raise ConfigError(f"{label} must be a table, or name=value,name=value, got {value!r}")
    # Sorted, so that the order of typing is no part of a run's identity.
    return {name: from_raw(hint, table[name], f"{label}: {name}") for name in sorted(table)}


def _storable(value: Any, label: str) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, sort_keys=True))
    except (TypeError, ValueError):
        raise ConfigError(
            f"{label} must be a finite number, true, false, text, or a list or table of those, "
            f"got {value!r}"
        ) from None


def _choice(choices: Mapping[str, Any], value: Any, label: str, wanted: str = "") -> Any:
    word = spelled(str(value), choices)
    if word not in choices:
        wanted = wanted or f"one of {', '.join(choices)}"
        raise ConfigError(f"{label} must be {wanted}, got {value!r}")
    return choices[word]


def _member(kind: Any, value: Any, label: str) -> enum.Enum:
    """A member by its stored form, its name or its value."""
    for member in kind:
        if value == to_json(member):
            return member
    by_value = {str(member.value): member for member in kind}
    names = dict(kind.__members__)
    return _choice(by_value | names, value, label, f"one of {', '.join(names)}")
