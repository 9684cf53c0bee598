"""Predict values on a gridworld whose rewards change, with linear features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import ptq
from ptq.analysis.plots import plot_heatmaps
from ptq.cli import cli
from ptq.cli.config import Bounds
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
    coarse, fine = ptq.FourierFeatures(2, c.permanent_order), ptq.FourierFeatures(2, c.order)
    env = ptq.envs.gridworld(c.episodes_per_task).under().seen_through(coarse, fine)
    phi = ptq.ColumnFeatures(range(coarse.size))
    z = ptq.ColumnFeatures(range(coarse.size, env.obs_size))
    return linear.Problem(env, z, phi, z, c.gamma)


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
    summary = report(c, methods, "RMSVE", {k: v for k, v in windows.items() if v.any()}, out)

    last = last_visits(c, len(rewards))
    permanent, transient = (values[name][list(last.values()), :, 0] for name in ("theta", "w"))
    rows = {"True": true_values[list(last)], "Permanent": permanent, "Transient": transient}
    rows["Their sum"] = permanent + transient
    maps = {k: np.where(grid.env.terminal, np.nan, v).reshape(-1, 5, 5) for k, v in rows.items()}
    columns = [f"Task {task + 1}, episode {episode + 1}" for task, episode in last.items()]
    figure = plot_heatmaps(maps, columns, "column", "row")
    figure.suptitle("State values of pt-separate, mean over seeds. Terminal states are grey.")
    figure.savefig(out / "values.png")
    return summary


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error():
        cli.experiment(
            cli.parse(Config, "linear_prediction", args), "linear_prediction", experiment
        )


if __name__ == "__main__":
    main()
