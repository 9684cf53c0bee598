"""A config's settings as a run stores them, and as a file or a flag gives them."""

import dataclasses
import difflib
import functools
import re
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq._core.text import MAX_DEPTH, read_text, within_depth
from ptq.cli import nested
from ptq.cli.config import RecipeConfig
from ptq.cli.fields import declarations, flag
from ptq.cli.values import from_raw, is_supported, spelled, to_json
from ptq.store.format import check_format, read_json

C = TypeVar("C")

MAX_TOML_BYTES = 1_000_000
_LONG_DOTTED_KEY = re.compile(r"(?:\.[^.,=#\n]*){256}")

# These say where and how a run is launched, and not what it is, so they are not stored with it.
LAUNCH = (
    "config",
    "out",
    "resume",
    "allow_inexact_resume",
    "print_config",
    "num_devices",
    "distributed",
    "coordinator",
    "num_processes",
    "process_id",
)


def make_config(cls: type[C], values: Mapping[str, Any]) -> C:
    """The config with these values, if none that is required is missing."""
    optional = field_defaults(cls)
    for field in dataclasses.fields(cls):  # pyright: ignore[reportArgumentType]
        if field.init and field.name not in optional and field.name not in values:
            raise ConfigError(f"{flag(field.name)} is required")
    return cls(**values)


def flag_defaults(cls: type) -> dict[str, Any]:
    """The value assumed for each flag that a run did not store, as JSON holds it."""
    return to_json(stored_only(field_defaults(cls)))


def settings_of(config: RecipeConfig, recipe: str) -> dict[str, Any]:
    """What a run stores of its config, as JSON holds it."""
    cls = type(config)
    hints = field_types(cls)
    settings = {"recipe": recipe} | stored_only(vars(config))
    for name, hint in hints.items():
        if name not in settings or is_supported(hint):
            continue
        # The recipe's own value is stored as its text, which is how stored runs hold it.
        written = nested.write(hint, settings[name])
        own = _own_value(cls, name, vars(config))
        if own is dataclasses.MISSING or written != nested.write(hint, own):
            settings[name] = written
    return to_json(settings)


def stored_only(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in LAUNCH}


def with_file(cls: type, recipe: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags, over the settings of the `--config` file if they name one."""
    path = flags.get("config")
    if not path:
        return flags
    chosen = from_file(cls, recipe, read_file(path), path) | flags
    if path.suffix.lower() == ".json" and "format_version" in read_json(path):
        # A run's own file, in which a missing flag had its default and not a later preset's.
        return stored_only(field_defaults(cls)) | chosen
    return chosen


def from_file(cls: type, recipe: str | None, raw: dict[str, Any], path: Path) -> dict[str, Any]:
    """`convert` for a file, which may say which recipe it is for."""
    settings = {}
    for key, value in raw.items():
        if spelled(key, ["recipe"]) != "recipe":
            settings[key] = value
        elif recipe is not None and value != recipe:
            raise ConfigError(f"{path} is for the recipe {value}, not {recipe}")
    return convert(cls, settings, path)


def unknown(kind: str, name: str, known: list[str]) -> ConfigError:
    message = f"unknown {kind} {name!r}"
    nearest = difflib.get_close_matches(name, known, n=1)
    if nearest:
        message += f"; did you mean {nearest[0]}?"
    return ConfigError(message)


@functools.lru_cache(maxsize=32)  # A study asks once for each of its values.
def field_types(cls: type) -> dict[str, Any]:
    """The type of each setting of a config."""
    hints = typing.get_type_hints(cls, include_extras=True)
    if issubclass(cls, RecipeConfig):
        for name, choices in cls.flag_choices().items():
            hints[name] = Literal[tuple(choices)]
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


@functools.lru_cache(maxsize=32)
def aliases_of(cls: type) -> dict[str, str]:
    """The setting that each alias stands for. A setting of the same name beats an alias."""
    aliases = {own.alias: name for name, own in declarations(cls).items() if own.alias}
    return {alias: name for alias, name in aliases.items() if alias not in field_types(cls)}


def convert(cls: type, raw: Mapping[str, Any], source: Path | str | None) -> dict[str, Any]:
    """Checked values of the fields' types, from a file's values or, with no source, flags' text."""
    hints = field_types(cls)
    # Any path is legal in a flag, and so in the config.json that records the flag.
    handwritten = source is not None and Path(source).name != "config.json"
    values = {}
    nested_labels = {}
    for key, value in raw.items():
        name = _setting_named(cls, key, source)
        label = f"{source}: {key}" if source else flag(name)
        if name in values:
            raise ConfigError(f"{label} is set twice")
        if not is_supported(hints[name]):
            nested_labels[name] = label
            values[name] = value
            continue
        values[name] = from_raw(hints[name], value, label)
        if handwritten:
            refuse_escapes(values[name], label)

    if isinstance(values.get("preset"), str):
        values["preset"] = spelled(values["preset"], getattr(cls, "presets", ()))
    # Last, because the preset may give what a table leaves out.
    for name, label in nested_labels.items():
        own = _own_value(cls, name, values)
        values[name] = nested.read(hints[name], values[name], label, base=own)
    return values


def _setting_named(cls: type, key: str, source: Path | str | None) -> str:
    names = [name for name in field_types(cls) if not source or name != "config"]
    if key in names:
        return key
    aliases = aliases_of(cls)
    known = [*names, *aliases]
    word = spelled(key, known)
    if word not in known:
        raise ConfigError(f"{source}: {unknown('setting', key, known)}")
    return aliases.get(word, word)


def _own_value(cls: type, name: str, chosen: Mapping[str, Any]) -> Any:
    """The value that the recipe gives a setting, or `MISSING`."""
    value = field_defaults(cls).get(name, dataclasses.MISSING)
    if issubclass(cls, RecipeConfig):
        return cls.defaults(chosen).get(name, value)
    return value


def refuse_escapes(value: Any, label: str) -> None:
    """Raise if a path holds a control character, which a Windows path gets in double quotes."""
    for item in value if isinstance(value, (list, tuple)) else [value]:
        if isinstance(item, Path) and re.search(r"[\x00-\x1f]", str(item)):
            raise ConfigError(
                f"{label} holds a control character, {str(item)!r}: in double quotes a backslash "
                "starts an escape, so write the path with / or with \\\\"
            )


def read_file(path: Path) -> dict[str, Any]:
    """The settings in a TOML file, a JSON file or a run's `config.json`."""
    is_json = path.suffix.lower() == ".json"
    content = read_json(path) if is_json else _read_toml(path)
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold named settings")
    if "format_version" in content:
        return check_format(content, path)["config"]
    return content


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    # The parser's time grows with the square of a dotted key's parts, so those are counted first.
    if _LONG_DOTTED_KEY.search(text):
        raise ConfigError(f"{path} is nested too deeply: the limit is {MAX_DEPTH} levels")
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"cannot read {path}: it is nested too deeply") from None
    except ValueError as error:
        # The parser's words seldom name a slip such as 0,5 or True, but the line shows it.
        place = re.search(r"at line (\d+)", str(error))
        last_line = text.rstrip().rpartition("\n")[2]
        line = text.split("\n")[int(place[1]) - 1] if place else last_line
        raise ConfigError(f"cannot read {path} as TOML: {error}: {line[:80]!r}") from error
    return within_depth(content, path)
