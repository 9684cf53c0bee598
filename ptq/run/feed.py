"""Passing a run's CSV files on to its loggers, as they grow."""

import contextlib
import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ptq.run.loggers import AbstractLogger

# Both logs begin each row with the seed and the step. That of episodes then has the environment.
_FIRST_METRIC = 2
_FIRST_EPISODE_VALUE = 3


class _Log(NamedTuple):
    """An open log. When its rows have run out, it can be read on once more have been written."""

    rows: Iterator[list[str]]
    names: list[str]  # What the loggers call its columns of values.


class Feed:
    """Follows a run's two logs, whose rows are in order of step, and passes them to loggers."""

    def __init__(
        self, loggers: Sequence[AbstractLogger], folder: Path, config: Mapping[str, Any]
    ) -> None:
        self._loggers = loggers
        self._folder = folder
        self._config = config
        self._stack = contextlib.ExitStack()
        self._logs: tuple[_Log, _Log] | None = None
        # For each seed, the values of the episodes that ended since its last row of metrics.
        self._ended: dict[str, list[list[str]]] = {}
        # An episode that has been read, but that ended after the last row of metrics.
        self._held_back: list[str] | None = None

    def open(self) -> None:
        """Open the loggers. The logs need not exist yet."""
        for logger in self._loggers:
            self._stack.callback(logger.close)  # First, since `open` may fail halfway.
            logger.open(self._folder, self._config)

    def send(self) -> None:
        """Pass on the rows that were written since the last call."""
        if not self._loggers:
            return
        if self._logs is None:
            self._logs = (
                self._follow("episodes", first_value=_FIRST_EPISODE_VALUE),
                self._follow("metrics", first_value=_FIRST_METRIC),
            )
        episodes, metrics = self._logs
        for seed, step, *values in metrics.rows:
            self._collect(episodes, until=int(step))
            scalars = {name: float(text) for name, text in zip(metrics.names, values, strict=True)}
            ended = self._ended.pop(seed, None)
            if ended:
                means = np.array(ended, float).mean(axis=0).tolist()
                scalars.update(zip(episodes.names, means, strict=True))
            for logger in self._loggers:
                logger.write(int(seed), int(step), scalars)

    def close(self) -> None:
        """Close the logs and the loggers."""
        self._stack.close()

    def _collect(self, episodes: _Log, until: int) -> None:
        """Read the episodes, of every seed, that ended up to a step."""
        row = self._held_back or next(episodes.rows, None)
        while row:
            seed, step = row[:2]
            if int(step) > until:
                break
            self._ended.setdefault(seed, []).append(row[_FIRST_EPISODE_VALUE:])
            row = next(episodes.rows, None)
        self._held_back = row

    def _follow(self, log: str, first_value: int) -> _Log:
        file = (self._folder / f"{log}.csv").open(newline="", encoding="utf-8")
        rows = csv.reader(self._stack.enter_context(file))
        header = next(rows)
        return _Log(rows=rows, names=[f"{log}/{name}" for name in header[first_value:]])
