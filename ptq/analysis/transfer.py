"""Measures of forgetting and transfer, from the evaluations in `evaluations.csv`.

They are those of Continual World (Wołczyk et al., 2021) and CORA (Powers et al., 2022), in returns
where the first has rates of success. A *phase* is the steps for which one task was trained.
A measure is unknown unless there is an evaluation at each step that it needs.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq.analysis.switches import EXACT_ENOUGH, Span
from ptq.store.format import NO_TASK


class Phase(NamedTuple):
    """The task that was trained, and the places of its first and last evaluation."""

    task: int
    first: int
    last: int


class Tests(NamedTuple):
    """One seed's evaluations.

    Attributes:
        steps: When each was made.
        training: The task that was being trained then.
        returns: By task, the return in each evaluation.
        permanent: The same for the permanent part alone. It is empty if there is no transient.
        cut: The share of all the evaluations' episodes that were cut short.
        spans: When each task was trained. Without a switch, that is read from `training`.
        end: The run's last step. By default that of the last evaluation.
        rollout_steps: The steps in one of the run's rollouts.
    """

    steps: np.ndarray
    training: np.ndarray
    returns: dict[int, np.ndarray]
    permanent: dict[int, np.ndarray]
    cut: float = 0.0
    spans: Sequence[Span] | None = None
    end: int | None = None
    rollout_steps: int = 1

    @property
    def phases(self) -> list[Phase]:
        """Those that have an evaluation at both ends."""
        found = [self._phase_of(span) for span in self._spans]
        return [phase for phase in found if phase is not None]

    @property
    def is_complete(self) -> bool:
        """Every phase of the run has an evaluation at both ends."""
        return self.is_current and self.steps[0] == 0 and len(self.phases) == len(self._spans)

    @property
    def is_current(self) -> bool:
        """The last evaluation is of the agent at the last step."""
        return self.end is None or abs(self.end - self.steps[-1]) < self._slack_at_end

    @property
    def _slack_at_end(self) -> int:
        """A run's steps are rounded up to a rollout, and its evaluations' down."""
        return 2 * self.rollout_steps

    @property
    def _spans(self) -> list[Span]:
        if self.spans is not None and len(self.spans) != 1:
            spans = list(self.spans)
            if len(spans) > 1 and spans[-1].end - spans[-1].start < self._slack_at_end:
                spans.pop()  # Only that rounding reached it.
            return spans
        spans = []
        first = 0
        for task, group in itertools.groupby(self.training[1:].tolist()):
            last = first + len(list(group))
            if task != NO_TASK:
                spans.append(Span(task=task, start=self.steps[first], end=self.steps[last]))
            first = last
        return spans

    def _phase_of(self, span: Span) -> Phase | None:
        """A bound's evaluation is the last one up to it: a later one has met the next task."""
        bounds = np.array([span.start, span.end])
        first, last = np.searchsorted(self.steps, bounds, side="right") - 1
        slack = max(self._slack_at_end, EXACT_ENOUGH * (span.end - span.start))
        if first < 0 or first == last or (bounds - self.steps[[first, last]]).max() >= slack:
            return None
        return Phase(task=span.task, first=int(first), last=int(last))

    @property
    def first_phases(self) -> dict[int, Phase]:
        """The first phase of each task that is evaluated. They are known only if all phases are."""
        if not self.is_complete:
            return {}
        tested = [phase for phase in self.phases if phase.task in self.returns]
        return {phase.task: phase for phase in reversed(tested)}

    @property
    def final_places(self) -> slice:
        """The evaluations that stand for the end of the run."""
        phases = self.phases
        if self.is_complete and len(phases) > 1 and phases[-1].last == len(self.steps) - 1:
            return self.closing_places(phases[-1])
        return slice(-1, None)

    def closing_places(self, phase: Phase) -> slice:
        """The evaluations that stand for a phase's end: up to five, from the last tenth of it.

        With Continual World's 50 evaluations in a phase, these are the five that its code averages.
        """
        count = np.clip((phase.last - phase.first) // 10, 1, 5)
        return slice(phase.last + 1 - count, phase.last + 1)

    def until(self, step: int, spans: Sequence[Span] | None = None) -> "Tests":
        count = max(1, np.count_nonzero(self.steps <= step))
        return self._replace(
            spans=spans,
            end=step,
            steps=self.steps[:count],
            training=self.training[:count],
            returns={task: curve[:count] for task, curve in self.returns.items()},
            permanent={task: curve[:count] for task, curve in self.permanent.items()},
        )


def tests_by_seed(log: Any, finished: bool, rollout_steps: int = 1) -> dict[int, Tests]:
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
            rollout_steps=rollout_steps,
        )
    return found


def method_figures(seeds: Sequence[Tests | None]) -> dict[str, np.ndarray]:
    """Each seed's measures that need no run from scratch."""
    # CORA divides by a task's largest absolute return in any evaluation of any of the method's
    # seeds.
    scales = collections.defaultdict(float)
    for tests in filter(None, seeds):
        for task, curve in tests.returns.items():
            scales[task] = float(np.max(np.abs(curve), initial=scales[task]))
    by_seed = [_seed_figures(tests, scales) for tests in seeds]
    return {name: np.array([figures[name] for figures in by_seed]) for name in by_seed[0]}


def _seed_figures(tests: Tests | None, scales: Mapping[int, float]) -> dict[str, float]:
    names = (
        "average_performance",
        "permanent_performance",
        "tested_forgetting",
        "isolated_forgetting",
        "zero_shot_transfer",
    )
    terms: dict[str, list[float]] = {name: [] for name in names}
    # A seed that lacks one of its method's tasks would be averaged over other tasks than the rest.
    if tests is not None and tests.is_current and tests.returns.keys() == scales.keys():
        final = tests.final_places
        terms["average_performance"] = [curve[final].mean() for curve in tests.returns.values()]
        terms["permanent_performance"] = [curve[final].mean() for curve in tests.permanent.values()]
        all_tested = all(phase.task in tests.returns for phase in tests.phases)
        if tests.is_complete and all_tested and len(tests.returns) > 1:
            terms |= _phase_terms(tests, scales)
    return {name: _mean(values) for name, values in terms.items()}


def _phase_terms(tests: Tests, scales: Mapping[int, float]) -> dict[str, list[float]]:
    terms = collections.defaultdict(list)
    trained = set()
    for phase in tests.phases:
        for task, curve in tests.returns.items():
            if task == phase.task:
                learned = curve[tests.closing_places(phase)].mean()
                terms["tested_forgetting"].append(learned - curve[tests.final_places].mean())
                continue
            gain = (curve[phase.last] - curve[phase.first]) / (scales[task] or 1.0)
            if task in trained:
                terms["isolated_forgetting"].append(-gain)
            else:
                terms["zero_shot_transfer"].append(gain)
        trained.add(phase.task)
    return terms


def forward_transfer(
    seeds: Sequence[Tests | None], scratch: Sequence[Mapping[int, Tests]], tops: Mapping[int, float]
) -> np.ndarray:
    """For each seed, the mean over its tasks of (A − B) / (top − B̄).

    A is the mean evaluation return during the task's first phase, and B that of a run from scratch
    with the same seed, over as many steps. B̄ is the mean of B over the seeds, since one seed's may
    lie too near the top. A task on which B̄ is at the top leaves no room to gain, and is left out.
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
    """For each task, the highest return in any of these evaluations."""
    best = collections.defaultdict(lambda: -math.inf)
    for tests in all_tests:
        for task, curve in tests.returns.items():
            best[task] = max(best[task], float(np.nanmax(curve, initial=-math.inf)))
    return dict(best)


def _from_scratch(alone: Tests | None, task: int, steps: np.ndarray) -> float:
    """The mean height of a run from scratch, read at the same steps as the phase that it is for."""
    if alone is None or alone.steps[0] != 0:
        return math.nan
    # The two runs round their evaluations' steps apart, so one may end a little sooner.
    if alone.steps[-1] < steps[-1] - np.diff(steps).max() / 2:
        return math.nan
    return _mean_height(steps, np.interp(steps, alone.steps, alone.returns[task]))


def _mean_height(steps: np.ndarray, curve: np.ndarray) -> float:
    return float(np.trapezoid(curve, steps) / (steps[-1] - steps[0]))


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if len(values) else math.nan
