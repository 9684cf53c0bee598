"""Finding run folders, naming them and reading their logs. They may still be running."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptq._errors import ConfigError
from ptq._format import read_config
from ptq.analysis.labels import labels

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Run:
    """A run folder. Runs share a `label` only if they differ in nothing but seed and length."""

    path: Path
    label: str
    stored: dict[str, Any]

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    def read(self, log: str) -> "DataFrame":
        """`episodes` or `metrics`, without a last line that is still being written."""
        import pandas as pd  # Slow to import.

        path = self.path / f"{log}.csv"
        needed = ["seed", "step", "return"] if log == "episodes" else ["seed", "step"]
        try:
            data = path.read_bytes()
            table = pd.read_csv(io.BytesIO(data[: data.rfind(b"\n") + 1]), encoding="utf-8-sig")
        except (FileNotFoundError, pd.errors.EmptyDataError):  # The run is only just starting.
            table = pd.DataFrame(columns=pd.Index(needed))
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path} cannot be read: {error}") from error
        for name in [*needed, *table]:
            if name not in table:
                raise ConfigError(f"{path} has no column {name}")
            if len(table) and table[name].dtype.kind not in ("i" if name in needed[:2] else "if"):
                raise ConfigError(f"{path} is damaged: column {name} is not all numbers")
        return table


def find_runs(paths: Iterable[str | Path]) -> list[Run]:
    """The training runs in or under these folders, in the order given, with labels."""
    stored: dict[Path, tuple[Path, dict[str, Any]]] = {}
    for root in (Path(path).expanduser() for path in paths):
        if not root.is_dir():
            raise ConfigError(f"{root} is not a folder")
        configs = {folder: read_config(folder) for folder in _run_folders(root)}
        # Experiments that keep no checkpoints have no parts, and write their own reports.
        if not (configs := {folder: c for folder, c in configs.items() if c["parts"]}):
            raise ConfigError(f"{root} holds no training run")
        stored |= {folder.resolve(): (folder, config) for folder, config in configs.items()}
    names = labels([config for _, config in stored.values()])
    return [Run(f, label, c) for (f, c), label in zip(stored.values(), names, strict=True)]


def load_episodes(*paths: str | Path) -> "DataFrame":
    """Every episode of the runs in or under these folders, with `label` and `run`."""
    return _load("episodes", paths)


def load_metrics(*paths: str | Path) -> "DataFrame":
    """Every row of metrics of the runs in or under these folders, with `label` and `run`."""
    return _load("metrics", paths)


def _load(log: str, paths: Iterable[str | Path]) -> "DataFrame":
    import pandas as pd

    if not (runs := find_runs(paths)):
        raise ConfigError("give at least one folder")
    tables = [run.read(log).assign(label=run.label, run=str(run.path)) for run in runs]
    table = pd.concat([t for t in tables if len(t)] or tables, ignore_index=True)
    return table.reindex(columns=list(dict.fromkeys(["label", "run", *table])))


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root, followlinks=True):
        children.sort()
        if "config.json" in names and (folder == str(root) or {".lock", "episodes.csv"} & {*names}):
            children.clear()
            yield Path(folder)
