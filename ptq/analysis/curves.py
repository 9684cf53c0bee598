"""Learning curves."""

import collections
import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis.plots import line_style, panels, wrapped

_MOST_SEEDS_IN_LEGEND = 12


def plot_learning_curve(run: Path, summary: Mapping[str, Any], title: str) -> Path:
    """Write `learning_curve.png` in a run folder: returns by step, or rewards if it has none."""
    path = run / "learning_curve.png"
    learning_curve(run, summary, title).savefig(path)
    return path


def learning_curve(run: Path, summary: Mapping[str, Any], title: str) -> Any:
    from matplotlib.ticker import EngFormatter  # Slow to import.

    steps = summary["steps"]
    if summary["episodic"]:
        log = run / "episodes.csv"
        column = "return"
        windows = 40
    else:
        log = run / "metrics.csv"
        column = "reward"
        windows = 200
    sums = _window_sums(log, column, steps=steps, windows=windows)

    figure, grid = panels()
    axes = grid[0, 0]
    for index, seed in enumerate(sorted(sums, key=int)):
        counts, step_sums, value_sums = sums[seed]
        filled = counts > 0
        mean_steps = step_sums[filled] / counts[filled]
        mean_values = value_sums[filled] / counts[filled]
        axes.plot(mean_steps, mean_values, marker=".", label=f"seed {seed}", **line_style(index))
    if 0 < len(sums) <= _MOST_SEEDS_IN_LEGEND:
        axes.legend(frameon=False)
    # A title's type is a fifth larger than that which `wrapped` measures.
    axes.set(xlabel="Environment steps", xlim=(0, steps), title=wrapped(title, inches=5))
    axes.set_ylabel(f"{column.capitalize()} (mean in windows of {steps / windows:,.0f} steps)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    return figure


def _window_sums(log: Path, column: str, steps: int, windows: int) -> dict[str, np.ndarray]:
    """For each seed, `[3, windows]`: the count of rows, and the sums of their steps and values."""
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((3, windows)))
    with log.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        column_index = header.index(column)
        for row in rows:  # Streamed, so that memory does not grow with the run.
            seed = row[0]
            step = int(row[1])
            window = (step - 1) * windows // steps
            sums[seed][:, window] += (1, step, float(row[column_index]))
    return sums
