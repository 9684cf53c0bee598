"""From runs to what a report shows: for each method, a curve and some figures for each seed."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptq._core.errors import ConfigError
from ptq.analysis.continual import Turn, find_turns
from ptq.analysis.runs import Run
from ptq.analysis.statistics import window_means

_WINDOWS = 50
_EPISODES_PER_WINDOW = 20


@dataclass(frozen=True)
class Method:
    """The seeds of one method, cut to the steps that all of them have reached.

    In a task without episodes, `return` stands for the reward per step.

    Attributes:
        edges: The steps that bound the windows of the curves.
        curves: `return` and each achievement's rate, as `[seeds, windows]` means over episodes.
        metrics: The same for each column of `metrics.csv`.
        finals: `return` and the achievements over the last tenth of the steps, as `[seeds]`. NaN
            where no episode ended in it.
        overall: The same over all the steps.
        lives: `lifetime_reward`, and the `dormant` share over the last tenth, as `[seeds]`.
        turns: Each seed's turns, if the task changes.
        task: The `achievements`, `max_return` and `episodic` of the environment.
        left_out: The steps of each seed that stopped short of the others, by its number.
    """

    label: str
    seeds: list[int]
    finished: bool
    edges: np.ndarray
    curves: dict[str, np.ndarray]
    metrics: dict[str, np.ndarray]
    finals: dict[str, np.ndarray]
    overall: dict[str, np.ndarray]
    lives: dict[str, np.ndarray]
    turns: list[list[Turn]]
    task: dict[str, Any]
    left_out: dict[int, int]

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def figures(self, target: float) -> dict[str, np.ndarray]:
        """Each seed's figures. Steps are infinite where the curve never reaches `target`."""
        reached = self.curves["return"] >= target
        first = np.where(reached.any(axis=1), self.edges[1:][reached.argmax(axis=1)], math.inf)
        # A window whose return is unknown may have been the first to reach it.
        unknown = np.isnan(self.curves["return"]) & (self.edges[1:] < first[:, None])
        return {
            "final_return": self.finals["return"],
            "area_under_curve": self.curves["return"].mean(axis=1),
            "steps_to_target": np.where(unknown.any(axis=1), math.nan, first),
            "percent_of_maximum": 100
            * self.finals["return"]
            / (self.task["max_return"] or math.nan),
            "crafter_score": self._crafter_score(self.finals),
            "crafter_score_all_episodes": self._crafter_score(self.overall),
            **self.lives,
        }

    def _crafter_score(self, means: dict[str, np.ndarray]) -> np.ndarray:
        """exp(mean of ln(1 + rate in percent)) − 1, over the achievements."""
        rates = [100 * means[name] for name in self.task["achievements"]]
        if not rates:
            return np.full(len(self.seeds), math.nan)
        return np.expm1(np.log1p(rates).mean(axis=0))


class _Seed(NamedTuple):
    run: Run
    number: int
    steps: int
    episodes: dict[str, np.ndarray]
    metrics: dict[str, np.ndarray]


def measure(runs: Sequence[Run]) -> list[Method]:
    """A `Method` for each label.

    Empty runs, repeated seeds and seeds that stopped short are left out, with a warning.
    """
    methods = []
    with ThreadPoolExecutor(4) as pool:
        for label in dict.fromkeys(run.label for run in runs):
            own = [run for run in runs if run.label == label]
            seeds: dict[Any, _Seed] = {}
            for run, found in zip(own, pool.map(_read, own), strict=True):
                if not found:
                    warnings.warn(f"{run.path} has no episode yet, and is left out", stacklevel=2)
                for key, seed in found.items():
                    if key in seeds:
                        message = (
                            f"{run.path} repeats seed {seed.number} of {label}; it counts once"
                        )
                        warnings.warn(message, stacklevel=2)
                    seeds[key] = max(seeds.get(key, seed), seed, key=lambda seed: seed.steps)
            if seeds:
                methods.append(_method(own, sorted(seeds.values(), key=lambda seed: seed.number)))
    if not methods:
        raise ConfigError("no episode has ended in any of these runs yet")
    if len({method.task["episodic"] for method in methods}) > 1:
        raise ConfigError("some of these runs have episodes and some never end: report them apart")
    return methods


def default_target(methods: Sequence[Method]) -> float:
    """Halfway from the lowest mean at the start to the highest at the end, to two digits."""
    ends = np.array([method.curves["return"][:, [0, -1]].mean(axis=0) for method in methods])
    ends = ends[np.isfinite(ends).all(axis=1)]  # One method's unknown returns spoil no other's.
    if not len(ends):
        return math.nan
    return float(f"{(ends[:, 0].min() + ends[:, 1].max()) / 2:.2g}")


def _read(run: Run) -> dict[Any, _Seed]:
    """A run's seeds by number and key, which two runs share only if one repeats the other."""
    # Metrics first: a running job may add to either file, and episodes must cover their steps.
    metrics = run.read("metrics")
    episodes = run.read("episodes")
    if not run.task["episodic"]:
        if len(metrics) and "reward" not in metrics:
            raise ConfigError(f"{run.path / 'metrics.csv'} has no column reward")
        episodes = metrics.rename(columns={"reward": "return"})
    achievements = run.task["achievements"]
    names = ["step", "return", *achievements, *({"task"} & {*metrics})]
    missing = set(names) - set(episodes)
    if len(episodes) and missing:
        raise ConfigError(f"{run.path / 'episodes.csv'} has no column {min(missing)}")
    keys = run.stored["parts"].get("key", "").replace("] [", "]|[").split("|")
    first_seed = run.stored["config"].get("seed") or 0
    steps = int(max([*metrics["step"][-1:], *episodes["step"][-1:]], default=0))
    # Flags take a byte each, which keeps ten million episodes in well under a gigabyte. A column
    # with a blank cell is of floats, and stays so.
    flags = [name for name in achievements if len(episodes) and episodes[name].dtype.kind == "i"]
    seeds = {}
    for _, rows in episodes.groupby("seed"):
        number = int(rows["seed"].to_numpy()[0])
        own = metrics[metrics["seed"] == number]
        columns = {
            name: rows[name].to_numpy(np.int8 if name in flags else None, copy=True)
            for name in names
        }
        others = {str(name): np.asarray(own[name]) for name in own if name != "seed"}
        key = keys[(number - first_seed) % len(keys)]
        seeds[number, key] = _Seed(
            run=run, number=number, steps=steps, episodes=columns, metrics=others
        )
    return seeds


def _method(runs: Sequence[Run], found: list[_Seed]) -> Method:
    # Seeds that are still training will catch up, but one that has stopped would cut the others
    # short for good.
    floor = min((seed.steps for seed in found if not seed.run.stopped), default=0)
    seeds = [seed for seed in found if seed.steps >= floor]
    left_out = [seed for seed in found if seed.steps < floor]
    for seed in left_out:
        warnings.warn(
            f"{seed.run.path} stopped at step {seed.steps:,}, so seed {seed.number} is left out "
            f"of {seed.run.label}, whose other seeds have reached step {floor:,}",
            stacklevel=2,
        )
    dropped = {seed.run.path for seed in left_out}

    # A seed that has not ended an episode within the others' steps cannot be measured on them.
    steps = max(min(s.steps for s in seeds), max(int(s.episodes["step"][0]) for s in seeds))
    fewest = min(int((seed.episodes["step"] <= steps).sum()) for seed in seeds)
    episodic = runs[0].task["episodic"]
    turns = [find_turns(s.metrics, s.episodes if episodic else None, steps) for s in seeds]
    windows = fewest // _EPISODES_PER_WINDOW if episodic else fewest
    edges = np.linspace(0, steps, 1 + np.clip(windows, 1, max(_WINDOWS, 20 * len(turns[0]))))

    def stack(tables: list[dict[str, np.ndarray]], edges: np.ndarray) -> dict[str, np.ndarray]:
        means = [window_means(table, edges) for table in tables]
        names = [name for name in means[0] if all(name in row for row in means) and name != "task"]
        return {name: np.array([row[name] for row in means]) for name in names}

    episodes = [seed.episodes for seed in seeds]

    def means_after(start: int) -> dict[str, np.ndarray]:
        window = np.array([start, steps])
        return {name: means[:, 0] for name, means in stack(episodes, window).items()}

    lives = [_life(seed.metrics, steps) for seed in seeds]
    return Method(
        label=runs[0].label,
        seeds=[seed.number for seed in seeds],
        finished=all(run.finished for run in runs if run.path not in dropped),
        edges=edges,
        curves=stack(episodes, edges),
        metrics=stack([seed.metrics for seed in seeds], edges),
        finals=means_after(steps * 9 // 10),
        overall=means_after(0),
        lives={name: np.array([life[name] for life in lives]) for name in lives[0]},
        turns=turns,
        task=runs[0].task,
        left_out={seed.number: seed.steps for seed in left_out},
    )


def _life(metrics: dict[str, np.ndarray], steps: int) -> dict[str, float]:
    """Rows of metrics may cover unequal numbers of steps, so each is weighted by its own."""

    def mean(name: str, after: int) -> float:
        spans = np.diff(np.clip(metrics["step"], after, steps), prepend=after)
        return spans @ metrics[name] / spans.sum() if name in metrics and spans.any() else math.nan

    return {"lifetime_reward": mean("reward", 0), "dormant": mean("dormant", steps * 9 // 10)}
