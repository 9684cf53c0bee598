"""Study files: a grid of settings and seeds, read into the list of its runs."""

import collections
import enum
import hashlib
import itertools
import math
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ptq._core.errors import ConfigError
from ptq.cli import nested
from ptq.cli.cli import make_config
from ptq.cli.config import (
    LAUNCH,
    RecipeConfig,
    RunConfig,
    convert,
    field_types,
    read_file,
    refuse_escapes,
    settings_of,
    unknown,
)
from ptq.cli.declared import flag_defaults
from ptq.cli.numbers import Real, Seed
from ptq.cli.options import write_options
from ptq.cli.values import is_supported, spelled

MAX_RUNS = 100_000

# For the name of each of ptq's recipes, a function that imports it.
Loaders = Mapping[str, Callable[[], ModuleType]]

_SECTIONS = {"recipe": str, "settings": dict, "grid": dict, "variants": list, "seeds": list}
_KINDS = {str: "a name", dict: "a table", list: "a list of at least one entry"}
_INSTEAD = {"seed": "list seeds", "label": "name a variant"}


@dataclass(frozen=True)
class Job:
    """One run of a study.

    Attributes:
        folder: Where it goes, under the study's folder.
        command: The words that start its recipe.
        settings: All its settings, as the run will store them.
        defaults: Its recipe's, for the flags that a run may be too old to have stored.
        flags: More words for the command.
        trains: It is a training run, and so can be reported on.
    """

    folder: Path
    command: list[str]
    settings: dict[str, Any]
    defaults: dict[str, Any]
    flags: list[str]
    trains: bool


@dataclass(frozen=True)
class _Scalars:
    seeds: tuple[Seed, ...] = (0,)
    target: Real | None = None


@dataclass(frozen=True)
class _Variant:
    """A variant as it is written. `axes` are the study's grid and then its own."""

    name: str
    recipe: str
    settings: dict[str, Any]
    axes: list[tuple[str, list[Any]]]


@dataclass(frozen=True)
class _Setting:
    """A checked value, and the word for it in a label."""

    name: str
    value: Any
    word: str


@dataclass(frozen=True)
class _Method:
    """A point of a variant's grid, which is run once for each seed."""

    label: str
    chosen: dict[str, Any]
    cls: type[RecipeConfig]
    command: list[str]


def read_study(path: Path, built_in: Loaders) -> tuple[list[Job], float | None]:
    """The runs of a study, each checked as its recipe would check it, and the report's target.

    They are ordered by seed first, so that a study cut short still compares all its methods.
    """
    content = _sections(path)
    given = {key: content[key] for key in ("seeds", "target") if key in content}
    scalars = _Scalars(**convert(_Scalars, given, path))
    variants = _variants(path, content, len(scalars.seeds))

    recipes = {}
    methods = []
    for variant in variants:
        if variant.recipe not in recipes:
            recipes[variant.recipe] = _find_recipe(variant.recipe, path, built_in)
        cls, command = recipes[variant.recipe]
        methods.extend(_methods(path, content.get("settings", {}), variant, cls, command))
    folders = _folders(path, [method.label for method in methods])

    jobs = []
    for seed in scalars.seeds:
        for method, folder in zip(methods, folders, strict=True):
            jobs.append(_job(path, method, folder, seed))
        if len(jobs) == len(methods):  # The first seed's jobs show how many seeds each one takes.
            _refuse_repeated_seeds(path, scalars.seeds, jobs)
    return jobs, scalars.target


def _sections(path: Path) -> dict[str, Any]:
    known = [*_SECTIONS, "target"]
    content = _respelled(path, read_file(path), known)
    for key, value in content.items():
        if key not in known:
            hint = unknown("key", key, known)
            raise ConfigError(f"{path}: {hint} (a recipe's own settings go under [settings])")
        if key in _SECTIONS and (not isinstance(value, _SECTIONS[key]) or value in ([], "")):
            raise ConfigError(f"{path}: {key} must be {_KINDS[_SECTIONS[key]]}")
    return content


def _respelled(path: Path, table: Mapping[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """The table with the known keys in their own letter case."""
    result = {}
    for key, value in table.items():
        name = spelled(key, known)
        if name in result:
            raise ConfigError(f"{path}: {name} is set twice")
        result[name] = value
    return result


def _variants(path: Path, content: Mapping[str, Any], num_seeds: int) -> list[_Variant]:
    """The variants, if their runs are within the limit. No run is built to count them."""
    variants = []
    runs = 0
    for table in content.get("variants", [{}]):
        if not isinstance(table, dict):
            raise ConfigError(f"{path}: write each variant as a [[variants]] table")
        settings = _respelled(path, table, ["name", "recipe", "grid"])
        name = settings.pop("name", "")
        recipe = settings.pop("recipe", content.get("recipe"))
        grid = settings.pop("grid", {})
        if recipe is None:
            raise ConfigError(f'{path} names no recipe: start it with recipe = "NAME"')
        if not isinstance(recipe, str) or not isinstance(name, str):
            raise ConfigError(f"{path}: give recipe, and any variant's name, as text")
        if not isinstance(grid, dict):
            raise ConfigError(f"{path}, variants: grid must be a table")
        axes = [*content.get("grid", {}).items(), *grid.items()]
        for key, values in axes:
            if not isinstance(values, list) or not values:
                raise ConfigError(f"{path}, grid: {key} must be a list of at least one value")
        runs += num_seeds * math.prod(len(values) for _, values in axes)
        if runs > MAX_RUNS:
            # Python refuses to print a number of thousands of digits.
            count = f"{min(runs, 10**18):,}"
            raise ConfigError(
                f"{path} has at least {count} runs, and the limit is {MAX_RUNS:,}: "
                "shrink the grid, or split the study"
            )
        variants.append(_Variant(name=name, recipe=recipe, settings=settings, axes=axes))
    return variants


def _methods(
    path: Path,
    settings: Mapping[str, Any],
    variant: _Variant,
    cls: type[RecipeConfig],
    command: list[str],
) -> Iterator[_Method]:
    shared = _checked(cls, settings, f"{path}, settings")
    own = _checked(cls, variant.settings, f"{path}, variants")
    axes = [
        [_checked(cls, {key: value}, f"{path}, grid")[0] for value in values]
        for key, values in variant.axes
    ]
    uses = collections.Counter(setting.name for setting in [*shared, *own])
    for axis in axes:
        name = axis[0].name
        uses[name] += 1
        if uses[name] > 1:
            raise ConfigError(f"{path}: {name} is in the grid, and is set a second time")

    for point in itertools.product(*axes):
        words = [variant.name] if variant.name else [setting.word for setting in own]
        words += [setting.word for setting in point]
        chosen = {setting.name: setting.value for setting in [*shared, *own, *point]}
        yield _Method(label=", ".join(words), chosen=chosen, cls=cls, command=command)


def _checked(cls: type, raw: Mapping[str, Any], source: str) -> list[_Setting]:
    settings = []
    converted = convert(cls, raw, source)
    for (name, value), typed in zip(converted.items(), raw.values(), strict=True):
        if name in (*LAUNCH, "seed", "label") and name != "num_devices":
            advice = _INSTEAD.get(name, "the study sets it")
            raise ConfigError(f"{source}: {name} cannot be set here: {advice}")
        # Labels make the folders' names, so a change here keeps studies from resuming.
        hint = field_types(cls)[name]
        if isinstance(typed, dict) and not is_supported(hint):
            text = write_options(typed)  # Only what the study sets of a nested dataclass.
        elif not is_supported(hint):
            text = str(nested.write(hint, value))
        elif isinstance(value, dict):
            text = write_options(value)
        elif isinstance(value, (enum.Enum, list)):
            text = str(typed)
        else:
            text = str(value)
        word = text if name == "agent" else f"{name}={text}"
        settings.append(_Setting(name=name, value=value, word=word))
    return settings


def _folders(path: Path, labels: Sequence[str]) -> list[str]:
    """A folder for each label. Of labels that read alike, all but the first get a suffix."""
    folders = {}
    taken = set()
    for label in labels:
        if label in folders:
            name = repr(label) if label else "a variant with no name or settings"
            raise ConfigError(f"{path}: {name} repeats the name and the seeds of another run")
        folder = re.sub(r"[^\w.=+]+", "-", label.replace(", ", "_")).strip(".-")[:200] or "run"
        # Some file systems ignore case, and most end a name at 255 bytes.
        if folder.lower() in taken or len(folder.encode()) > 255:
            start = folder.encode()[:200].decode(errors="ignore")
            # No label gives a name with `~`, so this cannot take another's folder.
            folder = f"{start}~{hashlib.sha256(ascii(label).encode()).hexdigest()[:12]}"
        folders[label] = folder
        taken.add(folder.lower())
    return list(folders.values())


def _job(path: Path, method: _Method, folder: str, seed: int) -> Job:
    chosen: dict[str, Any] = method.chosen | {"seed": seed}
    trains = issubclass(method.cls, RunConfig)
    if trains:
        chosen["label"] = method.label or None
    try:
        config = make_config(method.cls, method.cls.defaults(chosen) | chosen)
        config.check()
    except ConfigError as error:
        raise ConfigError(f"{path}, {method.label or 'settings'}: {error}") from error
    flags = ["--num-devices", str(chosen["num_devices"])] if chosen.get("num_devices") else []
    settings = settings_of(config, "")
    del settings["recipe"]  # A script gives its own name.
    return Job(
        folder=Path(folder, f"seed-{seed}"),
        command=method.command,
        settings=settings,
        defaults=flag_defaults(method.cls),
        flags=flags,
        trains=trains,
    )


def _refuse_repeated_seeds(path: Path, seeds: Sequence[int], jobs: Sequence[Job]) -> None:
    width = max(job.settings["num_seeds"] if job.trains else 1 for job in jobs)
    for earlier, later in itertools.pairwise(sorted(seeds)):
        if later < earlier + width:
            cause = f", as num_seeds = {width} runs it with seed {earlier}" if width > 1 else ""
            raise ConfigError(f"{path}: seeds repeats seed {later}{cause}")


def _find_recipe(
    recipe: str, study: Path, built_in: Loaders
) -> tuple[type[RecipeConfig], list[str]]:
    """The `Config` and the command of one of ptq's recipes, or of a script beside the study."""
    if recipe.endswith(".py"):
        refuse_escapes(Path(recipe), f"{study}: recipe")
        script = (study.parent / recipe.replace("\\", "/")).absolute()
        if not script.is_file():
            raise ConfigError(f"{study}: there is no script {script}")
        sys.path.insert(0, str(script.parent))  # As Python does when it runs a script.
        try:
            names = runpy.run_path(str(script))
        finally:
            sys.path.remove(str(script.parent))
        command = [str(script)]
    elif spelled(recipe, built_in) in built_in:
        module = built_in[spelled(recipe, built_in)]()
        names = vars(module)
        command = ["-m", module.__name__]
    else:
        raise ConfigError(f"{study}: {unknown('recipe', recipe, list(built_in))}")
    cls = names.get("Config")
    if not (isinstance(cls, type) and issubclass(cls, RecipeConfig)):
        raise ConfigError(f"{study}: {recipe} has no Config of an experiment")
    return cls, [sys.executable, *command]
