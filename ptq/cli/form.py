"""The dataclass that tyro is given: a config's flags in boxes, with their current defaults."""

import dataclasses
import enum
import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import tyro

from ptq.cli import nested
from ptq.cli.fields import flag
from ptq.cli.help import Page
from ptq.cli.options import write_options
from ptq.cli.settings import aliases_of, field_types
from ptq.cli.values import is_enum, is_plain, is_sequence, is_switch, is_table, tyro_notes

_OWN_TITLE = "recipe"
_FIRST_TITLES = ("run", _OWN_TITLE, "agent")
_BOX = "_box"
_REQUIRED = "required"


class Words(tuple[str, ...]):
    """The words that followed a plain flag."""


def make_form(cls: type, base: Mapping[str, Any], operands: bool, page: Page | None) -> type:
    """A box for each `help_title`, which holds the flags that its class first declares.

    With a `page` of help, it has only that page's flags, with their descriptions.
    """
    boxes: dict[str, list[Any]] = {title: [] for title in _FIRST_TITLES}
    fields = []
    for name, hint in field_types(cls).items():
        if page is not None and name not in page.texts:
            continue
        field = _field(cls, name, base, operands, page)
        if is_plain(hint) and hasattr(cls, "help_title"):
            boxes.setdefault(_title(cls, name), []).append(field)
        else:
            fields.append(field)  # tyro gives a nested dataclass its own box.
    for index, (title, members) in enumerate(boxes.items()):
        if members:
            box = _dataclass(members)
            hint = Annotated[box, tyro.conf.arg(name=title), tyro.conf.OmitArgPrefixes]
            fields.append((f"box_{index}", hint))
    return _dataclass(fields)


def values_of(form: Any) -> dict[str, Any]:
    """What tyro filled a form with, by setting."""
    values = {}
    for name, value in vars(form).items():
        values |= vars(value) if getattr(value, _BOX, False) else {name: value}
    return values


def _dataclass(fields: Sequence[Any]) -> type:
    namespace = {"__doc__": " ", _BOX: True}
    return dataclasses.make_dataclass("Box", fields, namespace=namespace, kw_only=True)


def _title(cls: type, name: str) -> str:
    first = next(base for base in reversed(cls.__mro__) if name in inspect.get_annotations(base))
    return vars(first).get("help_title", _OWN_TITLE)


def _field(
    cls: type, name: str, base: Mapping[str, Any], operands: bool, page: Page | None
) -> tuple[str, Any, Any]:
    hint = field_types(cls)[name]
    default = base.get(name, dataclasses.MISSING)
    if not is_plain(hint):
        hint = nested.as_one_flag(hint)
    elif not is_switch(hint):
        constructor = tyro.constructors.PrimitiveConstructorSpec(
            # Where operands may follow a flag, it must not take them.
            nargs=1 if operands and not is_sequence(hint) else "*",
            metavar="NAME" if page and name in page.named else _metavar(hint),
            instance_from_str=Words,
            is_instance=lambda _: True,
            str_from_instance=lambda value: [_as_typed(value)],
        )
        notes = tyro_notes(hint)
        default = base.get(name, _REQUIRED)
        if is_table(hint) and page is None:
            hint = Annotated[list[Annotated[object, constructor]], tyro.conf.UseAppendAction]
            default = []
        else:
            hint = Annotated[object, constructor]
        hint = Annotated[(hint, *notes)] if notes else hint

    aliases = [flag(alias) for alias, target in aliases_of(cls).items() if target == name]
    text = page.texts[name] if page else None
    hint = Annotated[hint, tyro.conf.arg(help=text or None, aliases=aliases or None)]
    if default is dataclasses.MISSING:
        return name, hint, dataclasses.field()
    return name, hint, dataclasses.field(default_factory=lambda: default)


def _metavar(hint: Any) -> str:
    options = typing.get_args(hint)
    if typing.get_origin(hint) is Literal:
        return "{" + ",".join(map(str, options)) + "}"
    if is_enum(hint):
        return "{" + ",".join(hint.__members__) + "}"
    if is_table(hint):
        return "NAME=VALUE,..."
    if is_sequence(hint):
        return "A,B,..."
    if options:
        return _metavar(options[0])
    return getattr(hint, "__name__", "value").upper()


def _as_typed(value: Any) -> str:
    """A value as one would type it."""
    if isinstance(value, (tuple, list)):
        return ",".join(map(_as_typed, value))
    if isinstance(value, dict):
        return write_options(value)
    if isinstance(value, enum.Enum):
        return value.name
    if type(value) is int and value > 0:
        for suffix, scale in (("M", 10**6), ("k", 10**3)):
            if value % scale == 0:
                return f"{value // scale}{suffix}"
    return str(value)
