"""Learning curves."""

import collections
import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis.plots import line_style, panels, wrapped


def plot_learning_curve(run: Path, summary: Mapping[str, Any], title: str) -> Path:
    """Write `learning_curve.png` in a run folder: returns by step, or rewards if it has none."""
    from matplotlib.ticker import EngFormatter  # Slow to import.

    steps = summary["steps"]
    log, name, windows = (
        ("episodes", "return", 40) if summary["episodic"] else ("metrics", "reward", 200)
    )
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((3, windows)))
    with (run / f"{log}.csv").open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        column = next(rows).index(name)
        for row in rows:  # Streamed, so that memory does not grow with the run.
            step = int(row[1])
            sums[row[0]][:, (step - 1) * windows // steps] += 1, step, float(row[column])

    figure, ((axes,),) = panels()
    for index, seed in enumerate(sorted(sums, key=int)):
        filled = sums[seed][:, sums[seed][0] > 0]
        axes.plot(*filled[1:] / filled[0], marker=".", label=f"seed {seed}", **line_style(index))
    if 0 < len(sums) <= 12:
        axes.legend(frameon=False)
    # A title's type is a fifth larger than that which `wrapped` measures.
    axes.set(xlabel="Environment steps", xlim=(0, steps), title=wrapped(title, 5))
    axes.set_ylabel(f"{name.capitalize()} (mean in windows of {steps / windows:,.0f} steps)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(run / "learning_curve.png")
    return run / "learning_curve.png"
