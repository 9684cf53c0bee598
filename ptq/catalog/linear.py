"""The methods of the linear experiments, and how they are swept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

import ptq
from ptq._core.deferred import jax
from ptq.analysis import comparison
from ptq.cli.config import RecipeConfig
from ptq.cli.numbers import Bounds, Count, Fraction
from ptq.system.memory import require_memory
from ptq.system.progress import notice

Rates = tuple[Annotated[float, Bounds(1e-12, 1e3)], ...]
Seeds = Annotated[int, Bounds(1, 100_000)]
Episodes = dict[str, np.ndarray]  # A sweep's columns for one setting, as `[seeds, episodes, ...]`.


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
        settings = max(len(self.td_lrs), len(self.transient_lrs) * len(self.permanent_lrs))
        runs = len(self.seeds) * settings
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


class Learner(NamedTuple):
    """A method: PTQ with linear parts. TD is PTQ with no permanent features.

    Attributes:
        permanent: The permanent's features.
        transient: The transient's.
        decay: The factor applied to the transient's weights at a task boundary.
    """

    permanent: ptq.AbstractFeatures
    transient: ptq.AbstractFeatures
    decay: float

    def tables(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        """Φ and Z, as `[states, features]`, from the `[states, obs]` observations."""
        permanent = np.asarray(jax.vmap(self.permanent)(observations), np.float64)
        transient = np.asarray(jax.vmap(self.transient)(observations), np.float64)
        return permanent, transient


def td(features: ptq.AbstractFeatures, reset: bool = False) -> Learner:
    return Learner(ptq.ColumnFeatures(()), features, decay=0.0 if reset else 1.0)


def four_methods(
    features: ptq.AbstractFeatures,
    permanent: ptq.AbstractFeatures,
    transient: ptq.AbstractFeatures,
) -> dict[str, Learner]:
    """The paper's comparison. Only `pt-separate` has features of its own for each part."""
    return {
        "td": td(features),
        "td-reset": td(features, reset=True),
        "pt-shared": Learner(features, features, decay=0.0),
        "pt-separate": Learner(permanent, transient, decay=0.0),
    }


@dataclass(frozen=True)
class Problem:
    """An environment, and the methods that are compared in it."""

    env: Any
    learners: dict[str, Learner]
    gamma: float
    epsilon: Fraction = 0.0

    def agent(self, method: str, transient_lr: Any, permanent_lr: Any = 0.0) -> ptq.PTQ:
        learner = self.learners[method]
        return ptq.PTQ(
            permanent=ptq.LinearPermanent(learner.permanent, self.env.num_actions),
            transient=ptq.LinearTransient(learner.transient, self.env.num_actions),
            consolidation=ptq.BoundaryConsolidation(permanent_lr, decay=learner.decay),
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


def weights(agent: ptq.PTQ) -> dict[str, Any]:
    parts: Any = agent
    return {"theta": parts.permanent.weights, "w": parts.transient.weights}


def run_methods(
    config: LinearConfig,
    problem: Problem,
    score: Callable[[str, Episodes], np.ndarray],
    minimise: bool,
) -> tuple[dict[str, comparison.Tuned], dict[str, Episodes]]:
    """Sweep and tune every method. `score` gives `[seeds, episodes]` for one setting's runs.

    Also returns each method's runs at its best setting, on the reported seeds.
    """
    methods = {}
    best_runs = {}
    for method in problem.learners:
        notice(f"Sweeping {method}...")
        swept = problem.sweep(method, config).episodes
        by_setting = [_indexed(swept, index) for index in range(len(swept["w"]))]
        scores = np.stack([_unless_diverged(score(method, runs), runs) for runs in by_setting])
        tuned = comparison.tune(method, config.rates(method), scores, config.tuning_seeds, minimise)
        methods[method] = tuned
        best_runs[method] = _indexed(by_setting[tuned.best], slice(config.tuning_seeds, None))
    return methods, best_runs


def values_of(learner: Learner, runs: Episodes, observations: Any) -> tuple[np.ndarray, np.ndarray]:
    """The permanent's and the transient's values, as `[seeds, episodes, actions, states]`."""
    permanent, transient = learner.tables(observations)
    with np.errstate(invalid="ignore"):  # Weights that have diverged.
        return runs["theta"] @ permanent.T, runs["w"] @ transient.T


def _indexed(episodes: Episodes, index: int | slice) -> Episodes:
    return {name: column[index] for name, column in episodes.items()}


def _unless_diverged(scores: np.ndarray, runs: Episodes) -> np.ndarray:
    finite = np.isfinite(runs["w"]).all(axis=(2, 3)) & np.isfinite(runs["theta"]).all(axis=(2, 3))
    return np.where(finite, scores, np.nan)
