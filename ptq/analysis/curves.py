"""Learning curves."""

from pathlib import Path

import numpy as np

from ptq.analysis.plots import line_style, panels


def plot_learning_curve(run: Path, steps: int, title: str) -> Path:
    """Write `learning_curve.png` in a run folder: the returns in its `episodes.csv`, by step."""
    from matplotlib.ticker import EngFormatter  # Slow to import.

    windows = 40
    counts, sums = np.zeros(windows), np.zeros((2, windows))
    with (run / "episodes.csv").open(encoding="utf-8") as file:
        next(file)
        for line in file:  # Streamed, so that memory does not grow with the run.
            _, step, _, total, _ = line.split(",", 4)
            window = (int(step) - 1) * windows // steps
            counts[window] += 1
            sums[:, window] += int(step), float(total)

    figure, ((axes,),) = panels()
    axes.plot(*(sums[:, counts > 0] / counts[counts > 0]), marker=".", **line_style(0))
    axes.set(xlabel="Environment steps", xlim=(0, steps), title=title)
    axes.set_ylabel(f"Return (mean in windows of {steps / windows:,.0f} steps)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(run / "learning_curve.png")
    return run / "learning_curve.png"
