"""Study files: a grid of settings and seeds, read into the list of its runs."""

import collections
import dataclasses
import enum
import hashlib
import itertools
import math
import re
import runpy
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ptq._core.errors import ConfigError
from ptq.analysis.text import FIGURES
from ptq.cli import nested
from ptq.cli.config import RecipeConfig, RunConfig
from ptq.cli.numbers import Real, Seed
from ptq.cli.options import write_options
from ptq.cli.settings import (
    LAUNCH,
    convert,
    field_types,
    flag_defaults,
    make_config,
    read_file,
    refuse_escapes,
    settings_of,
    unknown,
)
from ptq.cli.values import is_supported, spelled
from ptq.study.search import Budget, Dimension, read_budget, read_search

MAX_RUNS = 100_000

# For the name of each of ptq's recipes, a function that imports it.
Loaders = Mapping[str, Callable[[], ModuleType]]

_SECTIONS = {
    "recipe": str,
    "settings": dict,
    "grid": dict,
    "variants": list,
    "seeds": list,
    "tune": dict,
    "search": dict,
}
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
    score: str | None = None
    reference: str | None = None
    from_scratch: bool = False


@dataclass(frozen=True)
class _Variant:
    """A variant as it is written. `axes` are the study's grid and then its own."""

    name: str
    recipe: str
    settings: dict[str, Any]
    axes: list[tuple[str, list[Any]]]
    search: Any


@dataclass(frozen=True)
class _Setting:
    """A checked value, and the word for it in a label."""

    name: str
    value: Any
    word: str


@dataclass(frozen=True)
class _Recipe:
    name: str
    cls: type[RecipeConfig]
    build: Any
    command: list[str]


@dataclass(frozen=True)
class Method:
    """A point of a variant's grid, which is run once for each seed.

    Attributes:
        label: Its name in reports.
        chosen: The settings that the study gives it.
        axes: The names of those that its grid varies.
        search: What is left for tuning to choose.
        recipe: The recipe's name, or its script as the study gives it.
        cls: The recipe's `Config`.
        build: Its `build`, if it has one.
        command: The words that start it.
        folder: Where its runs go, under the study's folder.
    """

    label: str
    chosen: dict[str, Any]
    axes: list[str]
    search: list[Dimension]
    recipe: str
    cls: Any
    build: Any
    command: list[str]
    folder: str = ""

    def config(self, changes: Mapping[str, Any]) -> Any:
        """Its recipe's `Config`, with these settings too."""
        chosen = self.chosen | dict(changes)
        return make_config(self.cls, self.cls.defaults(chosen) | chosen)


class Study(NamedTuple):
    """A study file, with each run checked as its recipe would check it.

    The jobs are ordered by seed first, so that a study cut short still compares all its methods.
    `target`, `score` and `reference` are the report's.
    """

    jobs: list[Job]
    target: float | None
    score: str | None
    reference: str | None
    from_scratch: bool
    budget: Budget | None
    methods: list[Method]
    seeds: tuple[int, ...]
    path: Path

    def with_settings(self, changes: Mapping[str, Mapping[str, Any]]) -> "Study":
        """The study with more settings for each method, by its label."""
        methods = [
            dataclasses.replace(method, chosen=method.chosen | dict(changes[method.label]))
            for method in self.methods
        ]
        return self._replace(methods=methods, jobs=_jobs(self.path, methods, self.seeds))


def read_study(path: Path, built_in: Loaders) -> Study:
    content = _sections(path)
    given = {key: content[key] for key in field_types(_Scalars) if key in content}
    scalars = _Scalars(**convert(_Scalars, given, path))
    variants = _variants(path, content, len(scalars.seeds))

    recipes = {}
    methods = []
    for variant in variants:
        if variant.recipe not in recipes:
            recipes[variant.recipe] = _find_recipe(variant.recipe, path, built_in)
        methods.extend(_methods(path, content, variant, recipes[variant.recipe]))
    folders = _folders(path, [method.label for method in methods])
    methods = [
        dataclasses.replace(method, folder=folder)
        for method, folder in zip(methods, folders, strict=True)
    ]

    budget = None
    if "tune" in content or any(method.search for method in methods):
        budget = read_budget(content.get("tune", {}), f"{path}, tune")
    jobs = _jobs(path, methods, scalars.seeds)
    if scalars.reference is not None:
        labels = [method.label for method in methods]
        scalars = dataclasses.replace(
            scalars, reference=spelled(_composed(scalars.reference), labels)
        )
    study = Study(jobs=jobs, budget=budget, methods=methods, path=path, **vars(scalars))
    _check_report(study)
    if budget is not None:
        _check_tuning(study, budget)
    return study


def _composed(name: str) -> str:
    """One spelling of accents, which some editors save as separate characters."""
    return unicodedata.normalize("NFC", name)


def _jobs(path: Path, methods: Sequence[Method], seeds: Sequence[int]) -> list[Job]:
    jobs = []
    for seed in seeds:
        jobs += [_job(path, method, seed) for method in methods]
        if len(jobs) == len(methods):  # The first seed's jobs show how many seeds each one takes.
            _refuse_repeated_seeds(path, seeds, jobs)
    return jobs


def _check_report(study: Study) -> None:
    labels = [method.label for method in study.methods]
    if study.score is not None and study.score not in FIGURES:
        raise ConfigError(f"{study.path}: {unknown('score', study.score, list(FIGURES))}")
    if study.reference is not None and study.reference not in labels:
        raise ConfigError(f"{study.path}: {unknown('reference', study.reference, labels)}")
    for job in study.jobs[: len(labels)] if study.from_scratch else ():
        if not job.settings.get("eval_every"):
            raise ConfigError(
                f"{study.path}: from_scratch needs eval_every in every run's settings"
            )
        if job.settings["fork"] or job.settings["only_task"] is not None:
            raise ConfigError(
                f"{study.path}: from_scratch is for whole runs, not fork or only_task"
            )


def _check_tuning(study: Study, budget: Budget) -> None:
    for method, job in zip(study.methods, study.jobs, strict=False):
        source = f"{study.path}, {method.label or 'settings'}"
        if not job.trains or not callable(method.build):
            raise ConfigError(
                f"{source}: to be tuned, {method.recipe} needs a RunConfig and a build"
            )
        if not method.search:
            raise ConfigError(f"{source} has nothing to search, and every method is tuned alike")
        if budget.score == "average_performance" and not job.settings["eval_every"]:
            raise ConfigError(f"{source}: the score average_performance needs eval_every")
        for first in study.seeds:
            if first < budget.seeds.stop and budget.seed < first + job.settings["num_seeds"]:
                raise ConfigError(
                    f"{study.path}: seed {max(first, budget.seed)} would both tune and be "
                    "reported: list other seeds, such as seeds = [100, 101, 102]"
                )


def _sections(path: Path) -> dict[str, Any]:
    known = list(_SECTIONS | field_types(_Scalars))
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
        settings = _respelled(path, table, ["name", "recipe", "grid", "search"])
        name = settings.pop("name", "")
        recipe = settings.pop("recipe", content.get("recipe"))
        grid = settings.pop("grid", {})
        # A recipe of the user's may have a flag of that name.
        search = settings.pop("search") if isinstance(settings.get("search"), dict) else {}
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
        variants.append(
            _Variant(
                name=_composed(name), recipe=recipe, settings=settings, axes=axes, search=search
            )
        )
    return variants


def _methods(
    path: Path,
    content: Mapping[str, Any],
    variant: _Variant,
    recipe: _Recipe,
) -> Iterator[Method]:
    cls = recipe.cls
    shared = _checked(cls, content.get("settings", {}), f"{path}, settings")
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

    fixed = {setting.name for setting in own} | {axis[0].name for axis in axes}
    search = _search(path, cls, content.get("search", {}), variant.search, fixed)

    for point in itertools.product(*axes):
        words = [variant.name] if variant.name else [setting.word for setting in own]
        words += [setting.word for setting in point]
        chosen = {setting.name: setting.value for setting in [*shared, *own, *point]}
        yield Method(
            label=", ".join(words),
            chosen=chosen,
            axes=[axis[0].name for axis in axes if len(axis) > 1],
            search=search,
            recipe=recipe.name,
            cls=cls,
            build=recipe.build,
            command=recipe.command,
        )


def _search(path: Path, cls: type, shared: Any, own: Any, fixed: set[str]) -> list[Dimension]:
    """A variant's own dimensions, and those of the study that it neither sets nor searches."""
    source = f"{path}, search"

    def check(raw: Mapping[str, Any]) -> dict[str, Any]:
        return {setting.name: setting.value for setting in _checked(cls, raw, source)}

    dimensions = read_search(cls, own, check, source)
    searched = {name for dimension in dimensions for name in dimension.flags}
    if searched & fixed:
        raise ConfigError(f"{source}: {min(searched & fixed)} is searched, and is set as well")
    names = {dimension.name for dimension in dimensions}
    inherited = [
        dimension
        for dimension in read_search(cls, shared, check, source)
        if dimension.name not in names and not dimension.flags & (searched | fixed)
    ]
    return inherited + dimensions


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


def _job(path: Path, method: Method, seed: int) -> Job:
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
        folder=Path(method.folder, f"seed-{seed}"),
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


def _find_recipe(recipe: str, study: Path, built_in: Loaders) -> _Recipe:
    """One of ptq's recipes, or a script beside the study."""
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
    return _Recipe(recipe, cls, names.get("build"), command=[sys.executable, *command])
