"""Draws one run through several switches, with and without the transient, over the agent's belief.

python benchmarks/switches_figure.py RUN ABLATED_RUN docs/figures/switches.png

Both runs are of `craftax_continual --scenario controls`, with one seed, the same in each.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tyro
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from pandas import DataFrame

import ptq

SMOOTHING = 7  # Episodes in a running mean.
COLOURS = colormaps["Set2"]


def draw_return(axes: Any, episodes: DataFrame, label: str, colour: str) -> None:
    smooth = episodes["return"].rolling(SMOOTHING, center=True).mean()
    axes.plot(episodes["step"], smooth, color=colour, linewidth=1.4, label=label)


def draw_strip(axes: Any, steps: np.ndarray, numbers: np.ndarray, label: str) -> None:
    """A band with a colour for each number, which holds up to its step."""
    edges = np.append(0, steps)
    axes.pcolormesh(edges, [0, 1], numbers[None], cmap=COLOURS, vmin=-0.5, vmax=COLOURS.N - 0.5)
    axes.set_yticks([0.5], [label])
    axes.tick_params(axis="y", length=0)


def main(run: Path, ablated: Path, out: Path, /, start: int = 350_000, stop: int = 500_000) -> None:
    """Draws the steps from `start` to `stop`."""
    metrics = ptq.analysis.load_metrics(run)
    steps = metrics["step"].to_numpy()
    regimes = metrics["task"].to_numpy()
    # A row is a mean over rollouts, so one that is not whole is a belief that changed within it.
    beliefs = metrics["action_regime"].to_numpy()
    beliefs = np.where(beliefs == np.round(beliefs), beliefs, np.nan)
    # The agent numbers its regimes itself. Each takes the colour of the true one that it met most.
    named = np.full(len(beliefs), np.nan)
    for belief in np.unique(beliefs[np.isfinite(beliefs)]):
        named[beliefs == belief] = np.bincount(regimes[beliefs == belief]).argmax()

    figure = Figure(figsize=(9, 4), layout="constrained")
    curves, truth, believed = figure.subplots(3, sharex=True, height_ratios=(10, 1, 1))
    draw_return(curves, ptq.analysis.load_episodes(run), "With the transient", "C0")
    draw_return(curves, ptq.analysis.load_episodes(ablated), "Without", "C3")
    for switch in steps[np.flatnonzero(np.diff(regimes))]:
        curves.axvline(switch, color="0.8", linewidth=0.8, zorder=0)
    curves.set(xlim=(start, stop), ylabel=f"Return, mean of {SMOOTHING} episodes")
    curves.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    draw_strip(truth, steps, regimes, "Regime")
    draw_strip(believed, steps, named, "Belief")
    believed.set_xlabel("Environment steps")
    believed.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(out, dpi=120)


if __name__ == "__main__":
    tyro.cli(main)
