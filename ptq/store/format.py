"""The `config.json` of a run folder, for those who write runs and those who read them."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ptq._core.errors import ConfigError
from ptq._core.text import read_text, within_depth
from ptq.store import format_1, migrations

FORMAT_VERSION = 2
MAX_JSON_BYTES = 16_000_000  # A run's config.json describes each part of up to 4,096 seeds.
LOGS = ("episodes.csv", "metrics.csv", "evaluations.csv", "switches.csv")
NO_TASK = -1  # In the column `training` of evaluations.csv, as before the first step.

# Settings that may change on resume, because none alters what is learned beyond rounding.
ADJUSTABLE = (
    "steps",
    "checkpoint_every",
    "keep_checkpoints",
    "keep_at",
    "log_every",
    "eval_every",
    "callback_every",
    "loggers",
    "label",
    "deterministic_ops",
    "float32_matmul",
)

# Settings that may change until a run's first evaluation.
OF_TESTS = ("eval_episodes", "eval_steps", "eval_epsilon")

# Settings that the readers of a run folder count with.
_WHOLE = (
    "seed",
    "num_seeds",
    "num_envs",
    "steps",
    "checkpoint_every",
    "keep_checkpoints",
    "log_every",
)

_EXCERPT = 40  # The characters on each side of a syntax error that its message quotes.
_SCIENTIFIC = re.compile(r"-?\d+(\.\d+)?e[-+]\d+")


def read_config(folder: Path) -> dict[str, Any]:
    """The contents of a run folder's `config.json`."""
    path = folder / "config.json"
    return check_format(read_json(path), path)


def binding_settings(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, without those of its evaluations if it has had none."""
    has_tests = (folder / "evaluations.csv").exists()
    return {name: value for name, value in settings.items() if has_tests or name not in OF_TESTS}


def read_json(path: Path) -> Any:
    """The contents of a JSON file of settings, in which no name may come twice."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        content = json.loads(text, object_pairs_hook=_unique)
    except RecursionError:
        raise ConfigError(f"{path} cannot be read: it is nested too deeply") from None
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        start = max(error.colno - _EXCERPT, 0)
        near = line[start : error.colno + _EXCERPT].strip()
        raise ConfigError(f"{path} cannot be read as JSON: {error}: {near!r}") from error
    except ValueError as error:
        raise ConfigError(f"{path} cannot be read: {error}") from error
    return within_depth(content, path)


def check_format(stored: Any, path: Path) -> dict[str, Any]:
    """The contents of a `config.json`, once they are known to be in a format that we read.

    Sections that are not checked here pass through as they are.
    """
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise ConfigError(f"{path} is not the config.json of a ptq run: it has no format_version")
    version = _whole(stored["format_version"], f"{path}: format_version")
    if version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format {version}, but this ptq reads up to {FORMAT_VERSION}: upgrade ptq"
        )
    if version < 1:
        raise ConfigError(f"{path} is not the config.json of a ptq run: its format is {version}")
    for section in ("config", "parts"):
        if not isinstance(stored.get(section), dict):
            raise ConfigError(f"{path} is not the config.json of a ptq run: it has no {section}")
    config = dict(stored["config"])
    # An experiment has no parts, and its own settings may use these names for other things.
    if stored["parts"]:
        for name in _WHOLE:
            if config.get(name) is not None:
                config[name] = _whole(config[name], f"{path}: {name}")
    parts = {name: plainly(str(part)) for name, part in stored["parts"].items()}
    checked = stored | {"format_version": version, "config": config, "parts": parts}
    if "revision" in stored:
        checked["revision"] = _whole(stored["revision"], f"{path}: revision")
    if version == 1:
        checked = format_1.upgraded_config(checked)
    return migrations.with_explicit_options(checked)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object as a dict. `json` alone would let the later of two equal names win."""
    table = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"{name} is set twice")
        table[name] = value
    return table


def _whole(value: Any, label: str) -> int:
    """A whole number, which an editor may have saved as 0.0, 1e6 or "0"."""
    if type(value) is int:  # `isinstance` would accept True.
        return value
    with contextlib.suppress(ValueError):
        number = float(str(value))
        if number.is_integer():
            return int(number)
    raise ConfigError(f"{label} must be a whole number, got {value!r}")


def plainly(text: str) -> str:
    """One spelling for each real number. NumPy's changes with its version, as 5e+08 did."""
    if _SCIENTIFIC.fullmatch(text):
        return str(float(text))
    return text


def seeds_of(config: Mapping[str, Any]) -> range:
    """The seeds of a run with these settings."""
    first = config["seed"]
    return range(first, first + config.get("num_seeds", 1))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    # A spreadsheet may trim the spaces before a formula.
    risky = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
