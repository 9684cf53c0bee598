"""A setting's value: from a flag's text or a file to its field's type, and from there to JSON."""

import collections.abc
import contextlib
import decimal
import enum
import json
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from ptq._core.errors import ConfigError
from ptq.cli.options import read_options


@dataclass(frozen=True)
class Bounds:
    """The closed range of a numeric setting."""

    low: float
    high: float


_WIDEST = {int: Bounds(-(2**62), 2**62), float: Bounds(-3e38, 3e38)}
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9}
_UNIONS = (typing.Union, types.UnionType)
_SEQUENCES = (tuple, list, collections.abc.Sequence)
_TABLES = (dict, collections.abc.Mapping)


def to_json(value: Any) -> Any:
    """The value as a run stores it. What JSON has no form for is stored as its text."""

    def text(item: Any) -> str:
        # A function's text holds its address, which is another one in each process.
        return re.sub(r" at 0x[0-9a-fA-F]+(?=>)", "", str(item))

    return json.loads(json.dumps(value, default=text))


def is_supported(hint: Any) -> bool:
    """`from_raw` can make values of this type."""
    kind = typing.get_origin(hint) or hint
    inner = [item for item in typing.get_args(hint) if item is not ...]
    if kind is Annotated:
        return is_supported(inner[0])
    if kind in _UNIONS:
        return any(is_supported(item) for item in inner if item is not types.NoneType)
    if kind in _SEQUENCES:
        return all(is_supported(item) for item in inner)
    if kind in _TABLES:
        return not inner or (inner[0] is str and is_supported(inner[1]))
    return kind in (bool, int, float, str, Path, Literal, Any) or is_enum(kind)


def is_enum(hint: Any) -> bool:
    return isinstance(hint, enum.EnumMeta)


def is_table(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if kind is Annotated or kind in _UNIONS:
        return any(is_table(item) for item in typing.get_args(hint))
    return kind in _TABLES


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
            return _number(inner[0], bounds[0], value, label)
        return from_raw(inner[0], value, label)
    if kind in _UNIONS:
        return _one_of(inner, value, label)
    if kind in _SEQUENCES:
        return _sequence(kind, inner, value, label)
    if kind in _TABLES:
        return _table(inner[1] if inner else Any, value, label)
    if kind in _WIDEST:
        return _number(kind, _WIDEST[kind], value, label)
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


def _number(kind: type, bounds: Bounds, value: Any, label: str) -> int | float:
    text = str(value).strip()
    with contextlib.suppress(decimal.DecimalException):  # Not a number, or NaN, which has no order.
        scale = _SUFFIXES.get(text[-1:], 1) if kind is int else 1
        number = decimal.Decimal(text[:-1] if scale > 1 else text) * scale
        if bounds.low <= number <= bounds.high and (kind is float or number == int(number)):
            return kind(number)
    noun = "a whole number" if kind is int else "a finite number"
    span = f"from {bounds.low:g} to {bounds.high:.10g}"
    # 1,500 could be a fraction, a thousand and a half, or two values.
    advice = "; write one number with no comma, as 0.5 or 1500" if "," in text else ""
    raise ConfigError(f"{label} must be {noun} {span}, got {value!r}{advice}")
