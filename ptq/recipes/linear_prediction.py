"""Predict values that change with the task, on a gridworld or a chain, with linear features."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

import ptq
from ptq.catalog import linear
from ptq.catalog.linear_report import draw_values, report
from ptq.cli import cli
from ptq.cli.numbers import Bounds

__all__ = ["Config", "main"]

_Order = Annotated[int, Bounds(0, 4)]  # Five points a side tell no higher orders apart.
_CHAIN = {"episodes": 750, "episodes_per_task": 75}


@dataclass(frozen=True, kw_only=True)
class Config(linear.LinearConfig):
    """The paper's prediction experiments: TD baselines, and PT-TD with shared and with separate
    features, each tuned on some seeds and reported on others."""

    selectors = ("task",)

    task: Literal["grid", "chain"] = "grid"
    """The 5x5 gridworld, or the chain of 20 states, which has 750 episodes in tasks of 75."""
    order: _Order = 2
    """For the grid: order of the Fourier basis of every learner but pt-separate's permanent."""
    permanent_order: _Order = 1
    """For the grid: order of the Fourier basis of pt-separate's permanent."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        of_task = _CHAIN if chosen.get("task") == "chain" else {}
        return of_task | super().defaults(chosen)

    def check(self) -> None:
        super().check()
        has_orders = (self.order, self.permanent_order) != (Config.order, Config.permanent_order)
        if self.task == "chain" and has_orders:
            raise ptq.ConfigError("--order and --permanent-order are for --task grid")


class Truth(NamedTuple):
    """What predictions are scored against.

    Attributes:
        observations: `[states, obs]`.
        visits: The weight of each state in an error, which is the same in every task.
        mean_values: `[states]` values of the average task.
        of_runs: Gives `[seeds, tasks, states]` true values, and each episode's index among them.
    """

    observations: Any
    visits: np.ndarray
    mean_values: np.ndarray
    of_runs: Callable[[linear.Episodes], tuple[np.ndarray, np.ndarray]]


def grid(c: Config) -> tuple[linear.Problem, Truth]:
    coarse = ptq.FourierFeatures(2, c.permanent_order)
    fine = ptq.FourierFeatures(2, c.order)
    env = ptq.envs.gridworld(c.episodes_per_task).under().seen_through(coarse, fine)
    fine_columns = ptq.ColumnFeatures(range(coarse.size, env.obs_size))
    learners = linear.four_methods(
        features=fine_columns,
        permanent=ptq.ColumnFeatures(range(coarse.size)),
        transient=fine_columns,
    )
    transitions, rewards = env.matrices()
    values = ptq.theory.exact_values(transitions, rewards, c.gamma)
    truth = Truth(
        observations=env.observations[0],
        visits=ptq.theory.visit_distribution(transitions, env.start, env.terminal)[0],
        mean_values=values.mean(axis=0),
        of_runs=lambda runs: (values[None], runs["task"][0]),
    )
    return linear.Problem(env=env, learners=learners, gamma=c.gamma), truth


def chain(c: Config) -> tuple[linear.Problem, Truth]:
    env = ptq.envs.FourierChain(c.episodes_per_task, gamma=c.gamma)
    first_order = ptq.ColumnFeatures([0])
    both = ptq.ColumnFeatures([0, 1])
    learners = {
        "td-first-order": linear.td(first_order),
        "td-third-order": linear.td(ptq.ColumnFeatures([1])),
        "td": linear.td(both),
        "pt-shared": linear.Learner(both, both, decay=0.0),
        "pt-separate": linear.Learner(first_order, both, decay=0.0),
    }
    first, third = np.asarray(env.features, np.float64).T

    def of_runs(runs: linear.Episodes) -> tuple[np.ndarray, np.ndarray]:
        weights = runs["weight"][:, :: c.episodes_per_task, None]
        return first + weights * third, np.arange(c.episodes) // c.episodes_per_task

    visits = np.full(env.num_states, 1 / env.num_states)
    truth = Truth(observations=env.features, visits=visits, mean_values=first, of_runs=of_runs)
    return linear.Problem(env=env, learners=learners, gamma=c.gamma), truth


def experiment(c: Config, out: Path) -> dict[str, Any]:
    problem, truth = grid(c) if c.task == "grid" else chain(c)

    def present_error(method: str, runs: linear.Episodes) -> np.ndarray:
        permanent, transient = linear.values_of(problem.learners[method], runs, truth.observations)
        values, tasks = truth.of_runs(runs)
        with np.errstate(invalid="ignore"):  # Weights that have diverged.
            predicted = (permanent + transient)[:, :, 0]
        return ptq.analysis.rmsve(predicted, values[:, tasks], truth.visits)

    methods, runs = linear.run_methods(c, problem, present_error, minimise=True)
    retention: dict[str, dict[str, np.ndarray]] = {"other_tasks": {}, "average_task": {}}
    for method, learner in problem.learners.items():
        others, average = _retention_errors(learner, runs[method], truth)
        retention["other_tasks"][method] = others
        retention["average_task"][method] = average

    turn, since = np.divmod(np.arange(c.episodes), c.episodes_per_task)
    _, tasks = truth.of_runs(runs["td"])
    is_new = tasks == turn  # Tasks are numbered as they are first met.
    windows = {
        "first_five_episodes_of_a_new_task": (since < 5) & (turn > 0) & is_new,
        "first_five_episodes_of_a_returning_task": (since < 5) & ~is_new,
    }
    reached = {name: window for name, window in windows.items() if window.any()}
    summary = report(c, methods, "RMSVE", reached, out, retention)
    if c.task == "grid":
        _draw_grid(c, problem, truth, runs["pt-separate"], out)
    return summary


def _retention_errors(
    learner: linear.Learner, runs: linear.Episodes, truth: Truth
) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's mean RMSVE on the tasks that are not the present one, and on the average task.

    A permanent-transient method is scored by its permanent part, and TD by its only weights.
    """
    permanent, transient = linear.values_of(learner, runs, truth.observations)
    kept = (permanent if learner.permanent.size else transient)[:, :, 0]
    values, tasks = truth.of_runs(runs)
    on_each = ptq.analysis.rmsve(kept[:, :, None], values[:, None], truth.visits)
    is_other = np.arange(values.shape[1]) != tasks[:, None]  # [episodes, tasks]
    on_average = ptq.analysis.rmsve(kept, truth.mean_values, truth.visits)
    return on_each[:, is_other].mean(axis=1), on_average.mean(axis=1)


def _draw_grid(
    c: Config, problem: linear.Problem, truth: Truth, runs: linear.Episodes, out: Path
) -> None:
    values, _ = truth.of_runs(runs)
    figure = draw_values(
        c,
        true_values=values[0][:, None],
        parts=linear.values_of(problem.learners["pt-separate"], runs, truth.observations),
        as_maps=lambda values: np.where(problem.env.terminal, np.nan, values).reshape(-1, 5, 5),
        axis_names=("column", "row"),
    )
    figure.savefig(out / "values.png")


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error(args):
        c = cli.parse(Config, "linear_prediction", args)
        cli.experiment(c, "linear_prediction", experiment)


if __name__ == "__main__":
    main()
