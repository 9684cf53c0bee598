"""`episodes.csv` and `metrics.csv`."""

import collections
import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ptq._counter import join_words
from ptq._errors import ConfigError
from ptq.run.loop import Trace

_EPISODE_COLUMNS = ("seed", "step", "env", "return", "length")
_METRIC_COLUMNS = ("seed", "step")


class Logs:
    """Turns traces into rows. The rows do not depend on how a run is cut into traces.

    Args:
        folder: The run folder.
        trace: The shapes of a trace, which give the columns.
        seed: What to put in the `seed` column.
        log_every: Steps between rows of metrics, rounded up to whole rollouts.
    """

    def __init__(self, folder: Path, trace: Trace, seed: int, log_every: int) -> None:
        self.episodes = folder / "episodes.csv"
        self.metrics = folder / "metrics.csv"
        self._seed = seed
        self._info, self._names = list(trace["info"]), list(trace["metrics"])
        for ours, theirs in ((_EPISODE_COLUMNS, self._info), (_METRIC_COLUMNS, self._names)):
            if taken := set(ours) & set(theirs):
                raise ConfigError(f"the column name {taken.pop()!r} is reserved by the run's logs")
        period, self._num_envs = trace["done"].shape[-2:]
        self._rollout_steps = period * self._num_envs
        self._interval = -(-log_every // self._rollout_steps) * self._rollout_steps
        self._sums, self._rollouts = np.zeros(len(self._names)), 0
        self._recent: collections.deque[float] = collections.deque(maxlen=100)

    @property
    def paths(self) -> tuple[Path, Path]:
        return self.episodes, self.metrics

    @property
    def recent_return(self) -> float | None:
        """The mean of the last 100 episodes."""
        return float(np.mean(self._recent)) if self._recent else None

    def begin(self) -> None:
        """Start both files with their headers."""
        _write(self.episodes, [[*_EPISODE_COLUMNS, *map(_as_text, self._info)]], "w")
        _write(self.metrics, [[*_METRIC_COLUMNS, *map(_as_text, self._names)]], "w")

    def has_rows(self) -> bool:
        return any(path.exists() and next(_read(path), None) for path in self.paths)

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint needs besides the files."""
        sums = dict(zip(self._names, self._sums.tolist(), strict=True))
        return {"sums": sums, "rollouts": self._rollouts, "recent": list(self._recent)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        if list(snapshot["sums"]) != self._names:
            raise ConfigError(
                f"cannot resume: metrics were {list(snapshot['sums'])} and are now {self._names}"
            )
        self._sums, self._rollouts = np.array([*snapshot["sums"].values()]), snapshot["rollouts"]
        self._recent.extend(snapshot["recent"])

    def append(self, trace: Trace, step: int) -> None:
        """Log the rollouts of a trace, held in NumPy arrays, that began at `step`."""
        ended = np.nonzero(trace["done"])
        rollouts, ticks, envs = (index.tolist() for index in ended)
        steps = [
            step + rollout * self._rollout_steps + (tick + 1) * self._num_envs
            for rollout, tick in zip(rollouts, ticks, strict=True)
        ]
        values = [
            trace["returns"],
            join_words(*trace["lengths"]),
            *(trace["info"][n] for n in self._info),
        ]
        columns = [steps, envs, *(_cells(np.asarray(column)[ended]) for column in values)]
        _write(self.episodes, ([self._seed, *row] for row in zip(*columns, strict=True)))
        self._recent.extend(filter(np.isfinite, np.asarray(trace["returns"])[ended].tolist()))

        for rollout in range(len(trace["done"])):
            self._sums += [trace["metrics"][name][rollout] for name in self._names]
            self._rollouts += 1
            step += self._rollout_steps
            if step % self._interval == 0:
                self.end_interval(step)

    def end_interval(self, step: int) -> None:
        """Write the means over the rollouts since the last row, if there were any."""
        if self._rollouts:
            _write(self.metrics, [[self._seed, step, *_cells(self._sums / self._rollouts)]])
        self._sums, self._rollouts = np.zeros(len(self._names)), 0

    def episode_means(self, after: int) -> tuple[int, int, dict[str, float]]:
        """How many episodes ended, how many of them after a step, and the latter's means."""
        names = ["return", "length", *self._info]
        episodes, late, sums = 0, 0, np.zeros(len(names))
        for _, step, _, *values in _read(self.episodes):
            episodes += 1
            if int(step) > after:
                late += 1
                sums += np.array(values, float)
        return episodes, late, dict(zip(names, (sums / late).tolist(), strict=True)) if late else {}


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "biu":
        return values.astype(np.int64).tolist()
    return [f"{value:.7g}" for value in values.tolist()]


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running a user's column name as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _write(path: Path, rows: Iterable[list[Any]], mode: str = "a") -> None:
    with path.open(mode, newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _read(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = csv.reader(file)
        next(rows, None)
        yield from rows
