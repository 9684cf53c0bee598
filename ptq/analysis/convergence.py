"""Learned weights beside the point that they should reach."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis.plots import line_style, panels, plot_intervals
from ptq.analysis.statistics import mean_interval


def write_convergence(
    steps: np.ndarray,
    learned: Mapping[str, np.ndarray],
    targets: Mapping[str, np.ndarray],
    out: Path,
) -> dict[str, Any]:
    """Draw `convergence.png`, and return each target with the final distance from it.

    Args:
        steps: When the weights, which started at zero, were read.
        learned: `[seeds, readings, weights]` by name.
        targets: Their fixed points, in any shape.
        out: The folder to draw in.
    """
    # At most 200 readings, evenly spaced on the logarithmic axis.
    shown = np.unique(np.geomspace(1, len(steps), 200).round().astype(int)) - 1
    figure, grid = panels(columns=len(learned) + 1, size=(4.2 * len(learned) + 4.2, 4))
    summary = {}
    distances = {}
    for axes, (name, readings) in zip(grid[0, :-1], learned.items(), strict=True):
        target = targets[name].ravel()
        weights = readings[:, shown]
        # A label that starts with "_" is one that Matplotlib keeps out of legends.
        curves = {f"_{index}": mean_interval(weights[:, :, index]) for index in range(len(target))}
        plot_intervals(axes, steps[shown], curves, linestyle="-")
        for index, value in enumerate(target):
            axes.axhline(value, color=line_style(index)["color"], linestyle=":", linewidth=1)
        axes.set(ylabel="Weight", title=f"Each entry of {name}; dotted: the fixed point")
        errors = np.linalg.norm(weights - target, axis=2)
        distances[name] = mean_interval(errors)
        summary[name] = {
            "fixed_point": targets[name].tolist(),
            "distance_at_start": float(np.linalg.norm(target)),
            "distance": mean_interval(errors[:, -1]).to_json(),
        }

    last = grid[0, -1]
    plot_intervals(last, steps[shown], distances)
    last.set(yscale="log", ylabel="Euclidean distance", title="Distance from the fixed point")
    last.legend()
    for axes in grid[0]:
        axes.set(xscale="log", xlabel="Steps")
    figure.suptitle(f"Means of {len(next(iter(learned.values())))} seeds, with 90% intervals")
    figure.savefig(out / "convergence.png")
    return summary
