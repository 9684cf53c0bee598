"""What `--help` shows, which fits the flags beside it, and what `--help-all` shows."""

import contextlib
import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import docstring_parser

from ptq._core.errors import ConfigError
from ptq.cli.config import RecipeConfig
from ptq.cli.fields import flag
from ptq.cli.settings import field_types, make_config

HELP_ALL = "--help-all"


class Page(NamedTuple):
    """A page of help.

    Attributes:
        program: The command.
        description: The text above the flags.
        texts: The description of each flag that is shown.
        named: The flags whose description lists the names that they take.
    """

    program: str
    description: str
    texts: dict[str, str]
    named: Collection[str]


def help_page(
    cls: type, command: str, values: Mapping[str, Any], given: Collection[str], everything: bool
) -> Page:
    """The help for these values. The flags that were `given` are always shown."""
    config = None
    with contextlib.suppress(ConfigError):  # A required setting has not been given.
        config = make_config(cls, values)
    notes = {}
    hidden = set()
    advanced = set()
    if isinstance(config, RecipeConfig):
        notes = config.help_notes()
        if not everything:
            hidden = config.hidden_flags() - set(given)
            advanced = config.advanced_flags() - hidden - set(given)

    paragraphs = [inspect.cleandoc(cls.__doc__ or "")]
    if paragraphs[0].startswith(f"{cls.__name__}("):  # A dataclass with no docstring of its own.
        paragraphs = []
    if hidden or advanced:
        others = " ".join(flag(name) for name in field_types(cls) if name in advanced)
        paragraphs.append(
            "The flags and defaults below follow any --agent, --preset or other flag that you add. "
            f"{HELP_ALL} describes every flag, including: {others}"
        )

    described = _field_docstrings(cls) | notes
    shown = [name for name in field_types(cls) if name not in hidden | advanced]
    return Page(
        program=_program(command),
        description="\n\n".join(paragraphs),
        texts={name: described.get(name, "") for name in shown},
        named=notes.keys(),
    )


def _program(command: str) -> str:
    main = sys.modules["__main__"]
    is_script = getattr(main, "__spec__", None) is None and sys.argv[0].endswith(".py")
    return f"python {sys.argv[0]}" if is_script else f"python -m ptq.recipes.{command}"


def _field_docstrings(cls: type) -> dict[str, str]:
    """The text under each field, from the last class that has one."""
    texts = {}
    for base in reversed(cls.__mro__):
        with contextlib.suppress(TypeError):  # It was not defined in a file.
            for field in docstring_parser.parse_from_object(base).params:
                texts[field.arg_name] = " ".join((field.description or "").split())
    return texts
