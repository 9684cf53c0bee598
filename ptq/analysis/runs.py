"""Finding run folders, naming them and reading their logs. They may still be running."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from ptq._core.errors import ConfigError
from ptq.analysis.labels import labels
from ptq.store.format import read_config, read_json

if TYPE_CHECKING:
    from pandas import DataFrame

_TASK = {
    "achievements": (list, "a list of names"),
    "max_return": (int | float | None, "a number or null"),
    "task_max_returns": (list, "a list of numbers or nulls"),
    "episodic": (bool, "true or false"),
}
_NEEDED = {
    "episodes": ["return"],
    "metrics": [],
    "evaluations": ["training", "task", "return"],
    "switches": ["task"],
}


@dataclass(frozen=True)
class Run:
    """A run folder. Runs share a `label` only if they differ in nothing but seed and length.

    A run on one of its tasks alone has a label of its own, and its method's as `scratch_for`.
    """

    path: Path
    label: str
    stored: dict[str, Any]
    scratch_for: str | None = None

    @property
    def tuning(self) -> dict[str, Any] | None:
        """The budget of the search that chose its settings, if `tune` left a record."""
        path = self.path / "tuning.json"
        if not path.exists():
            return None
        record = read_json(path)
        budget = record.get("budget") if isinstance(record, dict) else None
        names = ("trials", "percent", "num_seeds")
        if not isinstance(budget, dict) or not all(
            isinstance(budget.get(name), int | float) for name in names
        ):
            raise ConfigError(f"{path} has no budget with the numbers {', '.join(names)}")
        return {name: budget[name] for name in names}

    @property
    def rollout_steps(self) -> int:
        """The steps in a rollout, as far as the agent's parts show its period."""
        periods = [
            int(text)
            for path, text in self.stored["parts"].items()
            if path.startswith("agent.") and path.endswith(".period") and text.isdecimal()
        ]
        return max(periods, default=1) * (self.stored["config"].get("num_envs") or 1)

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    @property
    def stopped(self) -> bool:
        """It has not finished, and no process is training it."""
        if self.finished:
            return False
        lock = self.path / ".lock"
        if not lock.exists():
            return True
        try:
            with filelock.FileLock(lock, timeout=0):
                return True
        except filelock.Timeout:
            return False
        except OSError:  # Somebody else's folder, or a read-only copy.
            return True

    @property
    def task(self) -> dict[str, Any]:
        """The `achievements`, `max_return` and `episodic` of the environment."""
        source = self.path / "config.json"
        stored = self.stored.get("task", {})
        if not isinstance(stored, dict):
            raise ConfigError(f"{source}: task must be a table, got {stored!r}")
        task = {"achievements": [], "max_return": None, "task_max_returns": [], "episodic": True}
        task |= stored
        # A regime's costs lower the most that can be earned, and some runs stored the game's own.
        if "CostlyAchievements" in self.stored["parts"].values():
            task["max_return"] = None
        for name, (kinds, wanted) in _TASK.items():
            if not isinstance(task[name], kinds):
                raise ConfigError(f"{source}: {name} must be {wanted}, got {task[name]!r}")
        return task

    def read(self, log: str) -> "DataFrame":
        """One of its logs, without a last line that is still being written."""
        from ptq.analysis.logs import read_log  # Slow to import.

        return read_log(
            self.path / f"{log}.csv",
            needed=["seed", "step", *_NEEDED[log]],
            achievements=self.task["achievements"],
            finished=self.finished,
        )


def find_runs(paths: Iterable[str | Path]) -> list[Run]:
    """The training runs in or under these folders, in the order given, with labels."""
    found: dict[Path, tuple[Path, dict[str, Any]]] = {}
    for root in (Path(path).expanduser() for path in paths):
        if not root.is_dir():
            raise ConfigError(f"{root} is not a folder")
        configs = {folder: read_config(folder) for folder in _run_folders(root)}
        # Experiments that keep no checkpoints have no parts, and write their own reports.
        configs = {folder: stored for folder, stored in configs.items() if stored["parts"]}
        if not configs:
            raise ConfigError(f"{root} holds no training run")
        for folder, stored in configs.items():
            found[folder.resolve()] = (folder, stored)  # Two paths to one folder give one run.
    names = labels(_spelled_alike([stored for _, stored in found.values()]))
    runs = []
    for (folder, stored), name in zip(found.values(), names, strict=True):
        task = stored["config"].get("only_task")
        if task is None:
            runs.append(Run(path=folder, label=name, stored=stored))
        else:
            label = f"{name}, task {task} alone"
            runs.append(Run(path=folder, label=label, stored=stored, scratch_for=name))
    return runs


def load_episodes(*paths: str | Path) -> "DataFrame":
    """Every episode of the runs in or under these folders, with `label` and `run`."""
    return _load("episodes", paths)


def load_metrics(*paths: str | Path) -> "DataFrame":
    """Every row of metrics of the runs in or under these folders, with `label` and `run`."""
    return _load("metrics", paths)


def load_evaluations(*paths: str | Path) -> "DataFrame":
    """Every evaluation on a task, of the runs in or under these folders, with `label` and `run`."""
    return _load("evaluations", paths)


def _load(log: str, paths: Iterable[str | Path]) -> "DataFrame":
    import pandas as pd

    runs = find_runs(paths)
    if not runs:
        raise ConfigError("give at least one folder")
    if log == "evaluations":
        runs = [run for run in runs if (run.path / "evaluations.csv").exists()]
        if not runs:
            raise ConfigError("none of these runs has evaluations: train with --eval-every")
    tables = [run.read(log).assign(label=run.label, run=str(run.path)) for run in runs]
    filled = [table for table in tables if len(table)]  # An empty one would spoil the dtypes.
    table = pd.concat(filled or tables, ignore_index=True)
    first = ["label", "run"]
    return table.reindex(columns=first + [name for name in table if name not in first])


def _spelled_alike(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Equal settings as the first run has them, since an editor may save 1.0 as 1."""
    spellings: dict[tuple[str, Any], Any] = {}

    def respell(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: respell(f"{name}.{key}", item) for key, item in value.items()}
        if isinstance(value, list):
            return [respell(name, item) for item in value]
        if type(value) in (int, float):
            return spellings.setdefault((name, value), value)
        return value

    return [stored | {"config": respell("", stored["config"])} for stored in configs]


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root, followlinks=True):
        children.sort()
        if "config.json" not in names:
            continue
        # Other programs write a config.json too, so one below the root needs more proof.
        if folder == str(root) or ".lock" in names or "episodes.csv" in names:
            children.clear()  # Stops the walk here: a run holds no other.
            yield Path(folder)
