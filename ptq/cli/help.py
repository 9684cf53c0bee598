"""`--help`, which fits the flags beside it, and `--help-all`. tyro draws both.

A class of settings gives the flags that it first declares a box of their own with `help_title`.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import itertools
import sys
import textwrap
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NoReturn

import tyro

from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.cli import nested
from ptq.cli.config import RecipeConfig, aliases_of, field_types, flag
from ptq.cli.options import write_options
from ptq.cli.values import is_enum, is_plain, is_sequence, is_switch, is_table, tyro_notes

HELP_ALL = "--help-all"

_OWN_TITLE = "recipe"
_FIRST_TITLES = ("run", _OWN_TITLE, "agent")


def exit_with_help(
    cls: type, command: str, chosen: Mapping[str, Any], everything: bool
) -> NoReturn:
    """Print the flags, each with the value that it would have beside the chosen ones."""
    values = field_defaults(cls)
    hidden: set[str] = set()
    only_named: set[str] = set()
    notes: dict[str, str] = {}
    if issubclass(cls, RecipeConfig):
        with contextlib.suppress(ConfigError):  # An unknown preset.
            values = values | cls.defaults(chosen) | dict(chosen)
        config = _config(cls, values)
        if config is not None:
            notes = config.help_notes()
        if config is not None and not everything:
            hidden = config.hidden_flags() - chosen.keys()
            only_named = config.minor_flags() - hidden - chosen.keys()

    boxes: dict[str, list[Any]] = {}
    fields = []
    for name in _in_order_of_boxes(cls):
        if name in hidden or name in only_named:
            continue
        field = _field(cls, name, values, notes.get(name), everything)
        if issubclass(cls, RecipeConfig) and is_plain(field_types(cls)[name]):
            boxes.setdefault(_title(cls, name), []).append(field)
        else:
            fields.append(field)  # tyro gives a nested dataclass its own box.
    for index, (title, members) in enumerate(boxes.items()):
        box = _dataclass(members)
        hint = Annotated[box, tyro.conf.arg(name=title), tyro.conf.OmitArgPrefixes]
        fields.append((f"box_{index}", hint))

    description = _description(cls, only_named, is_short=bool(hidden or only_named))
    tyro.cli(_dataclass(fields), args=["--help"], prog=_program(command), description=description)
    raise SystemExit(0)


def _config(cls: type[RecipeConfig], values: Mapping[str, Any]) -> RecipeConfig | None:
    """The settings, unless a required one has not been given."""
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    if any(name not in values for name in names):
        return None
    return cls(**{name: values[name] for name in names})


def _dataclass(fields: Sequence[Any]) -> type:
    return dataclasses.make_dataclass("Box", fields, namespace={"__doc__": " "}, kw_only=True)


def _program(command: str) -> str:
    main = sys.modules["__main__"]
    is_script = getattr(main, "__spec__", None) is None and sys.argv[0].endswith(".py")
    return f"python {sys.argv[0]}" if is_script else f"python -m ptq.recipes.{command}"


def _description(cls: type, only_named: set[str], is_short: bool) -> str:
    paragraphs = [inspect.cleandoc(cls.__doc__ or "")]
    if paragraphs[0].startswith(f"{cls.__name__}("):  # A dataclass with no docstring of its own.
        paragraphs = []
    if is_short:
        text = "The flags and defaults below fit any --agent, --preset or other flag that you add. "
        if only_named:
            names = [flag(name) for name in _in_order_of_boxes(cls) if name in only_named]
            text += f"There are also {' '.join(names)}. "
        paragraphs.append(f"{text}{HELP_ALL} describes every flag.")
    return "\n\n".join(paragraphs)


def _title(cls: type, name: str) -> str:
    for base in reversed(cls.__mro__):
        if name in inspect.get_annotations(base):
            return vars(base).get("help_title", _OWN_TITLE)
    return _OWN_TITLE


def _in_order_of_boxes(cls: type) -> list[str]:
    boxes: dict[str, list[str]] = {title: [] for title in _FIRST_TITLES}
    for name in field_types(cls):
        boxes.setdefault(_title(cls, name), []).append(name)
    return list(itertools.chain.from_iterable(boxes.values()))


def _field(
    cls: type, name: str, values: Mapping[str, Any], note: str | None, everything: bool
) -> tuple[str, Any, Any]:
    """A field of the dataclass that tyro is shown."""
    hint = field_types(cls)[name]
    text = note or _docstring(cls, name)
    aliases = [flag(alias) for alias, target in aliases_of(cls).items() if target == name]
    if aliases and everything:
        text = f"{text} Also {' or '.join(aliases)}."

    if is_plain(hint) and not is_switch(hint):
        constructor = tyro.constructors.PrimitiveConstructorSpec(
            nargs=1,
            metavar="NAME" if note else _metavar(hint),  # A note lists the names.
            instance_from_str=lambda words: words[0],
            is_instance=lambda _: True,
            str_from_instance=lambda value: [_as_typed(value)],
        )
        hint = Annotated[(object, constructor, *tyro_notes(hint))]
    else:
        hint = nested.as_one_flag(hint)
    if text:
        hint = Annotated[hint, tyro.conf.arg(help=text)]
    if name not in values:
        return name, hint, dataclasses.field()
    return name, hint, dataclasses.field(default_factory=lambda: values[name])


def _docstring(cls: type, name: str) -> str:
    for base in cls.__mro__:
        if name in inspect.get_annotations(base) and name in _field_docstrings(base):
            return _field_docstrings(base)[name]
    return ""


@functools.lru_cache(maxsize=64)
def _field_docstrings(cls: type) -> dict[str, str]:
    """The text under each field in a class's source. Python does not keep it."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):  # It was not defined in a file.
        return {}
    texts = {}
    for statement, following in itertools.pairwise(typing.cast(ast.ClassDef, definition).body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = " ".join(text.split())
    return texts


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
