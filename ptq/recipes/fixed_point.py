"""Watch sampled two-timescale learning close in on the fixed point of Theorem 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

import ptq
from ptq._core.deferred import optax
from ptq.analysis.convergence import write_convergence
from ptq.catalog import linear
from ptq.cli import cli
from ptq.cli.config import RecipeConfig
from ptq.cli.numbers import Bounds, Count, Fraction, Rate

__all__ = ["Config", "main"]

_Small = Annotated[int, Bounds(1, 64)]


@dataclass(frozen=True, kw_only=True)
class Config(RecipeConfig):
    """Learn random Markov reward processes, drawn independently, with both rates falling as the
    theorem asks. Each task has its own transient weights, and none are decayed."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": {"draws": 500}}

    num_seeds: linear.Seeds = 30
    """Runs on the one problem that --seed makes."""
    draws: Count = 3000
    """How many times a task is drawn."""
    steps_per_draw: Count = 100
    """Steps in a task before the next is drawn."""
    num_tasks: _Small = 3
    """Tasks in the problem."""
    num_states: _Small = 8
    """States in each task."""
    permanent_features: _Small = 2
    """Random permanent features."""
    transient_features: _Small = 4
    """Random transient features, unrelated to the permanent ones."""
    gamma: Annotated[float, Bounds(0.0, 0.99999)] = 0.7
    """The discount."""
    transient_lr: Rate = 0.05
    """The transient rate at first."""
    transient_power: Fraction = 0.65
    """The power of time by which it falls."""
    permanent_lr: Rate = 0.01
    """The permanent rate at first."""
    permanent_power: Fraction = 0.85
    """The power of time by which it falls. The theorem needs it larger than the transient's."""
    lr_horizon: Count = 2000
    """Steps after which the rates start to fall."""

    def check(self) -> None:
        _problem(self)  # The theory refuses a problem with no single fixed point.


def _problem(c: Config) -> tuple[ptq.envs.FiniteTasks, ptq.theory.FixedPoint]:
    rng = np.random.default_rng(c.seed)
    transitions = rng.dirichlet(np.ones(c.num_states), (c.num_tasks, c.num_states))
    rewards = rng.normal(size=c.num_states) + rng.normal(size=(c.num_tasks, c.num_states))
    phi = rng.normal(size=(c.num_states, c.permanent_features)) / np.sqrt(c.permanent_features)
    z = rng.normal(size=(c.num_states, c.transient_features)) / np.sqrt(c.transient_features)
    task_probs = rng.dirichlet(np.full(c.num_tasks, 10))
    weights = ptq.theory.stationary_distribution(transitions)
    # An observation is φ(s), then z(s) in the current task's block of columns.
    observations = np.stack([np.hstack([phi, np.kron(task, z)]) for task in np.eye(c.num_tasks)])
    env = ptq.envs.FiniteTasks(
        transitions[:, :, None],
        rewards[:, :, None, None],
        observations,
        start=weights,
        episodes_per_task=1,
        time_limit=c.steps_per_draw,
        task_probs=task_probs,
    )
    return env, ptq.theory.fixed_point(phi, z, transitions, rewards, weights, task_probs, c.gamma)


def experiment(c: Config, out: Path) -> dict[str, Any]:
    env, target = _problem(c)
    permanent_lr = ptq.PowerSchedule(c.permanent_lr, horizon=c.lr_horizon, power=c.permanent_power)
    transient_lr = ptq.PowerSchedule(c.transient_lr, horizon=c.lr_horizon, power=c.transient_power)
    optimizer = ptq.Optimizer(optax.sgd(1.0), permanent_lr)
    phi = ptq.ColumnFeatures(range(c.permanent_features))
    z = ptq.ColumnFeatures(range(c.permanent_features, env.obs_size))
    agent = ptq.PTQ(
        permanent=ptq.LinearPermanent(phi),
        transient=ptq.LinearTransient(z),
        consolidation=ptq.Consolidation(optimizer, period=1, minibatches=1, decay=1),
        transient_lr=transient_lr,
        gamma=c.gamma,
    )
    runs = ptq.sweep(
        lambda: agent,
        env,
        {},
        seeds=range(c.seed, c.seed + c.num_seeds),
        episodes=c.draws,
        measure=linear.weights,
        max_steps=c.draws * c.steps_per_draw,
    ).episodes
    learned = {name: runs[name][0, :, :, 0] for name in target._fields}
    if not all(np.isfinite(weights).all() for weights in learned.values()):
        raise ptq.RunError("the weights turned non-finite: lower --transient-lr or --permanent-lr")
    steps = c.steps_per_draw * np.arange(1, c.draws + 1)
    summary = write_convergence(steps, learned, target._asdict(), out)
    for name, entry in summary.items():
        first = entry["distance_at_start"]
        last = entry["distance"]["mean"]
        print(
            f"Distance of {name} from its fixed point: {first:.3f} at first, "
            f"{last:.3f} after {steps[-1]:,} steps"
        )
    return summary


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error(args):
        c = cli.parse(Config, "fixed_point", args)
        cli.experiment(c, "fixed_point", experiment)


if __name__ == "__main__":
    main()
