"""Control a chain whose better end changes, with linear features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

import ptq
from ptq.analysis.comparison import after_switches
from ptq.catalog import linear
from ptq.catalog.linear_report import draw_values, report
from ptq.cli import cli
from ptq.cli.numbers import Bounds, Count, Fraction

__all__ = ["Config", "main"]

_ADAPTED = 0.9  # The return that counts as re-adapted. The ends give rewards of 1 and 0.1.


@dataclass(frozen=True, kw_only=True)
class Config(linear.LinearConfig):
    """The paper's control experiment: Q-learning (td), the same with reset, and PTQ with shared and
    with separate features, each tuned on some seeds and reported on others."""

    episodes: Count = 300
    """Episodes in a run."""
    episodes_per_task: Count = 50
    """Episodes between task switches."""
    gamma: Annotated[float, Bounds(0.0, 0.99999)] = 0.99
    """The discount."""
    td_lrs: linear.Rates = (0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
    """Rates to try for td and td-reset."""
    transient_lrs: linear.Rates = (0.5, 0.3, 0.1, 0.03, 0.01)
    """Transient rates to try for pt-shared and pt-separate."""
    permanent_lrs: linear.Rates = (0.03, 0.01, 0.003, 0.001, 0.0003)
    """Permanent rates to try with each transient rate."""
    epsilon: Fraction = 0.1
    """The chance of a random action."""
    look: Literal["rainbow", "gradient"] = "rainbow"
    """The states' colours and light, which the paper does not give."""


def problem(c: Config) -> linear.Problem:
    learners = linear.four_methods(
        features=ptq.ColumnFeatures(range(4)),
        permanent=ptq.ColumnFeatures(range(3)),  # A state's colour.
        transient=ptq.ColumnFeatures([3]),  # Its light.
    )
    env = ptq.envs.chain(c.episodes_per_task, c.look)
    return linear.Problem(env=env, learners=learners, gamma=c.gamma, epsilon=c.epsilon)


def experiment(c: Config, out: Path) -> dict[str, Any]:
    chain = problem(c)
    methods, runs = linear.run_methods(c, chain, lambda _, runs: runs["return"], minimise=False)
    turn, since = np.divmod(np.arange(c.episodes), c.episodes_per_task)
    windows = {
        "first_task": turn == 0,
        "first_five_episodes_after_a_switch": (turn > 0) & (since < 5),
        "episodes_6_to_10_after_a_switch": (turn > 0) & (since >= 5) & (since < 10),
    }
    reached = {name: window for name, window in windows.items() if window.any()}
    summary = report(c, methods, "Return", reached, out)
    for name, method in methods.items():
        adapted = after_switches(method.curves, c.episodes_per_task).mean(axis=0) >= _ADAPTED
        needed = int(np.argmax(adapted)) if adapted.any() else None
        summary["methods"][name]["episodes_to_readapt"] = needed
        print(f"{name}: episodes after a switch before a mean return of {_ADAPTED}:", needed)

    _draw_values(c, chain, runs["pt-separate"], out)
    return summary


def _draw_values(c: Config, chain: linear.Problem, runs: linear.Episodes, out: Path) -> None:
    env = chain.env
    optimal = ptq.theory.optimal_action_values(env.transitions, env.expected_rewards, c.gamma)
    figure = draw_values(
        c,
        true_values=optimal.transpose(0, 2, 1),
        parts=linear.values_of(chain.learners["pt-separate"], runs, env.observations[0]),
        as_maps=lambda values: np.where(env.terminal, np.nan, values),
        axis_names=("state", "action"),
    )
    figure.axes[0].set_yticks([0, 1], ["left", "right"])
    figure.savefig(out / "values.png")


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error(args):
        c = cli.parse(Config, "linear_control", args)
        cli.experiment(c, "linear_control", experiment)


if __name__ == "__main__":
    main()
