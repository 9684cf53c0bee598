"""`episodes.csv`, `metrics.csv`, `switches.csv` and `evaluations.csv`."""

import collections
import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ptq._core.counter import join_words
from ptq._core.errors import ConfigError, RunError
from ptq._core.integers import round_up
from ptq.run.loop import Trace
from ptq.store.format import as_text

_EPISODE_COLUMNS = ("seed", "step", "env", "return", "length")
_METRIC_COLUMNS = ("seed", "step")
_RECENT = 100  # How many episodes or rollouts the progress bar averages.


class EpisodeMeans(NamedTuple):
    """One seed's episodes. The late ones are those that ended after a given step."""

    total_count: int
    late_count: int
    late_means: dict[str, float]  # By column. Empty if there are no late episodes.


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
        self.evaluations = folder / "evaluations.csv"
        self.switches = folder / "switches.csv"
        self.has_evaluations = False
        self.has_switches = False
        self._seeds = seeds
        self._info_names = list(trace["info"])
        self._metric_names = list(trace["metrics"])
        self.has_tasks = "task" in self._info_names
        self._switches_are_new = False
        self._metric_columns: list[str] = list(_METRIC_COLUMNS)
        if self.has_tasks:
            self._metric_columns.append("task")
        _refuse_reserved(self._info_names, reserved=_EPISODE_COLUMNS)
        _refuse_reserved(self._metric_names, reserved=self._metric_columns)

        period, num_envs = trace["done"].shape[-2:]
        self._num_envs = num_envs
        self._rollout_steps = period * num_envs
        self._interval = round_up(log_every, self._rollout_steps)

        # Each metric's sum for each seed, over the rollouts since the last row.
        self._sums = np.zeros((len(self._metric_names), len(seeds)))
        self._rollouts = 0
        # For each seed, the cells of the `task` column: the task at the latest step, or none.
        self._tasks: list[list[int]] = [[] for _ in seeds]
        # For each seed, the cells of the callbacks' latest numbers, by name.
        self._reported: list[dict[str, str]] = [{} for _ in seeds]
        self._recent_returns: collections.deque[float] = collections.deque(maxlen=_RECENT)
        self._recent_rewards: collections.deque[float] = collections.deque(maxlen=_RECENT)

    @property
    def paths(self) -> list[Path]:
        paths = [self.episodes, self.metrics]
        if self.has_switches:
            paths.append(self.switches)
        if self.has_evaluations:
            paths.append(self.evaluations)
        return paths

    @property
    def tasks(self) -> list[list[int]]:
        """For each seed, a list of its task at the latest step. It is empty if none is logged."""
        return self._tasks

    @property
    def reported_names(self) -> list[str]:
        """The columns of metrics that callbacks fill."""
        return list(self._reported[0])

    def recent(self, episodic: bool) -> tuple[str, float | None]:
        """The mean return of the last 100 episodes, or the mean reward of the last 100 rollouts."""
        name = "return" if episodic else "reward"
        values = self._recent_returns if episodic else self._recent_rewards
        mean = float(np.mean(values)) if values else None
        return name, mean

    def begin(self) -> None:
        """Start the logs of episodes and metrics with their headers."""
        episode_header = list(_EPISODE_COLUMNS) + [as_text(name) for name in self._info_names]
        metric_names = self._metric_names + self.reported_names
        metric_header = self._metric_columns + [as_text(name) for name in metric_names]
        _write(self.episodes, [episode_header], mode="w")
        _write(self.metrics, [metric_header], mode="w")

    def begin_switches(self) -> None:
        _write(self.switches, [("seed", "step", "task")], mode="w")
        self.has_switches = True
        self._switches_are_new = True

    def last_evaluation(self) -> int | None:
        """The step of the last evaluation, if there has been one."""
        rows = _read(self.evaluations) if self.has_evaluations else ()
        return max((int(row[1]) for row in rows), default=None)

    def adopt_evaluations(self, step: int) -> bool:
        """Go on with an `evaluations.csv` that is in no checkpoint, if a run wrote it.

        Evaluations that are added to a run start at its checkpoint's step, and no later row is
        kept.
        """
        with self.evaluations.open(newline="", encoding="utf-8", errors="replace") as file:
            header, *rows = [*csv.reader(file)] or [[]]
        is_own = header[:4] == ["seed", "step", "training", "task"]
        if not is_own or not all(len(row) == len(header) and row[1].isdecimal() for row in rows):
            return False
        _write(self.evaluations, [header, *(row for row in rows if int(row[1]) <= step)], mode="w")
        self.has_evaluations = True
        return True

    def begin_evaluations(self, header: Sequence[str]) -> None:
        _write(self.evaluations, [header], mode="w")
        self.has_evaluations = True

    def append_evaluations(self, rows: Iterable[Iterable[Any]]) -> None:
        _write(self.evaluations, list(rows))  # All are made first, so that a fault leaves none.

    def report(self, numbers: Sequence[Mapping[str, float]], step: int, may_lack: bool) -> None:
        """Take each seed's numbers from the callbacks. Rows hold them until the next come.

        Those of step 0 name the columns. With `may_lack`, one that is missing keeps its value.
        """
        names = list(numbers[0]) if step == 0 else self.reported_names
        _refuse_reserved(names, reserved=self._metric_columns + self._metric_names)
        for cells, own in zip(self._reported, numbers, strict=True):
            fits = set(own) <= set(names) if may_lack else set(own) == set(names)
            if not fits:
                raise RunError(
                    f"the callbacks gave {sorted(own)} at step {step}, but {sorted(names)} at "
                    "step 0, which named the columns: give the same names at every call"
                )
            given = [name for name in names if name in own]
            cells.update(zip(given, cells_of(np.array([own[name] for name in given])), strict=True))

    def has_rows(self) -> bool:
        """Whether a log has more than its header."""
        return any(path.exists() and next(_read(path), None) for path in self.paths)

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint needs besides the files."""
        return {
            "sums": dict(zip(self._metric_names, self._sums.tolist(), strict=True)),
            "rollouts": self._rollouts,
            "recent": list(self._recent_returns),
            "tasks": self._tasks,
            "reported": self._reported,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        stored_names = list(snapshot["sums"])
        if stored_names != self._metric_names:
            raise ConfigError(
                f"cannot resume: metrics were {stored_names} and are now {self._metric_names}"
            )
        self._sums = np.reshape(list(snapshot["sums"].values()), self._sums.shape)
        self._rollouts = snapshot["rollouts"]
        self._tasks = snapshot["tasks"]
        self._reported = snapshot.get("reported", self._reported)
        self._recent_returns.extend(snapshot["recent"])

    def append(self, traces: Sequence[Trace], step: int) -> None:
        """Log each seed's rollouts, held in NumPy arrays, that began at `step`."""
        trace = jax.tree.map(_stack_seeds, *traces)
        self._append_episodes(trace, step)
        if self.has_switches:
            self._append_switches(trace, step)
        self._append_metrics(trace, step)

    def end_interval(self, step: int) -> None:
        """Write the means over the rollouts since the last row, if there were any."""
        if self._rollouts > 0:
            means = self._sums.T / self._rollouts
            rows = []
            for index, seed in enumerate(self._seeds):
                values = [*cells_of(means[index]), *self._reported[index].values()]
                rows.append([seed, step, *self._tasks[index], *values])
            _write(self.metrics, rows)
        self._sums = np.zeros_like(self._sums)
        self._rollouts = 0

    def episode_means(self, after: int) -> list[EpisodeMeans]:
        """For each seed: how many episodes ended, how many after a step, and the latter's means."""
        names = ["return", "length", *self._info_names]
        counts = collections.Counter[int]()
        late_counts = collections.Counter[int]()
        sums = {seed: np.zeros(len(names)) for seed in self._seeds}
        for seed_text, step_text, _, *values in _read(self.episodes):
            seed = int(seed_text)
            counts[seed] += 1
            if int(step_text) > after:
                late_counts[seed] += 1
                sums[seed] += np.array(values, float)

        results = []
        for seed in self._seeds:
            late_count = late_counts[seed]
            means = {}
            if late_count > 0:
                means = dict(zip(names, (sums[seed] / late_count).tolist(), strict=True))
            results.append(
                EpisodeMeans(total_count=counts[seed], late_count=late_count, late_means=means)
            )
        return results

    def reward_means(self, steps: int) -> list[dict[str, float]]:
        """For each seed, the reward per step over all `steps`, and over the last tenth of them."""
        column = len(self._metric_columns) + self._metric_names.index("reward")
        late_start = last_tenth_start(steps)
        previous_end = dict.fromkeys(self._seeds, 0)
        totals = dict.fromkeys(self._seeds, 0.0)
        late_totals = dict.fromkeys(self._seeds, 0.0)
        for row in _read(self.metrics):
            # A row holds the mean since the seed's last row, so it is weighted by those steps.
            seed = int(row[0])
            start = previous_end[seed]
            end = int(row[1])
            reward = float(row[column])
            late_steps = max(0, end - max(start, late_start))
            totals[seed] += reward * (end - start)
            late_totals[seed] += reward * late_steps
            previous_end[seed] = end
        return [
            {
                "lifetime_reward": totals[seed] / steps,
                "final_reward": late_totals[seed] / (steps - late_start),
            }
            for seed in self._seeds
        ]

    def _append_episodes(self, trace: Any, step: int) -> None:
        ended = np.nonzero(trace["done"])  # Its order is that of the rows: step, seed, environment.
        rollouts, ticks, seed_indices, envs = ended
        steps = step + rollouts * self._rollout_steps + (ticks + 1) * self._num_envs
        returns = trace["returns"][ended]
        high, low = trace["lengths"]
        lengths = join_words(high[ended], low[ended])

        columns = [self._seeds.start + seed_indices, steps, envs, returns, lengths]
        columns += [trace["info"][name][ended] for name in self._info_names]
        cells = [cells_of(column) for column in columns]
        _write(self.episodes, zip(*cells, strict=True))
        # These go into a checkpoint's notes, and JSON has no NaN.
        self._recent_returns.extend(returns[np.isfinite(returns)].tolist())

    def _append_switches(self, trace: Any, step: int) -> None:
        """A row for each change in the task of a seed's first environment, at the step before."""
        tasks = trace["info"]["task"][..., 0].reshape(-1, len(self._seeds)).astype(np.int64)
        if not len(tasks):
            return
        # A new log starts with each seed's present task, as if it had just changed.
        is_new = self._switches_are_new or not self._tasks[0]
        before = tasks[:1] - 1 if is_new else np.transpose(self._tasks)
        ticks, seed_indices = np.nonzero(np.diff(tasks, axis=0, prepend=before))
        columns = [
            self._seeds.start + seed_indices,
            step + ticks * self._num_envs,
            tasks[ticks, seed_indices],
        ]
        _write(self.switches, zip(*(cells_of(column) for column in columns), strict=True))
        self._switches_are_new = False

    def _append_metrics(self, trace: Any, step: int) -> None:
        self._recent_rewards.extend(trace["metrics"]["reward"].mean(axis=1).tolist())
        # One rollout at a time, so that the sums round alike however the run is cut into calls.
        for rollout in range(len(trace["done"])):
            for index, name in enumerate(self._metric_names):
                self._sums[index] += trace["metrics"][name][rollout]
            self._rollouts += 1
            if self.has_tasks:
                # That of each seed's first environment, at the rollout's last step.
                self._tasks = trace["info"]["task"][rollout, -1, :, :1].astype(int).tolist()
            step += self._rollout_steps
            if step % self._interval == 0:
                self.end_interval(step)


def last_tenth_start(steps: int) -> int:
    """The step after which a run's final figures are taken."""
    return steps * 9 // 10


def _refuse_reserved(names: Sequence[str], reserved: Sequence[str]) -> None:
    for name in names:
        if name in reserved:
            raise ConfigError(f"the column name {name!r} is reserved by the run's logs")


def _stack_seeds(*arrays: np.ndarray) -> np.ndarray:
    """Episode fields become `[rollouts, period, seeds, envs]`, and metrics `[rollouts, seeds]`."""
    return np.stack(arrays, axis=min(arrays[0].ndim, 2))


def cells_of(values: np.ndarray) -> list[Any]:
    """Truth values and integers as whole numbers, and floats to single precision."""
    if values.dtype.kind in "biu":
        return values.astype(np.int64).tolist()
    return [f"{value:.7g}" for value in values.tolist()]


def _write(path: Path, rows: Iterable[Iterable[Any]], mode: str = "a") -> None:
    with path.open(mode, newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _read(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = csv.reader(file)
        next(rows, None)  # The header.
        yield from rows
