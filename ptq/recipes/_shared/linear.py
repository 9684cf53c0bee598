"""The four methods of the linear experiments, and how they are swept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

import ptq
from ptq._core.deferred import jax
from ptq.analysis import comparison
from ptq.cli.config import RecipeConfig
from ptq.cli.numbers import Bounds, Count, Fraction
from ptq.system.machine import require_memory
from ptq.system.progress import notice

METHODS = ("td", "td-reset", "pt-shared", "pt-separate")
Rates = tuple[Annotated[float, Bounds(1e-12, 1e3)], ...]
Seeds = Annotated[int, Bounds(1, 100_000)]


@dataclass(frozen=True, kw_only=True)
class LinearConfig(RecipeConfig):
    """The settings that prediction and control share. The defaults are prediction's."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "quick": {"num_seeds": 5, "tuning_seeds": 3},
    }

    num_seeds: Seeds = 30
    """Seeds to report on. They follow the tuning seeds."""
    tuning_seeds: Seeds = 10
    """Seeds that pick each method's rates, counting from --seed."""
    episodes: Count = 1000
    """Episodes in a run."""
    episodes_per_task: Count = 100
    """Episodes between task switches."""
    gamma: Annotated[float, Bounds(0.0, 0.99999)] = 0.9
    """The discount."""
    td_lrs: Rates = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
    """Rates to try for td and td-reset."""
    transient_lrs: Rates = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4)
    """Transient rates to try for pt-shared and pt-separate."""
    permanent_lrs: Rates = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
    """Permanent rates to try with each transient rate."""

    def check(self) -> None:
        if self.episodes % self.episodes_per_task or self.episodes < 2 * self.episodes_per_task:
            raise ptq.ConfigError(
                f"--episodes ({self.episodes}) must be two or more whole tasks of "
                f"--episodes-per-task ({self.episodes_per_task})"
            )
        if self.seeds[-1] >= 2**32:
            raise ptq.ConfigError("--seed is too large: the last seed must be below 2^32")
        # Every episode's weights are kept, and scored on every state.
        runs = len(self.seeds) * max(len(self.rates(method)["transient_lr"]) for method in METHODS)
        kept = jax.ShapeDtypeStruct((runs, self.episodes, 32), np.float32)
        require_memory({"runs x --episodes": kept}, jax.devices("cpu")[0])

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.tuning_seeds + self.num_seeds)

    def rates(self, method: str) -> dict[str, np.ndarray]:
        """The grid that a method is swept over."""
        if method.startswith("td"):
            return {"transient_lr": np.array(self.td_lrs)}
        grid = np.array(list(itertools.product(self.transient_lrs, self.permanent_lrs)))
        return {"transient_lr": grid[:, 0], "permanent_lr": grid[:, 1]}


@dataclass(frozen=True)
class Problem:
    """An environment, with all its features and with the two sets that pt-separate uses."""

    env: ptq.envs.FiniteTasks
    features: ptq.AbstractFeatures
    permanent_features: ptq.AbstractFeatures
    transient_features: ptq.AbstractFeatures
    gamma: float
    epsilon: Fraction = 0.0

    def split(self, method: str) -> tuple[ptq.AbstractFeatures, ptq.AbstractFeatures]:
        """A method's permanent and transient features. TD is PTQ with no permanent ones."""
        if method == "pt-separate":
            return self.permanent_features, self.transient_features
        if method == "pt-shared":
            return self.features, self.features
        return ptq.ColumnFeatures(()), self.features

    def agent(self, method: str, transient_lr: Any, permanent_lr: Any = 0.0) -> ptq.PTQ:
        permanent_features, transient_features = self.split(method)
        decay = 1.0 if method == "td" else 0.0  # Only td keeps its weights at a switch.
        return ptq.PTQ(
            permanent=ptq.LinearPermanent(permanent_features, self.env.num_actions),
            transient=ptq.LinearTransient(transient_features, self.env.num_actions),
            consolidation=ptq.BoundaryConsolidation(permanent_lr, decay=decay),
            transient_lr=transient_lr,
            gamma=self.gamma,
            exploration=ptq.EpsilonGreedy(self.epsilon),
        )

    def sweep(self, method: str, config: LinearConfig) -> ptq.SweepResult:
        return ptq.sweep(
            functools.partial(self.agent, method),
            self.env,
            config.rates(method),
            seeds=config.seeds,
            episodes=config.episodes,
            measure=weights,
            max_steps=1e4 * config.episodes,
        )

    def tables(self, method: str) -> tuple[np.ndarray, ...]:
        """Φ and Z, as `[tasks, states, features]`."""
        observations = self.env.observations
        return tuple(np.asarray(jax.vmap(jax.vmap(f))(observations)) for f in self.split(method))


def weights(agent: ptq.PTQ) -> dict[str, Any]:
    parts: Any = agent
    return {"theta": parts.permanent.weights, "w": parts.transient.weights}


def run_methods(
    config: LinearConfig,
    problem: Problem,
    score: Callable[[str, dict[str, np.ndarray]], np.ndarray],
    minimise: bool,
) -> tuple[dict[str, comparison.Tuned], dict[str, np.ndarray]]:
    """Sweep and tune every method. Also returns pt-separate's mean values for the heatmaps.

    Those are `[episodes, states, actions]` for the permanent and for the transient part.
    """
    methods = {}
    values = {}
    for method in METHODS:
        notice(f"Sweeping {method}...")
        episodes = problem.sweep(method, config).episodes
        # Weights are [rates, seeds, episodes, actions, features]. Too high a rate diverges.
        finite = np.isfinite(episodes["w"]).all((3, 4)) & np.isfinite(episodes["theta"]).all((3, 4))
        scores = np.where(finite, score(method, episodes), np.nan)
        tuned = comparison.tune(method, config.rates(method), scores, config.tuning_seeds, minimise)
        methods[method] = tuned
        if method == "pt-separate":
            tasks = episodes["task"][0, 0]  # Every run meets the tasks in the same order.
            for name, table in zip(("theta", "w"), problem.tables(method), strict=True):
                mean = episodes[name][tuned.best, config.tuning_seeds :].mean(axis=0)
                values[name] = np.einsum("esf,eaf->esa", table[tasks], mean)
    return methods, values
