"""Measures of forgetting and transfer, from the tests in `evaluations.csv`.

They are those of Continual World (Wołczyk et al., 2021) and CORA (Powers et al., 2022), in returns
where the first has rates of success. A *phase* is a stretch of tests during which one task was
trained. It starts at the test before them.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq.store.format import NO_TASK


class Phase(NamedTuple):
    """The task that was trained, and the places of its first and last test."""

    task: int
    first: int
    last: int


class Tests(NamedTuple):
    """One seed's tests.

    Attributes:
        steps: When each was made.
        training: The task that was being trained then.
        returns: By task, the return in each test.
        permanent: The same for the permanent part alone. It is empty if there is no transient.
        cut: The share of all the tests' episodes that were cut short.
    """

    steps: np.ndarray
    training: np.ndarray
    returns: dict[int, np.ndarray]
    permanent: dict[int, np.ndarray]
    cut: float = 0.0

    @property
    def phases(self) -> list[Phase]:
        phases = []
        first = 0
        for task, group in itertools.groupby(self.training[1:].tolist()):
            last = first + len(list(group))
            if task != NO_TASK:
                phases.append(Phase(task=task, first=first, last=last))
            first = last
        return phases

    @property
    def first_phases(self) -> dict[int, Phase]:
        """The first phase of each task that is tested. It is known only if tests began at 0."""
        if self.steps[0] != 0:
            return {}
        tested = [phase for phase in self.phases if phase.task in self.returns]
        return {phase.task: phase for phase in reversed(tested)}

    def until(self, step: int) -> "Tests":
        count = max(1, np.count_nonzero(self.steps <= step))
        return self._replace(
            steps=self.steps[:count],
            training=self.training[:count],
            returns={task: curve[:count] for task, curve in self.returns.items()},
            permanent={task: curve[:count] for task, curve in self.permanent.items()},
        )


def tests_by_seed(log: Any, finished: bool) -> dict[int, Tests]:
    """From the table of `evaluations.csv`."""
    found = {}
    for seed, rows in log.groupby("seed"):
        counts = rows.groupby("step").size()
        if not finished and counts.iloc[-1] < counts.max():  # It is still being written.
            rows = rows[rows["step"] < counts.index[-1]]
        table = rows.groupby(["step", "task"]).mean().unstack("task")

        def by_task(column: str, table: Any = table) -> dict[int, np.ndarray]:
            curves = table[column].items() if column in table else ()
            return {int(task): curve.to_numpy(float) for task, curve in curves}

        found[int(seed)] = Tests(
            steps=table.index.to_numpy(),
            training=table["training"].max(axis=1).to_numpy(int),
            returns=by_task("return"),
            permanent=by_task("permanent_return"),
            cut=float(rows["cut"].mean()) if "cut" in rows else 0.0,
        )
    return found


def seed_figures(tests: Tests | None) -> dict[str, float]:
    """The measures that need only one run."""
    names = (
        "average_performance",
        "permanent_performance",
        "tested_forgetting",
        "isolated_forgetting",
        "zero_shot_transfer",
    )
    terms: dict[str, list[float]] = {name: [] for name in names}
    if tests is not None:
        terms["average_performance"] = [curve[-1] for curve in tests.returns.values()]
        terms["permanent_performance"] = [curve[-1] for curve in tests.permanent.values()]
        phases = tests.phases
        trained = set()
        for phase in phases if len(tests.returns) > 1 else ():
            for task, curve in tests.returns.items():
                if task == phase.task:
                    terms["tested_forgetting"].append(curve[phase.last] - curve[-1])
                    continue
                largest = np.abs(curve).max()
                gain = (curve[phase.last] - curve[phase.first]) / largest if largest != 0 else 0.0
                if task in trained:
                    terms["isolated_forgetting"].append(-gain)
                else:
                    terms["zero_shot_transfer"].append(gain)
            trained.add(phase.task)
    return {name: _mean(values) for name, values in terms.items()}


def forward_transfer(
    seeds: Sequence[Tests | None], scratch: Sequence[Mapping[int, Tests]], tops: Mapping[int, float]
) -> np.ndarray:
    """For each seed, the mean over its tasks of (A − B) / (top − B̄).

    A is the mean tested return during the task's first phase, and B that of a run from scratch with
    the same seed, over as many steps. B̄ is the mean of B over the seeds, since one seed's may lie
    too near the top. A task on which B̄ is at the top leaves no room to gain, and is left out.
    """
    gains: list[dict[int, float]] = []
    references = collections.defaultdict(list)
    for tests, alone in zip(seeds, scratch, strict=True):
        gains.append({})
        for task, phase in tests.first_phases.items() if tests else ():
            assert tests is not None
            steps = tests.steps[phase.first : phase.last + 1] - tests.steps[phase.first]
            own = _mean_height(steps, tests.returns[task][phase.first : phase.last + 1])
            reference = _from_scratch(alone.get(task), task, steps)
            gains[-1][task] = own - reference
            if not math.isnan(reference):
                references[task].append(reference)

    rooms = {task: tops[task] - _mean(values) for task, values in references.items()}
    figures = []
    for own in gains:
        # A task without its run from scratch makes the figure unknown, and not another figure.
        shares = [
            gain / rooms.get(task, math.nan)
            for task, gain in own.items()
            if not rooms.get(task, math.nan) <= 0
        ]
        figures.append(_mean(shares))
    return np.array(figures)


def best_returns(all_tests: Sequence[Tests]) -> dict[int, float]:
    """For each task, the highest return in any of these tests."""
    best = collections.defaultdict(lambda: -math.inf)
    for tests in all_tests:
        for task, curve in tests.returns.items():
            best[task] = max(best[task], float(np.nanmax(curve, initial=-math.inf)))
    return dict(best)


def _from_scratch(alone: Tests | None, task: int, steps: np.ndarray) -> float:
    """The mean height of a run from scratch, read at the same steps as the phase that it is for."""
    if alone is None or alone.steps[0] != 0:
        return math.nan
    # The two runs round their tests' steps apart, so one may end a little sooner.
    if alone.steps[-1] < steps[-1] - np.diff(steps).max() / 2:
        return math.nan
    return _mean_height(steps, np.interp(steps, alone.steps, alone.returns[task]))


def _mean_height(steps: np.ndarray, curve: np.ndarray) -> float:
    return float(np.trapezoid(curve, steps) / (steps[-1] - steps[0]))


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if len(values) else math.nan
