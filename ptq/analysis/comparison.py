"""Methods that were each swept over rates: tuned on some seeds, and compared on the others."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ptq._core.errors import RunError
from ptq.analysis.plots import mark_switches, panels, plot_intervals
from ptq.analysis.statistics import mean_interval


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
    finite = np.isfinite(means)
    if not finite.any():
        raise RunError(f"{name} turned non-finite at every rate: sweep smaller ones")
    costs = means if minimise else -means
    best = np.argmin(np.where(finite, costs, np.inf))
    return Tuned(rates=rates, scores=scores[:, tuning_seeds:], best=int(best))


def compare(means: Mapping[str, np.ndarray], reference: str) -> dict[str, dict[str, Any]]:
    """Each method's mean over its seeds, and its seed-by-seed difference from `reference`."""
    comparison = {}
    for name, seed_means in means.items():
        entry: dict[str, Any] = mean_interval(seed_means).to_json()
        entry[f"minus_{reference}"] = mean_interval(seed_means - means[reference]).to_json()
        comparison[name] = entry
    return comparison


def format_comparison(title: str, comparison: Mapping[str, Mapping[str, Any]]) -> str:
    """What `compare` returns, as a table."""

    def cell(entry: Mapping[str, Any]) -> str:
        if entry["low"] is None:
            return "diverged" if entry["mean"] is None else f"{entry['mean']: .4f}"
        return f"{entry['mean']: .4f} [{entry['low']: .4f}, {entry['high']: .4f}]"

    lines = [f"{title} (mean and 90% interval)"]
    for name, entry in comparison.items():
        line = f"  {name:<15}{cell(entry)}"
        difference = next(key for key in entry if key.startswith("minus_"))
        if difference != f"minus_{name}":  # The reference is not compared with itself.
            line += f"   {difference.replace('_', ' ')}: {cell(entry[difference])}"
        lines.append(line)
    return "\n".join(lines)


def write_curves(methods: Mapping[str, Tuned], measure: str, period: int, out: Path) -> None:
    """`curves.csv`, and `learning_curves.png`: the whole run, then the episodes after a switch."""
    curves = {name: mean_interval(method.curves) for name, method in methods.items()}
    with (out / "curves.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["method", "episode", "mean", "low", "high"])
        for name, curve in curves.items():
            rows = zip(curve.mean, curve.low, curve.high, strict=True)
            for episode, (mean, low, high) in enumerate(rows, start=1):
                writer.writerow([name, episode, f"{mean:.6g}", f"{low:.6g}", f"{high:.6g}"])

    seeds, episodes = next(iter(methods.values())).curves.shape
    figure, grid = panels(columns=2, size=(12, 4.2), width_ratios=(2.4, 1), sharey=True)
    whole, after = grid[0]
    plot_intervals(whole, np.arange(1, episodes + 1), curves, linewidth=1)
    mark_switches(whole, np.arange(period, episodes, period) + 0.5)
    whole.set(xlabel="Episode", ylabel=measure, title=f"{seeds} seeds, with 90% intervals")

    folded = {
        name: mean_interval(after_switches(method.curves, period))
        for name, method in methods.items()
    }
    plot_intervals(after, np.arange(1, period + 1), folded)
    after.set(xlabel="Episode after a switch", title="Mean over switches")
    handles, labels = whole.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5)
    figure.savefig(out / "learning_curves.png")


def after_switches(curves: np.ndarray, period: int) -> np.ndarray:
    """`[seeds, period]`: each episode of a task, averaged over all tasks but the first."""
    by_task = curves.reshape(len(curves), -1, period)
    return by_task[:, 1:].mean(axis=1)


def write_sensitivity(methods: Mapping[str, Tuned], measure: str, out: Path) -> None:
    """`sensitivity.png`: the mean score against the first rate, with a line for each second one."""
    figure, grid = panels(columns=len(methods), size=(3.2 * len(methods), 4.4), sharey=True)
    setting_means = []
    for axes, (name, method) in zip(grid[0], methods.items(), strict=True):
        _plot_sensitivity(axes, name, method)
        setting_means.extend(method.scores.mean(axis=2).mean(axis=1))

    # A run on its way to diverging would flatten all the others.
    top = 4 * np.median(np.abs(setting_means)[np.isfinite(setting_means)])
    first = grid[0, 0]
    if first.get_ylim()[1] > top:
        first.set_ylim(0, top)
    first.set_ylabel(f"{measure}, mean over the run")
    figure.suptitle("Reported seeds, with 90% intervals. The ring is the tuning seeds' choice.")
    figure.savefig(out / "sensitivity.png")


def _plot_sensitivity(axes: Any, title: str, method: Tuned) -> None:
    """One method's panel, with a ring at the setting that was chosen."""
    names = list(method.rates)
    has_second_rate = len(names) > 1
    first_rate = method.rates[names[0]]
    second_rate = method.rates[names[1]] if has_second_rate else np.zeros_like(first_rate)
    means = method.scores.mean(axis=2)  # [settings, seeds]

    lines = {}
    for value in np.unique(second_rate):
        settings = np.flatnonzero(second_rate == value)
        settings = settings[np.argsort(first_rate[settings])]
        lines[f"{value:g}"] = mean_interval(means[settings], axis=1)
    # The settings form a grid, so every line has the same values of the first rate.
    x = np.sort(first_rate[second_rate == second_rate[0]])
    plot_intervals(axes, x, lines, marker=".")
    best = method.best
    axes.plot(first_rate[best], means[best].mean(), "ko", fillstyle="none", markersize=11)
    axes.set(xscale="log", xlabel=names[0], title=title)
    if has_second_rate:
        axes.legend(
            title=names[1],
            ncols=3,
            fontsize="small",
            columnspacing=0.8,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2),
        )
