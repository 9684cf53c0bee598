"""The linear experiments' compiled sweeps beside a plain NumPy loop.

    python benchmarks/linear_speed.py --json linear_speed.json

The loop would take many minutes over a whole sweep, so it is timed on one seed of every setting
and scaled by the number of steps. The sweep is charged for all its time, but credited only with
the steps of the episodes asked for. Compilation is excluded.
"""

import json as json_format
import time
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from numpy_loop import NumpyLearner, play

from ptq.recipes import linear_control, linear_prediction
from ptq.recipes._shared import linear
from ptq.system import machine

TARGET = 50


def seconds(recipe: Any, method: str) -> tuple[float, float]:
    """How long a method's whole sweep takes when compiled, and in NumPy."""
    config = recipe.Config()
    problem: linear.Problem = recipe.problem(config)
    result = problem.sweep(method, config)
    tables = tuple(table.astype(float) for table in problem.tables(method))
    shape = problem.env.num_actions, tables[0].shape[2], tables[1].shape[2]
    began, steps = time.perf_counter(), 0
    for seed, rates in enumerate(zip(*config.rates(method).values(), strict=True)):
        learner = NumpyLearner(shape, config.gamma, float(method == "td"), *map(float, rates))
        with np.errstate(all="ignore"):  # Some rates diverge.
            steps += play(learner, problem.env, tables, problem.epsilon, config.episodes, seed)
    per_step = (time.perf_counter() - began) / steps
    return result.seconds, per_step * int(result.episodes["length"].sum())


def main(json: Path | None = None) -> None:
    """Time every method of both experiments.

    Args:
        json: Where to write the results.
    """
    machine.tune_xla()
    results = {}
    for name, recipe in (("prediction", linear_prediction), ("control", linear_control)):
        times = np.array([seconds(recipe, method) for method in linear.METHODS])
        for method, (ours, theirs) in zip(linear.METHODS, times, strict=True):
            print(f"  {method:<12}{ours:6.2f} s against {theirs:6.1f} s: {theirs / ours:.0f}x")
        ours, theirs = times.sum(axis=0)
        verdict = "met" if theirs / ours >= TARGET else "MISSED"
        print(f"{name}: {theirs / ours:.0f}x, target {TARGET}: {verdict}")
        results[name] = {"sweep_seconds": ours, "numpy_seconds": theirs, "ratio": theirs / ours}
    if json:
        json.write_text(json_format.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
