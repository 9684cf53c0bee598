"""The words of a command line, which one call to tyro parses.

A *plain* setting is a number, a name, a path, or a list or table of those. tyro finds its words,
and `convert` reads them as it would read a file. Other settings, such as nested dataclasses, are
tyro's to read. Their flags change a value that the preset, a file or a stored run decides, so the
few flags that select those are read beforehand.
"""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tyro

from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.cli import nested
from ptq.cli.fields import flag
from ptq.cli.form import Words, make_form, values_of
from ptq.cli.help import HELP_ALL, Page, help_page
from ptq.cli.settings import aliases_of, convert, field_types, unknown
from ptq.cli.values import is_plain, is_sequence, is_switch, is_table

_HELP = ("-h", "--help", HELP_ALL)


class Flags(NamedTuple):
    """The checked values that the flags gave, and the words that belong to no flag."""

    chosen: dict[str, Any]
    operands: list[str]


def asks_for_help(args: Sequence[str]) -> bool:
    return any(word in _HELP for word in args)


def read_selectors(cls: type, names: Collection[str], args: Sequence[str]) -> dict[str, Any]:
    """The values of these flags alone, where they are given."""
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False, argument_default=argparse.SUPPRESS
    )
    for name, hint in field_types(cls).items():
        if name not in names or not is_plain(hint):
            continue
        spellings = dict.fromkeys([flag(name), f"--{name}"])
        if is_switch(hint):
            parser.add_argument(*spellings, dest=name, action="store_true")
            parser.add_argument(f"--no-{name}", f"--no_{name}", dest=name, action="store_false")
        else:
            parser.add_argument(*spellings, dest=name)
    try:
        given, _ = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise ConfigError(str(error)) from None
    return convert(cls, vars(given), None)


def read_flags(
    cls: type,
    command: str,
    args: Sequence[str] | None,
    base: Mapping[str, Any] | None = None,
    operands: bool = False,
) -> Flags:
    """Parse a command line, or print its help and exit.

    Args:
        cls: The command's settings.
        command: What follows `python -m ptq.recipes.` in the help.
        args: The words. By default the command line's.
        base: The values before the flags. By default those of the fields.
        operands: Words that belong to no flag are allowed.
    """
    args = sys.argv[1:] if args is None else args
    base = field_defaults(cls) if base is None else base
    words = [word for word in args if word not in _HELP]
    if not asks_for_help(args):
        return _parse(cls, words, base, operands)

    chosen = {}
    with contextlib.suppress(ConfigError):  # A user who has got a flag wrong still gets the help.
        chosen, _ = _parse(cls, words, base, operands)
    page = help_page(cls, command, {**base, **chosen}, chosen.keys(), everything=HELP_ALL in args)
    return _parse(cls, ["--help"], {**base, **chosen}, operands, page)


def _parse(
    cls: type,
    words: Sequence[str],
    base: Mapping[str, Any],
    operands: bool,
    page: Page | None = None,
) -> Flags:
    try:
        parsed, rest = tyro.cli(
            make_form(cls, base, operands, page),
            args=words,
            prog=page and page.program,
            description=page and page.description,
            return_unknown_args=True,
        )
    except SystemExit as stop:
        if not stop.code:  # tyro has printed the help, or a completion script.
            raise
        raise ConfigError(f"cannot read the flags {' '.join(words)}") from None  # tyro said why.
    rest = [str(word) for word in rest]
    _refuse_unknown(cls, [word for word in rest if word.startswith("--") or not operands])

    hints = field_types(cls)
    texts = {}
    changed = {}
    for name, value in values_of(parsed).items():
        hint = hints[name]
        if is_switch(hint):
            if value != base.get(name):
                changed[name] = value
        elif is_table(hint) and is_plain(hint):
            if value:  # A second flag adds options, and drops none.
                texts[name] = ",".join(_text(name, hint, each) for each in value)
        elif isinstance(value, Words):
            texts[name] = _text(name, hint, value)
        elif not is_plain(hint):
            stored = nested.write(hint, value)
            if name not in base or stored != nested.write(hint, base[name]):
                # By way of its stored form, so that what a resume could not read is refused now.
                so_far = base.get(name, dataclasses.MISSING)
                changed[name] = nested.read(hint, stored, flag(name), so_far)
    return Flags(convert(cls, texts, None) | changed, rest)


def _text(name: str, hint: Any, words: Words) -> str:
    """A flag's words as one text, in which `16 32` reads as `16,32`."""
    if not words:
        raise ConfigError(f"{flag(name)} needs a value")
    if len(words) > 1 and not is_sequence(hint):
        raise ConfigError(f"{flag(name)} takes one value, and got {' '.join(words)}")
    return ",".join(words)


def _refuse_unknown(cls: type, words: Sequence[str]) -> None:
    if not words:
        return
    typed = words[0].partition("=")[0]
    known = [flag(name) for name in (*field_types(cls), *aliases_of(cls))]
    if typed.replace("_", "-") in known:
        raise ConfigError(f"{typed} takes no value of its own: see {HELP_ALL}")
    raise unknown("flag", typed, known)
