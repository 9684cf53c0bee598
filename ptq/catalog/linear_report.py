"""What the linear experiments print and draw."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptq.analysis import comparison
from ptq.analysis.plots import plot_heatmaps
from ptq.analysis.tables import write_csv
from ptq.catalog.linear import LinearConfig


def report(
    config: LinearConfig,
    methods: dict[str, comparison.Tuned],
    measure: str,
    windows: dict[str, Any],
    out: Path,
    other_figures: Mapping[str, Mapping[str, np.ndarray]] | None = None,
) -> dict[str, Any]:
    """Draw and print the comparison, over the whole run and over named sets of episodes.

    `other_figures` are compared too. Each holds every method's value for each reported seed.
    """
    comparison.write_curves(methods, measure, config.episodes_per_task, out)
    comparison.write_sensitivity(methods, measure, out)
    figures = {}
    for name, episodes in ({"whole_run": slice(None)} | windows).items():
        figures[name] = {
            label: method.curves[:, episodes].mean(axis=1) for label, method in methods.items()
        }
    figures |= other_figures or {}

    summary: dict[str, Any] = {"measure": measure}
    for name, by_method in figures.items():
        compared = comparison.compare(by_method, "pt-separate")
        summary["methods" if name == "whole_run" else name] = compared
        print(comparison.format_comparison(f"{measure}, {name.replace('_', ' ')}", compared))
    for name, method in methods.items():
        rates = {rate: float(column[method.best]) for rate, column in method.rates.items()}
        summary["methods"][name] |= rates
        print(f"{name} uses", ", ".join(f"{rate} {value:g}" for rate, value in rates.items()))

    tuning_seeds = list(config.seeds[: config.tuning_seeds])
    reported_seeds = list(config.seeds[config.tuning_seeds :])
    _write_by_seed(methods, figures, reported_seeds, out)
    return summary | {"tuning_seeds": tuning_seeds, "reported_seeds": reported_seeds}


def _write_by_seed(
    methods: Mapping[str, comparison.Tuned],
    figures: Mapping[str, Mapping[str, np.ndarray]],
    seeds: list[int],
    out: Path,
) -> None:
    """`seeds.csv` and `seed_curves.csv`, in the form that a report gives them."""
    figure_rows = []
    curve_rows = []
    for label, method in methods.items():
        for index, seed in enumerate(seeds):
            run = {"label": label, "seed": seed}
            own = {name: float(by_method[label][index]) for name, by_method in figures.items()}
            figure_rows.append(run | own)
            for episode, value in enumerate(method.curves[index].tolist(), start=1):
                curve_rows.append(run | {"episode": episode, "value": value})
    write_csv(figure_rows, out / "seeds.csv")
    write_csv(curve_rows, out / "seed_curves.csv")


def draw_values(
    config: LinearConfig,
    true_values: np.ndarray,
    parts: tuple[np.ndarray, np.ndarray],
    as_maps: Callable[[np.ndarray], np.ndarray],
    axis_names: tuple[str, str],
) -> Any:
    """Heatmaps of each task's true values, and of the learned ones at its last episode.

    `parts` are from `values_of`. `as_maps` takes `[tasks, actions, states]` to what is drawn.
    """
    last = last_visits(config, num_tasks=len(true_values))
    permanent, transient = (part.mean(axis=0)[list(last.values())] for part in parts)
    rows = {
        "True": true_values[list(last)],
        "Permanent": permanent,
        "Transient": transient,
        "Their sum": permanent + transient,
    }
    maps = {title: as_maps(row) for title, row in rows.items()}
    columns = [f"Task {task + 1}, episode {episode + 1}" for task, episode in last.items()]
    figure = plot_heatmaps(maps, columns, *axis_names)
    figure.suptitle("Values of pt-separate, mean over seeds.\nTerminal states are grey.")
    return figure


def last_visits(config: LinearConfig, num_tasks: int) -> dict[int, int]:
    """For each task that was met, the index of its last episode."""
    ends = range(config.episodes_per_task - 1, config.episodes, config.episodes_per_task)
    return {turn % num_tasks: episode for turn, episode in enumerate(ends)}
