"""Users' text, from their files and to their terminals."""

import json
import sys
from pathlib import Path
from typing import Any, TypeVar

from ptq._core.errors import ConfigError

T = TypeVar("T")

MAX_DEPTH = 32


def read_text(path: Path, limit: int | None = None) -> str:
    """A Unicode file of at most `limit` bytes, with each line end as a line feed."""
    try:
        with path.open("rb") as file:
            # One byte more than the limit shows that a file is too long, without reading it all.
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from error
    if limit is not None and len(data) > limit:
        raise ConfigError(f"{path} is longer than the limit of {limit:,} bytes for such a file")
    try:
        # As `json.loads` decodes bytes: UTF-8, UTF-16 or UTF-32, with or without a BOM.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        up_to_fault = error.object[: error.start + 1]
        line = len(up_to_fault.splitlines())
        raise ConfigError(f"{path}, line {line} is not Unicode text: save it as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def within_depth(content: T, source: Path | str) -> T:
    """Parsed tables and lists, unless they are nested more deeply than code can follow."""
    level: list[Any] = [content]
    for _ in range(MAX_DEPTH + 1):
        tables = [node.values() for node in level if isinstance(node, dict)]
        lists = [node for node in level if isinstance(node, list)]
        level = [child for children in (*tables, *lists) for child in children]
    if level:
        raise ConfigError(f"{source} is nested too deeply: the limit is {MAX_DEPTH} levels")
    return content


def printable(text: str) -> str:
    """The text with escapes for what standard output cannot encode, such as λ in a Windows pipe."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
