"""What the linear experiments print and draw."""

from pathlib import Path
from typing import Any

from ptq.analysis import comparison
from ptq.recipes._shared.linear import LinearConfig


def report(
    config: LinearConfig,
    methods: dict[str, comparison.Tuned],
    measure: str,
    windows: dict[str, Any],
    out: Path,
) -> dict[str, Any]:
    """Draw and print the comparison, over the whole run and over named sets of episodes."""
    comparison.write_curves(methods, measure, config.episodes_per_task, out)
    comparison.write_sensitivity(methods, measure, out)
    summary: dict[str, Any] = {"measure": measure}
    whole_run = {"methods": slice(None)}
    for name, episodes in (whole_run | windows).items():
        summary[name] = comparison.compare(methods, "pt-separate", episodes)
        title = "whole run" if name == "methods" else name.replace("_", " ")
        print(comparison.format_comparison(f"{measure}, {title}", summary[name]))
    for name, method in methods.items():
        rates = {rate: float(column[method.best]) for rate, column in method.rates.items()}
        summary["methods"][name] |= rates
        print(f"{name} uses", ", ".join(f"{rate} {value:g}" for rate, value in rates.items()))
    seeds = list(config.seeds)
    cut = config.tuning_seeds
    return summary | {"tuning_seeds": seeds[:cut], "reported_seeds": seeds[cut:]}


def last_visits(config: LinearConfig, num_tasks: int) -> dict[int, int]:
    """For each task that was met, the index of its last episode."""
    ends = range(config.episodes_per_task - 1, config.episodes, config.episodes_per_task)
    return {turn % num_tasks: episode for turn, episode in enumerate(ends)}
