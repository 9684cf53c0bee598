"""The `config.json` of a run folder, for those who write runs and those who read them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ptq._errors import ConfigError

FORMAT_VERSION = 1

# Settings that may change on resume, because none of them alters what is learned.
ADJUSTABLE = ("steps", "checkpoint_every", "keep_checkpoints", "log_every", "loggers", "label")


def read_config(folder: Path) -> dict[str, Any]:
    """The contents of a run folder's `config.json`."""
    path = folder / "config.json"
    try:
        return check_format(json.loads(path.read_bytes()), path)
    except ConfigError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path} cannot be read: {cause}") from error


def check_format(stored: Any, path: Path) -> dict[str, Any]:
    """The contents of a `config.json`, once they are known to be in a format that we read."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format {version}, but this ptq reads up to {FORMAT_VERSION}: upgrade ptq"
        )
    if version != FORMAT_VERSION or not all(
        isinstance(stored.get(section), dict) for section in ("config", "parts")
    ):
        raise ConfigError(f"{path} is not the config.json of a ptq run")
    return stored | {"parts": {name: plainly(str(x)) for name, x in stored["parts"].items()}}


def plainly(text: str) -> str:
    """One spelling for each real number. NumPy's changes with its version, as 5e+08 did."""
    return str(float(text)) if re.fullmatch(r"-?\d+(\.\d+)?e[-+]\d+", text) else text


def seeds_of(config: Mapping[str, Any]) -> range:
    """The seeds of a run with these settings."""
    return range(config["seed"], config["seed"] + config.get("num_seeds", 1))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
