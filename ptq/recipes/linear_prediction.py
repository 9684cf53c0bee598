"""Predict values on a gridworld whose rewards change, with linear features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import ptq
from ptq.analysis.plots import plot_heatmaps
from ptq.cli import cli
from ptq.cli.numbers import Bounds
from ptq.recipes._shared import linear
from ptq.recipes._shared.linear_report import last_visits, report

__all__ = ["Config", "main"]

_Order = Annotated[int, Bounds(0, 4)]  # Five points a side tell no higher orders apart.


@dataclass(frozen=True, kw_only=True)
class Config(linear.LinearConfig):
    """The paper's prediction experiment: TD, TD with reset, and PT-TD with shared and with separate
    features, each tuned on some seeds and reported on others."""

    order: _Order = 2
    """Order of the Fourier basis that every learner uses, except pt-separate's permanent."""
    permanent_order: _Order = 1
    """Order of the Fourier basis of pt-separate's permanent."""


def problem(c: Config) -> linear.Problem:
    coarse = ptq.FourierFeatures(2, c.permanent_order)
    fine = ptq.FourierFeatures(2, c.order)
    env = ptq.envs.gridworld(c.episodes_per_task).under().seen_through(coarse, fine)
    fine_columns = ptq.ColumnFeatures(range(coarse.size, env.obs_size))
    return linear.Problem(
        env=env,
        features=fine_columns,
        permanent_features=ptq.ColumnFeatures(range(coarse.size)),
        transient_features=fine_columns,
        gamma=c.gamma,
    )


def experiment(c: Config, out: Path) -> dict[str, Any]:
    grid = problem(c)
    transitions, rewards = grid.env.matrices()
    true_values = ptq.theory.exact_values(transitions, rewards, c.gamma)
    visits = ptq.theory.visit_distribution(transitions, grid.env.start, grid.env.terminal)

    def score(method: str, episodes: dict[str, np.ndarray]) -> np.ndarray:
        table = np.concatenate(grid.tables(method), axis=2)[0].astype(np.float64)
        weights = np.concatenate([episodes["theta"], episodes["w"]], axis=4)[:, :, :, 0]
        tasks = episodes["task"][0, 0]
        with np.errstate(invalid="ignore"):  # Weights that have diverged.
            return np.stack(
                [
                    ptq.analysis.rmsve(w @ table.T, true_values[tasks], visits[tasks])
                    for w in weights
                ]
            )

    methods, values = linear.run_methods(c, grid, score, minimise=True)
    turn, since = np.divmod(np.arange(c.episodes), c.episodes_per_task)
    windows = {
        "first_five_episodes_of_a_new_task": (since < 5) & (turn > 0) & (turn < len(rewards)),
        "first_five_episodes_of_a_returning_task": (since < 5) & (turn >= len(rewards)),
    }
    reached = {name: window for name, window in windows.items() if window.any()}
    summary = report(c, methods, "RMSVE", reached, out)
    _draw_values(c, grid.env, true_values, values, out)
    return summary


def _draw_values(
    c: Config,
    env: ptq.envs.FiniteTasks,
    true_values: np.ndarray,
    values: dict[str, np.ndarray],
    out: Path,
) -> None:
    last = last_visits(c, num_tasks=len(true_values))
    permanent = values["theta"][list(last.values()), :, 0]
    transient = values["w"][list(last.values()), :, 0]
    rows = {
        "True": true_values[list(last)],
        "Permanent": permanent,
        "Transient": transient,
        "Their sum": permanent + transient,
    }
    maps = {
        title: np.where(env.terminal, np.nan, row).reshape(-1, 5, 5) for title, row in rows.items()
    }
    columns = [f"Task {task + 1}, episode {episode + 1}" for task, episode in last.items()]
    figure = plot_heatmaps(maps, columns, "column", "row")
    figure.suptitle("State values of pt-separate, mean over seeds. Terminal states are grey.")
    figure.savefig(out / "values.png")


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error():
        c = cli.parse(Config, "linear_prediction", args)
        cli.experiment(c, "linear_prediction", experiment)


if __name__ == "__main__":
    main()
