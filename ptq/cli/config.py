"""Settings: their types, and reading them from flags and files."""

import dataclasses
import difflib
import functools
import re
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from ptq._core.errors import ConfigError
from ptq._core.text import read_text
from ptq.cli.values import Bounds, from_raw, is_supported, spelled, to_json
from ptq.store.format import check_format, read_json

MAX_TOML_BYTES = 1_000_000

Count = Annotated[int, Bounds(1, 2**31 - 1)]
StepCount = Annotated[int, Bounds(1, 2**62)]
Steps = StepCount
Rate = Annotated[float, Bounds(0, 3e38)]
Fraction = Annotated[float, Bounds(0, 1)]

Real = Annotated[float, Bounds(-3e38, 3e38)]
Seed = Annotated[int, Bounds(0, 2**32 - 1)]

# These say where and how a run is launched, and not what it is, so they are not stored with it.
LAUNCH = (
    "config",
    "out",
    "resume",
    "num_devices",
    "distributed",
    "coordinator",
    "num_processes",
    "process_id",
)


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """The settings that every recipe has."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}}

    preset: str = "paper"
    """A named set of defaults."""
    config: Path | None = None
    """A TOML file, or a run's config.json. Flags beat the file, and the file beats the preset."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue --out with its stored settings, or start it if it holds no run."""
    seed: Seed = 0
    """Decides everything random."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The values that replace the fields' defaults, given what the user has chosen."""
        preset = chosen.get("preset", cls.preset)
        if preset not in cls.presets:
            raise ConfigError(f"--preset must be one of {', '.join(cls.presets)}, got {preset!r}")
        return cls.presets[preset]

    def check(self) -> None:
        """Raise `ConfigError` if settings contradict each other."""


@dataclass(frozen=True, kw_only=True)
class RunConfig(RecipeConfig):
    """The settings of every recipe that trains with checkpoints."""

    steps: Steps = 1_000_000
    """Steps summed over environments, rounded up to whole rollouts. Takes 1e6, 16M or 200k."""
    num_envs: Count = 1
    """Parallel environments."""
    num_seeds: Annotated[int, Bounds(1, 4096)] = 1
    """Seeds that run side by side in one folder: seed, seed + 1, and so on."""
    init_from: Path | None = None
    """A run folder whose permanent network this run starts with. All else starts fresh."""
    label: str | None = None
    """The run's name in reports and dashboards."""
    loggers: tuple[Literal["tensorboard", "wandb"], ...] | None = None
    """Dashboards to feed: tensorboard, wandb, or both with a comma between."""
    checkpoint_every: Steps | None = None
    """Steps between checkpoints. By default, two minutes' worth."""
    keep_checkpoints: Count = 3
    """How many checkpoints to keep."""
    log_every: Steps = 10_000
    """Steps between rows of metrics.csv."""
    num_devices: Annotated[int, Bounds(1, 4096)] | None = None
    """Devices to deal the seeds among, or the environments of one seed. By default, as many as the
    seeds divide among."""
    distributed: bool = False
    """Be one of several processes, found from the cluster's environment, and use all devices."""
    coordinator: str | None = None
    """The HOST:PORT where process 0 meets the others, outside a cluster. Implies --distributed."""
    num_processes: Count | None = None
    """With --coordinator: how many processes there are."""
    process_id: Annotated[int, Bounds(0, 2**31 - 1)] | None = None
    """With --coordinator: which of them this is, from 0."""

    @property
    def task_name(self) -> str:
        """What a figure's title calls the task."""
        return "its task"

    def check(self) -> None:
        if self.seed + self.num_seeds > 2**32:
            raise ConfigError("--seed plus --num-seeds must not pass 2**32")


def settings_of(config: RecipeConfig, recipe: str) -> dict[str, Any]:
    """What a run stores of its config, as JSON holds it."""
    kept = {name: value for name, value in vars(config).items() if name not in LAUNCH}
    return to_json({"recipe": recipe} | kept)


def from_file(cls: type, recipe: str | None, raw: dict[str, Any], path: Path) -> dict[str, Any]:
    """`convert` for a file, which may say which recipe it is for."""
    settings = {}
    for key, value in raw.items():
        if spelled(key, ["recipe"]) != "recipe":
            settings[key] = value
        elif recipe is not None and value != recipe:
            raise ConfigError(f"{path} is for the recipe {value}, not {recipe}")
    return convert(cls, settings, path)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def unknown(kind: str, name: str, known: list[str]) -> ConfigError:
    nearest = difflib.get_close_matches(name, known, n=1)
    return ConfigError(
        f"unknown {kind} {name!r}" + "".join(f"; did you mean {n}?" for n in nearest)
    )


@functools.lru_cache(maxsize=32)  # A study asks once for each of its values.
def field_types(cls: type) -> dict[str, Any]:
    """The type of each setting of a config."""
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def convert(cls: type, raw: Mapping[str, Any], source: Path | str | None) -> dict[str, Any]:
    """Checked values of the fields' types, from a file's values or, with no source, flags' text."""
    hints = field_types(cls)
    names = [name for name in hints if not source or name != "config"]
    # Any path is legal in a flag, and so in the config.json that records the flag.
    handwritten = source is not None and Path(source).name != "config.json"
    values = {}
    unsupported = {}
    for key, value in raw.items():
        name = key if key in names else spelled(key, names)
        if name not in names:
            raise ConfigError(f"{source}: {unknown('setting', key, names)}")
        label = f"{source}: {key}" if source else flag(name)
        if name in values:
            raise ConfigError(f"{label} is set twice")
        if not is_supported(hints[name]):
            unsupported[name] = label
            values[name] = value
            continue
        values[name] = from_raw(hints[name], value, label)
        if handwritten:
            refuse_escapes(values[name], label)
    if isinstance(values.get("preset"), str):
        values["preset"] = spelled(values["preset"], getattr(cls, "presets", ()))
    for name, label in unsupported.items():
        values[name] = _own_value(cls, name, values, label)
    return values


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
    content = read_json(path) if path.suffix.lower() == ".json" else _read_toml(path)
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold named settings")
    return check_format(content, path)["config"] if "format_version" in content else content


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"cannot read {path}: it is nested too deeply") from None
    except ValueError as error:
        # The parser's words seldom name a slip such as 0,5 or True, but the line shows it.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise ConfigError(f"cannot read {path} as TOML: {error}: {line[:80]!r}") from error


def _own_value(cls: type, name: str, chosen: Mapping[str, Any], label: str) -> Any:
    """The recipe's value for a field that text cannot set, if it is the one that was stored."""
    field = next(field for field in dataclasses.fields(cls) if field.name == name)
    value = field.default
    if field.default_factory is not dataclasses.MISSING:
        value = field.default_factory()
    if issubclass(cls, RecipeConfig):
        value = cls.defaults(chosen).get(name, value)
    if to_json(value) != chosen[name]:
        hint = field_types(cls)[name]
        kind = hint.__name__ if isinstance(hint, type) else hint
        raise ConfigError(
            f"{label} cannot be {chosen[name]!r}: flags and files cannot set a field of type "
            f"{kind}. They set bool, int, float, str, Path, Literal and Enum, and tuples, lists "
            "and dicts of those"
        )
    return value
