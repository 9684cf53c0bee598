"""Methods that were each swept over rates: tuned on some seeds, and compared on the others."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ptq._core.errors import RunError
from ptq.analysis.plots import mark_switches, panels, plot_intervals
from ptq.analysis.statistics import Interval, mean_interval


@dataclass(frozen=True)
class Tuned:
    """One method's sweep, with the tuning seeds used up.

    Attributes:
        rates: Each rate's value in each setting.
        scores: `[settings, reported seeds, episodes]`, NaN where a run had diverged.
        best: The setting that did best on the tuning seeds.
    """

    rates: dict[str, np.ndarray]
    scores: np.ndarray
    best: int

    @property
    def curves(self) -> np.ndarray:
        """`[seeds, episodes]` at the best setting."""
        return self.scores[self.best]


def tune(
    name: str, rates: dict[str, np.ndarray], scores: np.ndarray, tuning_seeds: int, minimise: bool
) -> Tuned:
    """Pick by the mean over the first seeds' episodes, among settings that did not diverge."""
    means = scores[:, :tuning_seeds].mean(axis=(1, 2))
    if not np.isfinite(means).any():
        raise RunError(f"{name} turned non-finite at every rate: sweep smaller ones")
    best = np.argmin(np.where(np.isfinite(means), means if minimise else -means, np.inf))
    return Tuned(rates, scores[:, tuning_seeds:], int(best))


def compare(
    methods: Mapping[str, Tuned], reference: str, episodes: Any = slice(None)
) -> dict[str, dict[str, Any]]:
    """Each method's mean over some episodes, and its seed-by-seed difference from `reference`."""
    means = {name: method.curves[:, episodes].mean(axis=1) for name, method in methods.items()}
    return {
        name: mean_interval(own).to_json()
        | {f"minus_{reference}": mean_interval(own - means[reference]).to_json()}
        for name, own in means.items()
    }


def format_comparison(title: str, comparison: Mapping[str, Mapping[str, Any]]) -> str:
    """What `compare` returns, as a table."""

    def cell(entry: Mapping[str, Any]) -> str:
        if entry["low"] is None:
            return "diverged" if entry["mean"] is None else f"{entry['mean']: .4f}"
        return f"{entry['mean']: .4f} [{entry['low']: .4f}, {entry['high']: .4f}]"

    lines = [f"{title} (mean and 90% interval)"]
    for name, entry in comparison.items():
        key = next(key for key in entry if key.startswith("minus_"))
        difference = f"   {key.replace('_', ' ')}: {cell(entry[key])}"
        lines.append(f"  {name:<13}{cell(entry)}{'' if key == f'minus_{name}' else difference}")
    return "\n".join(lines)


def write_curves(methods: Mapping[str, Tuned], measure: str, period: int, out: Path) -> None:
    """`curves.csv`, and `learning_curves.png`: the whole run, then the episodes after a switch."""
    curves = {name: mean_interval(method.curves) for name, method in methods.items()}
    with (out / "curves.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["method", "episode", *Interval._fields])
        for name, curve in curves.items():
            for episode, row in enumerate(zip(*curve, strict=True), start=1):
                writer.writerow([name, episode, *(f"{x:.6g}" for x in row)])

    seeds, episodes = next(iter(methods.values())).curves.shape
    figure, ((whole, after),) = panels(1, 2, (12, 4.2), width_ratios=(2.4, 1), sharey=True)
    plot_intervals(whole, np.arange(1, episodes + 1), curves, linewidth=1)
    mark_switches(whole, np.arange(period, episodes, period) + 0.5)
    whole.set(xlabel="Episode", ylabel=measure, title=f"{seeds} seeds, with 90% intervals")
    folded = {name: mean_interval(after_switches(m.curves, period)) for name, m in methods.items()}
    plot_intervals(after, np.arange(1, period + 1), folded)
    after.set(xlabel="Episode after a switch", title="Mean over switches")
    figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(out / "learning_curves.png")


def after_switches(curves: np.ndarray, period: int) -> np.ndarray:
    """`[seeds, period]`: each episode of a task, averaged over all tasks but the first."""
    return curves.reshape(len(curves), -1, period)[:, 1:].mean(axis=1)


def write_sensitivity(methods: Mapping[str, Tuned], measure: str, out: Path) -> None:
    """`sensitivity.png`: the mean score against the first rate, with a line for each second one."""
    figure, (grid,) = panels(1, len(methods), (3.2 * len(methods), 4.4), sharey=True)
    worst = []
    for axes, (name, method) in zip(grid, methods.items(), strict=True):
        (x_name, x), *others = method.rates.items()
        line_name, line = others[0] if others else ("", np.zeros_like(x))
        means, lines = method.scores.mean(axis=2), {}
        for value in np.unique(line):
            chosen = np.flatnonzero(line == value)[np.argsort(x[line == value])]
            lines[f"{value:g}"] = mean_interval(means[chosen], axis=1)
        plot_intervals(axes, np.sort(x[line == line[0]]), lines, marker=".")
        axes.plot(x[method.best], means[method.best].mean(), "ko", fillstyle="none", markersize=11)
        axes.set(xscale="log", xlabel=x_name, title=name)
        worst.extend(means.mean(axis=1))
        if others:
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
            axes.legend(title=line_name, ncols=3, fontsize="small", columnspacing=0.8, **place)
    # A run on its way to diverging would flatten all the others.
    top = 4 * np.median(np.abs(worst)[np.isfinite(worst)])
    if grid[0].get_ylim()[1] > top:
        grid[0].set_ylim(0, top)
    grid[0].set_ylabel(f"{measure}, mean over the run")
    figure.suptitle("Reported seeds, with 90% intervals. The ring is the tuning seeds' choice.")
    figure.savefig(out / "sensitivity.png")
