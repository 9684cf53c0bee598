"""A report's figures of the evaluations on every task."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptq.analysis.aggregates import Intervals, iqm_interval
from ptq.analysis.measures import Method
from ptq.analysis.plots import line_style, panels, plot_intervals, with_legend, wrapped
from ptq.analysis.transfer import Tests

_MOST_TASKS = 24
_MOST_PHASES = 40
_MOST_METHODS = 12
_MOST_NUMBERED = 12  # Columns of a matrix whose cells show their numbers.


def tests_by_step(methods: Sequence[Method], quantity: str, intervals: Intervals) -> Any:
    """A panel for each task, of its evaluation return. The permanent part alone is a thin line."""
    from matplotlib.ticker import EngFormatter  # Slow to import.

    tasks = _tasks(methods)
    if not tasks:
        return None
    columns = min(len(tasks), 4)
    size = (max(8, 3.2 * columns), 0.6 + 3 * math.ceil(len(tasks) / columns))
    labels = [method.legend for method in methods]
    figure, grid = with_legend(labels, count=len(tasks), columns=columns, size=size)
    for axes, task in zip(grid, tasks, strict=True):
        for index, method in enumerate(methods):
            seeds = [tests for tests in method.tests if tests and task in tests.returns]
            if not seeds:
                continue
            steps = seeds[0].steps
            whole = [np.interp(steps, tests.steps, tests.returns[task]) for tests in seeds]
            plot_intervals(axes, steps, {"": intervals.iqm(whole)}, **line_style(index))
            if all(tests.permanent for tests in seeds):
                alone = [np.interp(steps, tests.steps, tests.permanent[task]) for tests in seeds]
                axes.plot(steps, iqm_interval(alone).mean, linewidth=0.6, **line_style(index))
        _shade_training(axes, methods, task)
        axes.set(xlabel="Environment steps", title=f"Task {task}")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    grid[0].set_ylabel(f"{quantity} in evaluations")
    title = "Thin lines: the permanent part alone. Grey: the task is being trained in every run"
    figure.suptitle(title, fontsize="medium")
    return figure


def transfer_matrices(methods: Sequence[Method], quantity: str) -> Any:
    """For each method, and for its permanent part: the return on each task after each phase."""
    tasks = _tasks(methods)
    shown = [(method, _seeds_alike(method)) for method in methods]
    shown = [(method, seeds) for method, seeds in shown if seeds][:_MOST_METHODS]
    if len(tasks) < 2 or not shown:
        return None
    matrices = {}
    for row, (_, seeds) in enumerate(shown):
        matrices[row, 0] = _matrix(seeds, tasks, "returns")
        if seeds[0].permanent:
            matrices[row, 1] = _matrix(seeds, tasks, "permanent")

    # Tasks differ in scale, so each has its own range of colours, which all panels share.
    side_by_side = np.concatenate(list(matrices.values()), axis=1)
    lowest = np.fmin.reduce(side_by_side, axis=1, keepdims=True)
    spans = np.maximum(np.fmax.reduce(side_by_side, axis=1, keepdims=True) - lowest, 1e-9)

    columns = 1 + max(column for _, column in matrices)
    width = min(max(4, 0.6 * max(matrix.shape[1] for matrix in matrices.values()) + 1), 8)
    height = 1.2 + 0.35 * len(tasks)
    figure, grid = panels(
        len(shown), columns, size=(max(7, width * columns), height * len(shown) + 0.4)
    )
    for (row, column), axes in np.ndenumerate(grid):
        if (row, column) not in matrices:
            axes.remove()
            continue
        method, seeds = shown[row]
        matrix = matrices[row, column]
        _draw_matrix(axes, matrix, (matrix - lowest) / spans, tasks, seeds[0])
        title = method.label + (", permanent alone" if column else "")
        if len(seeds) < len(method.seeds):
            title += f", seed {method.seeds[0]}"
        axes.set_title(wrapped(title, width - 0.5), fontsize="medium")
    figure.suptitle(
        f"{quantity} in evaluations. A frame marks the task just trained", fontsize="medium"
    )
    return figure


def _tasks(methods: Sequence[Method]) -> list[int]:
    tested = {task for m in methods for tests in m.tests if tests for task in tests.returns}
    return sorted(tested)[:_MOST_TASKS]


def _seeds_alike(method: Method) -> list[Tests]:
    """All of a method's seeds if they had their tasks in one order, or else the first."""
    first = method.tests[0]
    if first is None or not first.phases:
        return []
    order = [phase.task for phase in first.phases]
    alike = [
        tests for tests in method.tests if tests and [phase.task for phase in tests.phases] == order
    ]
    return alike if len(alike) == len(method.tests) else [first]


def _matrix(seeds: Sequence[Tests], tasks: Sequence[int], part: str) -> np.ndarray:
    """`[tasks, 1 + phases]` interquartile means: at the first evaluation, and after each phase."""
    by_seed = []
    for tests in seeds:
        places = [0, *(phase.last for phase in tests.phases[:_MOST_PHASES])]
        unknown = np.full(len(tests.steps), np.nan)
        by_seed.append([getattr(tests, part).get(task, unknown)[places] for task in tasks])
    return iqm_interval(by_seed).mean


def _draw_matrix(
    axes: Any, matrix: np.ndarray, shades: np.ndarray, tasks: Sequence[int], tests: Tests
) -> None:
    from matplotlib.patches import Rectangle  # Slow to import.

    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    trained = [phase.task for phase in tests.phases[:_MOST_PHASES]]
    for column, task in enumerate(trained, start=1):
        if task in tasks:
            corner = (column - 0.5, tasks.index(task) - 0.5)
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="#D55E00", linewidth=2))
    if matrix.shape[1] <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if shades[row, column] > 0.6 else "black"
            text = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    axes.set_xticks(range(1 + len(trained)), ["start", *map(str, trained)], fontsize="small")
    axes.set_yticks(range(len(tasks)), [str(task) for task in tasks])
    axes.set(xlabel="After the phase of task", ylabel="Evaluated on task")


def _shade_training(axes: Any, methods: Sequence[Method], task: int) -> None:
    seeds = [tests for method in methods for tests in method.tests if tests]
    orders = {tuple(phase.task for phase in tests.phases) for tests in seeds}
    if len(orders) > 1:
        return
    steps = seeds[0].steps
    for phase in seeds[0].phases:
        if phase.task == task:
            axes.axvspan(steps[phase.first], steps[phase.last], color="0.93", zorder=0)
