"""`episodes.csv` and `metrics.csv`."""

import collections
import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ptq._core.counter import join_words
from ptq._core.errors import ConfigError
from ptq.run.loop import Trace
from ptq.store.format import as_text

_EPISODE_COLUMNS = ("seed", "step", "env", "return", "length")
_METRIC_COLUMNS = ("seed", "step")


class Logs:
    """Turns traces into rows, in order of step, seed and environment, however the run is cut up.

    Args:
        folder: The run folder.
        trace: The shapes of one seed's trace, which give the columns.
        seeds: What to put in the `seed` column.
        log_every: Steps between rows of metrics, rounded up to whole rollouts.
    """

    def __init__(self, folder: Path, trace: Trace, seeds: range, log_every: int) -> None:
        self.episodes = folder / "episodes.csv"
        self.metrics = folder / "metrics.csv"
        self._seeds = seeds
        self._info, self._names = list(trace["info"]), list(trace["metrics"])
        self._columns = (*_METRIC_COLUMNS, "task") if "task" in self._info else _METRIC_COLUMNS
        for ours, theirs in ((_EPISODE_COLUMNS, self._info), (self._columns, self._names)):
            if taken := set(ours) & set(theirs):
                raise ConfigError(f"the column name {taken.pop()!r} is reserved by the run's logs")
        period, self._num_envs = trace["done"].shape[-2:]
        self._rollout_steps = period * self._num_envs
        self._interval = -(-log_every // self._rollout_steps) * self._rollout_steps
        self._sums, self._rollouts = np.zeros((len(self._names), len(seeds))), 0
        self._recent: collections.deque[float] = collections.deque(maxlen=100)
        self._recent_rewards: collections.deque[float] = collections.deque(maxlen=100)
        self._tasks = [[] for _ in seeds]  # For each seed, the task at the latest step, if any.

    @property
    def paths(self) -> tuple[Path, Path]:
        return self.episodes, self.metrics

    def recent(self, episodic: bool) -> tuple[str, float | None]:
        """The mean return of the last 100 episodes, or the mean reward of the last 100 rollouts."""
        name, values = ("return", self._recent) if episodic else ("reward", self._recent_rewards)
        return name, float(np.mean(values)) if values else None

    def begin(self) -> None:
        """Start both files with their headers."""
        _write(self.episodes, [[*_EPISODE_COLUMNS, *map(as_text, self._info)]], "w")
        _write(self.metrics, [[*self._columns, *map(as_text, self._names)]], "w")

    def has_rows(self) -> bool:
        return any(path.exists() and next(_read(path), None) for path in self.paths)

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint needs besides the files."""
        sums = dict(zip(self._names, self._sums.tolist(), strict=True))
        recent, tasks = list(self._recent), self._tasks
        return {"sums": sums, "rollouts": self._rollouts, "recent": recent, "tasks": tasks}

    def restore(self, snapshot: dict[str, Any]) -> None:
        if list(snapshot["sums"]) != self._names:
            raise ConfigError(
                f"cannot resume: metrics were {list(snapshot['sums'])} and are now {self._names}"
            )
        self._sums = np.reshape([*snapshot["sums"].values()], self._sums.shape)
        self._rollouts, self._tasks = snapshot["rollouts"], snapshot["tasks"]
        self._recent.extend(snapshot["recent"])

    def append(self, traces: Sequence[Trace], step: int) -> None:
        """Log each seed's rollouts, held in NumPy arrays, that began at `step`."""
        # Episode fields become [rollouts, period, seeds, envs], and metrics [rollouts, seeds].
        trace = jax.tree.map(lambda *xs: np.stack(xs, axis=min(xs[0].ndim, 2)), *traces)
        ended = rollouts, ticks, seeds, envs = np.nonzero(trace["done"])
        steps = step + rollouts * self._rollout_steps + (ticks + 1) * self._num_envs
        values = [
            trace["returns"],
            join_words(*trace["lengths"]),
            *(trace["info"][name] for name in self._info),
        ]
        columns = [self._seeds.start + seeds, steps, envs, *(column[ended] for column in values)]
        _write(self.episodes, zip(*map(_cells, columns), strict=True))
        self._recent.extend(filter(np.isfinite, trace["returns"][ended].tolist()))
        self._recent_rewards.extend(trace["metrics"]["reward"].mean(axis=1).tolist())

        for rollout in range(len(trace["done"])):
            for sums, name in zip(self._sums, self._names, strict=True):
                sums += trace["metrics"][name][rollout]
            self._rollouts += 1
            if "task" in self._info:
                self._tasks = trace["info"]["task"][rollout, -1, :, :1].astype(int).tolist()
            step += self._rollout_steps
            if step % self._interval == 0:
                self.end_interval(step)

    def end_interval(self, step: int) -> None:
        """Write the means over the rollouts since the last row, if there were any."""
        if self._rollouts:
            rows = zip(self._seeds, self._tasks, self._sums.T / self._rollouts, strict=True)
            _write(self.metrics, [[seed, step, *task, *_cells(row)] for seed, task, row in rows])
        self._sums, self._rollouts = np.zeros_like(self._sums), 0

    def episode_means(self, after: int) -> list[tuple[int, int, dict[str, float]]]:
        """For each seed: how many episodes ended, how many after a step, and the latter's means."""
        names = ["return", "length", *self._info]
        episodes, late = collections.Counter(), collections.Counter()
        sums = {seed: np.zeros(len(names)) for seed in self._seeds}
        for seed, step, _, *values in _read(self.episodes):
            episodes[seed := int(seed)] += 1
            if int(step) > after:
                late[seed] += 1
                sums[seed] += np.array(values, float)
        means = {s: dict(zip(names, (sums[s] / n).tolist(), strict=True)) for s, n in late.items()}
        return [(episodes[seed], late[seed], means.get(seed, {})) for seed in self._seeds]

    def reward_means(self, steps: int) -> list[dict[str, float]]:
        """For each seed, the reward per step over all `steps`, and over the last tenth of them."""
        column, tenth = len(self._columns) + self._names.index("reward"), steps * 9 // 10
        starts, totals = collections.Counter(), {seed: np.zeros(2) for seed in self._seeds}
        for row in _read(self.metrics):
            seed, end = int(row[0]), int(row[1])
            spans = end - starts[seed], max(0, end - max(starts[seed], tenth))
            totals[seed] += float(row[column]) * np.array(spans)
            starts[seed] = end
        return [
            {"lifetime_reward": float(whole / steps), "final_reward": float(late / (steps - tenth))}
            for whole, late in totals.values()
        ]


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "biu":
        return values.astype(np.int64).tolist()
    return [f"{value:.7g}" for value in values.tolist()]


def _write(path: Path, rows: Iterable[Iterable[Any]], mode: str = "a") -> None:
    with path.open(mode, newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _read(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = csv.reader(file)
        next(rows, None)
        yield from rows
