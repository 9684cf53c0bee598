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
from ptq._core.fields import field_defaults
from ptq._core.text import MAX_DEPTH, read_text, within_depth
from ptq.cli import nested
from ptq.cli.numbers import Bounds, Count, Fraction, Seed, StepCount
from ptq.cli.values import from_raw, is_supported, spelled, to_json
from ptq.store.format import check_format, read_json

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


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """The settings that every recipe has."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}}
    help_title: ClassVar[str] = "run"

    preset: str = "paper"
    """A named set of defaults."""
    config: Path | None = None
    """A TOML file, or a run's config.json. It beats the preset, and flags beat it."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue --out with its stored settings, or start it if it holds no run."""
    seed: Seed = 0
    """Decides everything random."""
    print_config: bool = False
    """Print every setting as JSON, which --config reads, and run nothing."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The values that replace the fields' defaults, given what the user has chosen."""
        preset = chosen.get("preset", cls.preset)
        if preset not in cls.presets:
            raise ConfigError(f"--preset must be one of {', '.join(cls.presets)}, got {preset!r}")
        return cls.presets[preset]

    def check(self) -> None:
        """Raise `ConfigError` if settings contradict each other."""

    @classmethod
    def flag_choices(cls) -> dict[str, list[str]]:
        """The names that a setting may take, where a table gives them and not its type."""
        return {}

    def help_notes(self) -> dict[str, str]:
        """The help of the flags that have a table of names, in place of their docstrings."""
        return {"preset": f"A named set of defaults: {', '.join(self.presets)}."}

    def hidden_flags(self) -> set[str]:
        """The flags that `--help` leaves out, as they do nothing with these settings."""
        return set()

    def minor_flags(self) -> set[str]:
        """The flags that `--help` names, and leaves to `--help-all` to describe."""
        return {"print_config"}


@dataclass(frozen=True, kw_only=True)
class RunConfig(RecipeConfig):
    """The settings of every recipe that trains with checkpoints."""

    help_title: ClassVar[str] = "run"
    cpu_presets: ClassVar[tuple[str, ...]] = ()
    """Presets that suit a CPU, if the default one is sized for a GPU. A run on a CPU names them."""

    steps: StepCount = 1_000_000
    """Steps summed over environments, rounded up to whole rollouts. Takes 1e6, 16M or 200k."""
    num_envs: Count = 1
    """Parallel environments."""
    num_seeds: Annotated[int, Bounds(1, 4096)] = 1
    """Seeds that run side by side in one folder: seed, seed + 1, and so on."""
    init_from: Path | None = None
    """RUN or RUN@STEP, whose weights this run starts with. All else starts fresh."""
    label: str | None = None
    """The run's name in reports and dashboards."""
    loggers: tuple[Literal["tensorboard", "wandb"], ...] | None = None
    """Dashboards to feed: tensorboard, wandb, or both with a comma between."""
    checkpoint_every: StepCount | None = None
    """Steps between checkpoints. By default, two minutes' worth."""
    keep_checkpoints: Count = 3
    """How many checkpoints to keep."""
    log_every: StepCount = 10_000
    """Steps between rows of metrics.csv."""
    num_devices: Annotated[int, Bounds(1, 4096)] | None = None
    """Devices to deal the seeds among, or the environments of one seed. By default, as many as the
    seeds divide among."""
    deterministic_ops: bool = False
    """On a GPU, use only kernels that repeat bit for bit, as an exact resume needs."""
    float32_matmul: bool = False
    """On an accelerator, multiply matrices in float32, and not with rounded factors."""
    distributed: bool = False
    """Be one of several processes, found from the cluster's environment, and use all devices."""
    coordinator: str | None = None
    """The HOST:PORT where process 0 meets the others, outside a cluster. Implies --distributed."""
    num_processes: Count | None = None
    """With --coordinator: how many processes there are."""
    process_id: Annotated[int, Bounds(0, 2**31 - 1)] | None = None
    """With --coordinator: which of them this is, from 0."""
    fork: Path | None = None
    """RUN or RUN@STEP, whose whole state and settings this run goes on from. Flags may change its
    rates. --steps counts the parent's too."""
    keep_at: tuple[Annotated[int, Bounds(0, 2**62)], ...] | None = None
    """Steps whose checkpoints are kept for good, such as 100k,200k."""
    eval_every: StepCount | None = None
    """Steps between tests on every task, which go to evaluations.csv."""
    eval_episodes: Annotated[int, Bounds(1, 2**16)] = 10
    """Episodes in a test of one task."""
    eval_steps: Annotated[int, Bounds(1, 2**30)] | None = None
    """Where a test's episode is cut. By default 100,000, or 1,000 if the task never ends."""
    eval_epsilon: Fraction | None = None
    """The chance of a random action in tests. By default they explore as training does."""
    only_task: Annotated[int, Bounds(0, 2**31 - 1)] | None = None
    """Train on this one of the tasks, counted from 0, as forward transfer needs."""
    allow_inexact_resume: bool = False
    """Resume a Gymnasium environment although some of its state is seen to be lost."""
    log_plasticity: bool = False
    """Add the effective rank, the norm of the weights and the churn to metrics.csv."""

    @property
    def task_name(self) -> str:
        """What a figure's title calls the task."""
        return "its task"

    def check(self) -> None:
        if self.seed + self.num_seeds > 2**32:
            raise ConfigError("--seed plus --num-seeds must not pass 2**32")

    def minor_flags(self) -> set[str]:
        records = {"label", "loggers", "checkpoint_every", "keep_checkpoints", "log_every"}
        devices = {"num_devices", "distributed", "coordinator", "num_processes", "process_id"}
        branches = {"init_from", "fork", "keep_at", "only_task", "allow_inexact_resume"}
        tests = {"eval_every", "eval_episodes", "eval_steps", "eval_epsilon", "log_plasticity"}
        numerics = {"deterministic_ops", "float32_matmul"}
        return super().minor_flags() | records | devices | branches | tests | numerics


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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
    """The setting that each alias stands for, from the `flag_aliases` of a config and its bases.

    A setting of the same name beats an alias.
    """
    aliases = {}
    for base in reversed(cls.__mro__):
        aliases.update(vars(base).get("flag_aliases", {}))
    names = field_types(cls)
    return {alias: name for alias, name in aliases.items() if alias not in names}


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
