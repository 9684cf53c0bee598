"""The linear experiments' compiled sweeps beside a plain NumPy loop.

    python benchmarks/linear_speed.py --json linear_speed.json

The loop would take many minutes over a whole sweep, so it is timed on one seed of every setting
and scaled by the number of steps. The sweep is charged for all its time, but credited only with
the steps of the episodes asked for. Compilation is excluded.
"""

import functools
import json as json_format
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import runtime
import tyro
from numpy_loop import NumpyLearner, play

import ptq
from ptq.recipes import linear_control, linear_prediction

TARGET = 50
METHODS = ("td", "td-reset", "pt-shared", "pt-separate")


class Experiment(NamedTuple):
    """One of the two recipes' experiments, with its default settings."""

    config: linear_prediction.Config | linear_control.Config
    env: ptq.envs.FiniteTasks
    shared: ptq.AbstractFeatures  # For every method but pt-separate, which has the next two.
    permanent: ptq.AbstractFeatures
    transient: ptq.AbstractFeatures
    epsilon: float

    def features(self, method: str) -> tuple[ptq.AbstractFeatures, ptq.AbstractFeatures]:
        """A method's permanent and transient features. TD is PTQ with no permanent ones."""
        if method == "pt-separate":
            return self.permanent, self.transient
        if method == "pt-shared":
            return self.shared, self.shared
        return ptq.ColumnFeatures(()), self.shared


def prediction() -> Experiment:
    config = linear_prediction.Config()
    coarse = ptq.FourierFeatures(2, config.permanent_order)
    fine = ptq.FourierFeatures(2, config.order)
    env = ptq.envs.gridworld(config.episodes_per_task).under().seen_through(coarse, fine)
    fine_columns = ptq.ColumnFeatures(range(coarse.size, env.obs_size))
    return Experiment(
        config=config,
        env=env,
        shared=fine_columns,
        permanent=ptq.ColumnFeatures(range(coarse.size)),
        transient=fine_columns,
        epsilon=0.0,
    )


def control() -> Experiment:
    config = linear_control.Config()
    return Experiment(
        config=config,
        env=ptq.envs.chain(config.episodes_per_task, config.look),
        shared=ptq.ColumnFeatures(range(4)),
        permanent=ptq.ColumnFeatures(range(3)),  # The colour.
        transient=ptq.ColumnFeatures([3]),  # The light.
        epsilon=config.epsilon,
    )


def decay_of(method: str) -> float:
    """Only plain TD keeps its weights when the task changes."""
    return 1.0 if method == "td" else 0.0


def make_agent(
    experiment: Experiment, method: str, transient_lr: Any, permanent_lr: Any = 0.0
) -> ptq.PTQ:
    permanent_features, transient_features = experiment.features(method)
    return ptq.PTQ(
        permanent=ptq.LinearPermanent(permanent_features, experiment.env.num_actions),
        transient=ptq.LinearTransient(transient_features, experiment.env.num_actions),
        consolidation=ptq.BoundaryConsolidation(permanent_lr, decay=decay_of(method)),
        transient_lr=transient_lr,
        gamma=experiment.config.gamma,
        exploration=ptq.EpsilonGreedy(experiment.epsilon),
    )


def weights(agent: Any) -> dict[str, jax.Array]:
    """The recipes record these after each episode, so the sweep is charged for that too."""
    return {"theta": agent.permanent.weights, "w": agent.transient.weights}


def compiled_sweep(experiment: Experiment, method: str) -> ptq.SweepResult:
    config = experiment.config
    return ptq.sweep(
        functools.partial(make_agent, experiment, method),
        experiment.env,
        config.rates(method),
        seeds=config.seeds,
        episodes=config.episodes,
        measure=weights,
        max_steps=1e4 * config.episodes,
    )


def numpy_seconds_per_step(experiment: Experiment, method: str) -> float:
    """The NumPy loop's time for a step, over one run of every setting."""
    config = experiment.config
    env = experiment.env
    # Each is `[tasks, states, features]`.
    phi, z = (
        np.asarray(jax.vmap(jax.vmap(features))(env.observations), float)
        for features in experiment.features(method)
    )
    rates = config.rates(method)
    transient_lrs = rates["transient_lr"]
    permanent_lrs = rates.get("permanent_lr", np.zeros_like(transient_lrs))

    began = time.perf_counter()
    steps = 0
    for index in range(len(transient_lrs)):
        learner = NumpyLearner(
            shape=(env.num_actions, phi.shape[2], z.shape[2]),
            gamma=config.gamma,
            decay=decay_of(method),
            transient_lr=float(transient_lrs[index]),
            permanent_lr=float(permanent_lrs[index]),
        )
        with np.errstate(all="ignore"):  # Some rates diverge.
            steps += play(
                learner, env, (phi, z), experiment.epsilon, episodes=config.episodes, seed=index
            )
    return (time.perf_counter() - began) / steps


def compare(name: str, experiment: Experiment) -> dict[str, float]:
    """Print and return how long all the sweeps take when compiled, and in NumPy."""
    sweep_seconds = 0.0
    numpy_seconds = 0.0
    for method in METHODS:
        result = compiled_sweep(experiment, method)
        steps = int(result.episodes["length"].sum())
        ours = result.seconds
        theirs = numpy_seconds_per_step(experiment, method) * steps
        print(f"  {method:<12}{ours:6.2f} s against {theirs:6.1f} s: {theirs / ours:.0f}x")
        sweep_seconds += ours
        numpy_seconds += theirs
    ratio = numpy_seconds / sweep_seconds
    verdict = "met" if ratio >= TARGET else "MISSED"
    print(f"{name}: {ratio:.0f}x, target {TARGET}: {verdict}")
    return {"sweep_seconds": sweep_seconds, "numpy_seconds": numpy_seconds, "ratio": ratio}


def main(json: Path | None = None) -> None:
    """Time every method of both experiments.

    Args:
        json: Where to write the results.
    """
    runtime.tune_xla()
    experiments = {"prediction": prediction(), "control": control()}
    results = {name: compare(name, experiment) for name, experiment in experiments.items()}
    if json:
        json.write_text(json_format.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
