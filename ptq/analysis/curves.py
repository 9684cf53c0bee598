"""Learning curves."""

import collections
from pathlib import Path

import numpy as np

from ptq.analysis.plots import line_style, literal, panels


def plot_learning_curve(run: Path, steps: int, title: str) -> Path:
    """Write `learning_curve.png` in a run folder: the returns in its `episodes.csv`, by step."""
    from matplotlib.ticker import EngFormatter  # Slow to import.

    windows = 40
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((3, windows)))
    with (run / "episodes.csv").open(encoding="utf-8") as file:
        next(file)
        for line in file:  # Streamed, so that memory does not grow with the run.
            seed, step, _, total, _ = line.split(",", 4)
            sums[seed][:, (int(step) - 1) * windows // steps] += 1, int(step), float(total)

    figure, ((axes,),) = panels()
    for index, seed in enumerate(sorted(sums, key=int)):
        filled = sums[seed][:, sums[seed][0] > 0]
        axes.plot(*filled[1:] / filled[0], marker=".", label=f"seed {seed}", **line_style(index))
    if 0 < len(sums) <= 12:
        axes.legend(frameon=False)
    axes.set(xlabel="Environment steps", xlim=(0, steps), title=literal(title))
    axes.set_ylabel(f"Return (mean in windows of {steps / windows:,.0f} steps)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(run / "learning_curve.png")
    return run / "learning_curve.png"
