"""Settings that are tables of named options, such as `size=8,shape=[3,3],mode=hard`."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from ptq._core.errors import ConfigError
from ptq._core.text import MAX_DEPTH, within_depth

# A quote opens a string only where a value can start, so that `name=it's` is plain text.
_QUOTED = r"""(?<![^=,\[{\s])(?:"(?:[^"\\]|\\.)*"|'[^']*')"""


def read_options(text: str, label: str) -> dict[str, Any]:
    """The table in `name=value,name=value`. A value is read as TOML reads it, or else is text."""
    options = {}
    for entry in _entries(text, label):
        name, equals, value = entry.partition("=")
        name = name.strip()
        if not entry.strip():
            continue
        if not name or not equals or not value.strip():
            raise ConfigError(
                f"{label} takes name=value,name=value, and {entry!r} is not name=value. "
                "Write a list as [1,2] and a fraction as 0.5"
            )
        if name in options:
            raise ConfigError(f"{label} sets {name} twice")
        options[name] = _value(value.strip())
    return within_depth(options, label)


def write_options(options: Mapping[str, Any]) -> str:
    """The table as a label or a help text shows it."""
    entries = []
    for name, value in options.items():
        if not isinstance(value, str) or _value(value) != value:
            value = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
        entries.append(f"{name}={value}")
    return ",".join(entries)


def _entries(text: str, label: str) -> Iterator[str]:
    """The stretches between those commas that are in no brackets or quotes."""
    start = 0
    depth = 0
    for mark in re.finditer(_QUOTED + r"|[][(){},]", text):
        if mark[0] in ("[", "(", "{"):
            depth += 1
            if depth > MAX_DEPTH:
                raise ConfigError(f"{label} is nested too deeply: the limit is {MAX_DEPTH} levels")
        elif mark[0] in ("]", ")", "}"):
            depth = max(depth - 1, 0)
        elif mark[0] == "," and depth == 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]


def _value(text: str) -> Any:
    if re.fullmatch(r"[-+]?(\d+\.|\.\d+)([eE][-+]?\d+)?", text):  # TOML wants 0.5 for .5.
        return float(text)
    if re.match(r"\d{4}-\d\d-|\d\d:\d\d:", text):  # TOML's dates and times have no form in JSON.
        return text
    lowered = re.sub(
        rf"({_QUOTED})|\b(?i:true|false)\b", lambda word: word[1] or word[0].lower(), text
    )
    try:
        # In brackets, a `#` cannot start a comment that hides the rest of the text.
        (value,) = tomllib.loads(f"value = [{lowered}]")["value"]
    except (ValueError, RecursionError):
        return text
    return value
