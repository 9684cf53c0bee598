"""Dashboards. They are fed from the run's CSV files, and so always agree with them."""

import abc
import contextlib
import csv
import hashlib
import importlib
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq.store.format import seeds_of


class AbstractLogger(abc.ABC):
    """Receives a run's figures once for each seed and row of `metrics.csv`.

    A resumed run opens its loggers anew and sends its history again from the start, so a logger
    holds no state of the run's, and may be added part of the way through.
    """

    @abc.abstractmethod
    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        """Get ready for the run in `folder`. `config` holds `seed` and `num_seeds`."""

    @abc.abstractmethod
    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        """Take `metrics/NAME`, and `episodes/NAME` as the mean over the episodes that ended."""

    @abc.abstractmethod
    def close(self) -> None:
        """Finish writing. It is called however the run ends."""


class TensorBoardLogger(AbstractLogger):
    """Event files in the run folder's `tensorboard/seed-N/`. Needs the `tensorboard` extra."""

    def __init__(self) -> None:
        require_extra("TensorBoard", "tensorboard")
        self._writers: dict[int, Any] = {}

    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        files = importlib.import_module("tensorboard.summary.writer.event_file_writer")
        self._events = importlib.import_module("tensorboard.compat.proto.event_pb2")
        for seed in seeds_of(config):
            own = folder / "tensorboard" / f"seed-{seed}"
            shutil.rmtree(own, ignore_errors=True)
            self._writers[seed] = files.EventFileWriter(str(own), flush_secs=10)
            # This makes a TensorBoard that is already watching drop what it has read.
            self._add(seed, 0, session_log={"status": self._events.SessionLog.START})

    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._add(seed, step, summary={"value": values})

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _add(self, seed: int, step: int, **content: Any) -> None:
        self._writers[seed].add_event(
            self._events.Event(wall_time=time.time(), step=step, **content)
        )


class WandbLogger(AbstractLogger):
    """A Weights & Biases run for each seed, continued on resume. Needs the `wandb` extra.

    Args:
        options: For `wandb.init`, such as `project` or `mode`. `WANDB_*` variables work too.
    """

    def __init__(self, **options: Any) -> None:
        require_extra("Weights & Biases", "wandb")
        self._options = options
        self._first_steps: dict[int, int] = {}
        self._runs: dict[int, Any] = {}

    def open(self, folder: Path, config: Mapping[str, Any]) -> None:
        wandb = importlib.import_module("wandb")
        kept = folder / ".wandb-id"
        if not kept.exists():
            kept.write_text(uuid.uuid4().hex)
        group = config.get("label") or folder.absolute().name
        for seed in seeds_of(config):
            options = {
                "id": hashlib.sha256(b"%b %d" % (kept.read_bytes(), seed)).hexdigest()[:16],
                "name": f"{group}, seed {seed}",
                "group": group,
                "config": {**config, "seed": seed},
                "dir": folder,
                "resume": "allow",
                "reinit": "create_new",
            }
            try:
                self._runs[seed] = wandb.init(**options | self._options)
            except wandb.Error as error:
                raise ConfigError(
                    f"Weights & Biases did not start: {error} (WANDB_MODE=offline needs no login)"
                ) from error
            self._first_steps[seed] = self._runs[seed].step if self._runs[seed].resumed else 0

    def write(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        if step >= self._first_steps[seed]:  # The server has the steps before that.
            self._runs[seed].log(scalars, step=step, commit=True)

    def close(self) -> None:
        while self._runs:
            self._runs.popitem()[1].finish()


class Feed:
    """Follows a run's two logs, whose rows are in order of step, and passes them to loggers."""

    def __init__(
        self, loggers: Sequence[AbstractLogger], folder: Path, config: Mapping[str, Any]
    ) -> None:
        self._loggers, self._folder, self._config = loggers, folder, config
        self._stack = contextlib.ExitStack()
        self._logs: list[tuple[Iterator[list[str]], list[str]]] = []
        self._ended: dict[str, list[list[str]]] = {}  # By seed, since its last row of metrics.
        self._ahead: list[str] | None = None

    def open(self) -> None:
        for logger in self._loggers:
            self._stack.callback(logger.close)
            logger.open(self._folder, self._config)

    def send(self) -> None:
        """Pass on the rows that were written since the last call."""
        if not self._loggers:
            return
        self._logs = self._logs or [self._follow("episodes", 3), self._follow("metrics", 2)]
        (episodes, episode_names), (metrics, metric_names) = self._logs
        for seed, step, *values in metrics:
            while (row := self._ahead or next(episodes, None)) and int(row[1]) <= int(step):
                self._ended.setdefault(row[0], []).append(row[3:])
                self._ahead = None
            self._ahead = row
            scalars = dict(zip(metric_names, map(float, values), strict=True))
            if rows := self._ended.pop(seed, None):
                means = np.array(rows, float).mean(axis=0).tolist()
                scalars |= zip(episode_names, means, strict=True)
            for logger in self._loggers:
                logger.write(int(seed), int(step), scalars)

    def close(self) -> None:
        self._stack.close()

    def _follow(self, log: str, first_value: int) -> tuple[Iterator[list[str]], list[str]]:
        file = (self._folder / f"{log}.csv").open(newline="", encoding="utf-8")
        rows = csv.reader(self._stack.enter_context(file))
        return rows, [f"{log}/{name}" for name in next(rows)[first_value:]]
