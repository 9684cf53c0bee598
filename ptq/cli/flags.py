"""The words of a command line, which tyro parses in two passes.

The first takes the *plain* settings: numbers, names, paths, and lists and tables of them. tyro
finds each one's words, and `convert` reads those as it would read a file. The second gives what is
left to the other settings, such as nested dataclasses, which are spelled as tyro spells them. It
comes later because `--net.width` changes a value that the preset, a file or a stored run decides.
"""

import contextlib
import dataclasses
import io
import re
import sys
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import tyro

from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.cli import nested
from ptq.cli.config import aliases_of, convert, field_types, flag, unknown, with_file
from ptq.cli.help import HELP_ALL, exit_with_help
from ptq.cli.values import is_plain, is_sequence, is_switch, is_table, tyro_notes

_HELP = ("-h", "--help", HELP_ALL)
_NOT_GIVEN = object()


class Flags(NamedTuple):
    """The checked values of the flags that were given, and the words that are left."""

    chosen: dict[str, Any]
    rest: list[str]


def asks_for_help(args: Sequence[str]) -> bool:
    return any(word in _HELP for word in args)


def read_flags(
    cls: type, command: str, args: Sequence[str] | None, operands: bool = False
) -> Flags:
    """Both passes, for a command with no file or run beneath its flags.

    Args:
        cls: The command's settings.
        command: What follows `python -m ptq.recipes.` in the help.
        args: The words. By default the command line's.
        operands: Words that belong to no flag are allowed, and are returned.
    """
    chosen, rest = read_plain(cls, command, args)
    if operands:
        _refuse_unknown(cls, [word for word in rest if word.startswith("--")])
        return Flags(chosen, rest)
    return Flags(chosen | read_nested(cls, rest, field_defaults(cls)), [])


def read_plain(cls: type, command: str, args: Sequence[str] | None) -> Flags:
    """The first pass. It shows the help and exits, if that is asked for."""
    args = sys.argv[1:] if args is None else args
    if asks_for_help(args):
        exit_with_help(cls, command, _chosen_for_help(cls, args), everything=HELP_ALL in args)
    return _first_pass(cls, args)


def read_nested(cls: type, words: Sequence[str], base: Mapping[str, Any]) -> dict[str, Any]:
    """The second pass: the settings that these words change from their values in `base`."""
    hints = {name: hint for name, hint in field_types(cls).items() if not is_plain(hint)}
    if not words or not hints:
        _refuse_unknown(cls, words)
        return {}

    for_tyro = {name: nested.as_one_flag(hint) for name, hint in hints.items()}
    parsed, rest = _parse(for_tyro, base, words)
    _refuse_unknown(cls, rest)
    changed = {}
    for name, hint in hints.items():
        stored = nested.write(hint, parsed[name])
        if name in base and stored == nested.write(hint, base[name]):
            continue
        # By way of its stored form, so that what a resume could not read is refused now.
        changed[name] = nested.read(hint, stored, flag(name), base.get(name, dataclasses.MISSING))
    return changed


def _chosen_for_help(cls: type, args: Sequence[str]) -> dict[str, Any]:
    """The settings beside `--help`. Whoever has got one wrong still gets the help."""
    try:
        chosen, _ = _first_pass(cls, [word for word in args if word not in _HELP])
        return with_file(cls, None, chosen)
    except ConfigError:
        return {}


def _first_pass(cls: type, args: Sequence[str]) -> Flags:
    hints = {name: hint for name, hint in field_types(cls).items() if is_plain(hint)}
    words, named = _respelled(cls, hints, args)

    declared = field_defaults(cls)
    word_hints = {}
    defaults = {}
    for name, hint in hints.items():
        if is_switch(hint):
            word_hints[name] = Annotated[(bool, None, *tyro_notes(hint))]
            defaults[name] = bool(declared.get(name))
        else:
            word_hints[name] = Annotated[(object, _keep_words(hint), *tyro_notes(hint))]
            defaults[name] = _NOT_GIVEN
    parsed, rest = _parse(word_hints, defaults, words)

    # A switch may be given the value that it has anyway, to beat a preset.
    given = {
        name: value for name, value in parsed.items() if name in named or value != defaults[name]
    }
    return Flags(convert(cls, given, None), rest)


def _keep_words(hint: Any) -> tyro.constructors.PrimitiveConstructorSpec[Any]:
    """A constructor that gives a flag's words as one text, so that `16 32` reads as `16,32`."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs="*" if is_sequence(hint) else 1,
        metavar="VALUE",
        instance_from_str=",".join,
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )


def _respelled(
    cls: type, hints: Mapping[str, Any], args: Sequence[str]
) -> tuple[list[str], set[str]]:
    """The words with each plain flag as `--name=value`, and the settings that those flags name.

    In that form a value may start with a dash, and an alias is gone.
    """
    spellings = _spellings(cls, hints)
    respelled = []
    named = set()
    tables: dict[str, str] = {}
    words = iter(args)
    for word in words:
        typed, equals, value = word.partition("=")
        spelling = typed.replace("_", "-")
        if word == "--":  # tyro would drop it, and take every later flag for an operand.
            raise unknown("flag", word, [])
        if spelling not in spellings:
            respelled.append(word)
            continue

        name, usual = spellings[spelling]
        named.add(name)
        if is_switch(hints[name]):
            if equals:
                raise ConfigError(f"{spelling} takes no value")
            respelled.append(usual)
            continue
        if not equals:
            value = next(words, "--")
            if value.startswith("--"):
                raise ConfigError(f"{spelling} needs a value")
        if is_table(hints[name]):
            if name in tables:
                value = f"{tables[name]},{value}"  # A second flag adds options, and drops none.
            tables[name] = value
        respelled.append(f"{usual}={value}")
    return respelled, named


def _spellings(cls: type, hints: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """For each way to write a flag: the setting, and the flag's usual spelling."""
    names = aliases_of(cls) | {name: name for name in hints}
    negative = {}
    positive = {}
    for word, name in names.items():
        if name not in hints:
            continue
        positive[flag(word)] = (name, flag(name))
        if is_switch(hints[name]):
            negative[flag(f"no_{word}")] = (name, flag(f"no_{name}"))
    return negative | positive


def _parse(
    hints: Mapping[str, Any], defaults: Mapping[str, Any], words: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """What tyro makes of the words for fields of these types, and the words that it leaves."""
    fields = []
    for name, hint in hints.items():
        if name in defaults:
            field = dataclasses.field(default_factory=lambda name=name: defaults[name])
        else:
            field = dataclasses.field()
        fields.append((name, hint, field))
    form = dataclasses.make_dataclass("Flags", fields, kw_only=True)

    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed, rest = tyro.cli(form, args=words, return_unknown_args=True, add_help=False)
    except SystemExit as stop:
        if not stop.code:  # tyro has printed a completion script.
            raise
        raise ConfigError(_in_one_line(complaint.getvalue())) from None
    return vars(parsed), [str(word) for word in typing.cast(list[str], rest)]


def _in_one_line(panel: str) -> str:
    """The first section of the box in which tyro draws an error."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", panel)
    lines = []
    for line in plain.strip().splitlines()[1:]:  # The first is the box's top, with its title.
        if "──" in line or "-----" in line:
            break
        lines.append(line.strip("│| "))
    return " ".join(lines) or " ".join(plain.split())


def _refuse_unknown(cls: type, words: Sequence[str]) -> None:
    if not words:
        return
    typed = words[0].partition("=")[0]
    hints = field_types(cls)
    known = list(_spellings(cls, hints))
    if typed.replace("_", "-") in known:  # It is not plain, and tyro has no flag of that name.
        raise ConfigError(f"{typed} takes no value of its own: see {HELP_ALL}")
    raise unknown("flag", typed, known)
