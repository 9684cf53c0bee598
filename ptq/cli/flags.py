"""The words of a command line."""

import dataclasses
import enum
import sys
import typing
from collections.abc import Sequence
from typing import Any, Literal

import tyro

from ptq._core.errors import ConfigError
from ptq.cli.config import convert, field_types, flag, unknown
from ptq.cli.options import write_options
from ptq.cli.values import is_enum, is_table


def read_flags(
    cls: type, command: str, args: Sequence[str] | None, operands: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The checked values of the flags given, and the other words if `operands` allows any.

    `command` follows `python -m ptq.recipes.` in the help.
    """
    args = sys.argv[1:] if args is None else args
    if asks_for_help(args):
        _exit_with_help(cls, command)
    given, others = _sort_words(cls, args, operands)
    for field in dataclasses.fields(cls):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.init and field.name not in given:
            raise ConfigError(f"{flag(field.name)} is required")
    return convert(cls, given, None), others


def asks_for_help(args: Sequence[str]) -> bool:
    return "-h" in args or "--help" in args


def _sort_words(cls: type, args: Sequence[str], operands: bool) -> tuple[dict[str, Any], list[str]]:
    """What `args` give each field, and the operands.

    A slip gets one line here, where tyro would draw a panel.
    """
    hints = field_types(cls)
    switches = [name for name, hint in typing.get_type_hints(cls).items() if hint is bool]
    fields = {flag(f"no_{name}"): name for name in switches if name in hints}
    fields |= {flag(name): name for name in hints}
    given: dict[str, Any] = {}
    others = []
    words = iter(args)
    for word in words:
        if operands and not word.startswith("--"):
            others.append(word)
            continue
        typed, equals, value = word.partition("=")
        spelling = typed.replace("_", "-")
        if spelling not in fields:
            raise unknown("flag", typed, list(fields))
        name = fields[spelling]
        if name in switches:
            if equals:
                raise ConfigError(f"{spelling} takes no value")
            given[name] = spelling == flag(name)
            continue
        if not equals:
            value = next(words, "--")
            if value.startswith("--"):
                raise ConfigError(f"{spelling} needs a value")
        if name in given and is_table(hints[name]):
            value = f"{given[name]},{value}"  # A second flag adds options, and drops none.
        given[name] = value
    return given, others


def _exit_with_help(cls: type, command: str) -> None:
    registry = tyro.constructors.ConstructorRegistry()

    @registry.primitive_rule
    def _(info: tyro.constructors.PrimitiveTypeInfo) -> Any:
        if info.type is bool or info.type is cls:
            return None
        return tyro.constructors.PrimitiveConstructorSpec(
            nargs=1,
            metavar=_metavar(info.type),
            instance_from_str=lambda words: words[0],
            is_instance=lambda _: True,
            str_from_instance=lambda value: [_as_typed(value)],
        )

    tyro.cli(cls, args=["--help"], prog=f"python -m ptq.recipes.{command}", registry=registry)


def _metavar(hint: Any) -> str:
    options = typing.get_args(hint)
    if typing.get_origin(hint) is Literal:
        return "{" + ",".join(map(str, options)) + "}"
    if is_enum(hint):
        return "{" + ",".join(hint.__members__) + "}"
    if is_table(hint):
        return "NAME=VALUE,..."
    if typing.get_origin(hint) in (tuple, list, Sequence):
        return "A,B,..."
    return _metavar(options[0]) if options else getattr(hint, "__name__", "value").upper()


def _as_typed(value: Any) -> str:
    if isinstance(value, (tuple, list)):
        return ",".join(map(_as_typed, value))
    if isinstance(value, dict):
        return write_options(value)
    return value.name if isinstance(value, enum.Enum) else str(value)
