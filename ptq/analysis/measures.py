"""From runs to what a report shows: for each method, a curve and some figures for each seed."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptq._core.errors import ConfigError
from ptq.analysis import drift, regimes, transfer
from ptq.analysis.continual import Turn, find_turns
from ptq.analysis.protocols import METRICS, published_metric
from ptq.analysis.runs import Run
from ptq.analysis.statistics import window_means
from ptq.analysis.switches import Sightings, Span, find_spans, turn_steps_of
from ptq.analysis.transfer import Tests

_WINDOWS = 50  # The most in a curve, unless its phases need more.
_WINDOWS_PER_TURN = 20
_EPISODES_PER_WINDOW = 20  # The fewest, on average.
_FINE_WINDOWS = 400
_READING_THREADS = 4

_Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Method:
    """The seeds of one method, cut to the steps that all of them have reached.

    In a task without episodes, `return` stands for the reward per step.

    Attributes:
        label: What the report calls the method.
        seeds: The seeds' numbers.
        finished: All the runs that count have finished.
        edges: The steps that bound the windows of the curves.
        curves: `return` and each achievement's rate, as `[seeds, windows]` means over episodes.
        metrics: The same for each column of `metrics.csv`.
        fine_metrics: Those in shorter windows, whose mean `step` they hold too.
        finals: `return` and the achievements over the last tenth of the steps, as `[seeds]`. NaN
            where no episode ended in it.
        overall: The same over all the steps.
        lives: `lifetime_reward`, the `dormant` share and the mean |Q_P| over the last tenth, and
            the returns after a switch of regime or under a drift, as `[seeds]`.
        turns: Each seed's phases, if the task changes.
        after_switches: If regimes change, `[seeds, windows]` returns after a switch to one that is
            `new`, and to one that is `known`.
        task: The `achievements`, `max_return` and `episodic` of the environment.
        left_out: The steps of each seed that stopped short of the others, by its number.
        tests: Each seed's evaluations on every task, if it had any.
        scratch: For each seed, by task, the evaluations of a run on that task alone.
        by_level: If a parameter drifts, `[seeds, 2, levels]` of its mean values and the returns.
        tuning: The budget of the search that chose its settings, if one is recorded.
        parts: What its agent and environment were built with.
    """

    label: str
    seeds: list[int]
    finished: bool
    edges: np.ndarray
    curves: dict[str, np.ndarray]
    metrics: dict[str, np.ndarray]
    fine_metrics: dict[str, np.ndarray]
    finals: dict[str, np.ndarray]
    overall: dict[str, np.ndarray]
    lives: dict[str, np.ndarray]
    turns: list[list[Turn]]
    after_switches: dict[str, np.ndarray]
    task: dict[str, Any]
    left_out: dict[int, int]
    tests: list[Tests | None]
    scratch: list[dict[int, Tests]]
    by_level: np.ndarray | None
    tuning: dict[str, Any] | None
    parts: dict[str, str]

    @property
    def steps(self) -> int:
        return int(self.edges[-1])

    @property
    def legend(self) -> str:
        noun = "seeds" if len(self.seeds) > 1 else "seed"
        return f"{self.label} ({len(self.seeds)} {noun})"

    @property
    def has_switches(self) -> bool:
        return any(len(turns) > 1 for turns in self.turns)

    @property
    def changes(self) -> bool:
        """Its world does, in any way."""
        return self.has_switches or bool(self.after_switches) or self.by_level is not None

    @property
    def centres(self) -> np.ndarray:
        """The middle of each window, in steps."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    def figures(self, target: float) -> dict[str, np.ndarray]:
        """Each seed's figures. Steps are infinite where the curve never reaches `target`."""
        final_return = self.finals["return"]
        max_return = self.task["max_return"] or math.nan
        unknown = np.full(len(self.seeds), math.nan)
        figures = {
            "final_return": final_return,
            "lifetime_return": self.overall["return"] if self.task["episodic"] else unknown,
            "area_under_curve": self.curves["return"].mean(axis=1),
            "steps_to_target": self._steps_to(target),
            "percent_of_maximum": 100 * final_return / max_return,
            "crafter_score": self._crafter_score(self.finals),
            "crafter_score_all_episodes": self._crafter_score(self.overall),
        }
        return figures | self.lives

    def _steps_to(self, target: float) -> np.ndarray:
        """The end of each seed's first window whose return is at least `target`."""
        returns = self.curves["return"]
        window_ends = self.edges[1:]
        reached = returns >= target
        steps = np.where(reached.any(axis=1), window_ends[reached.argmax(axis=1)], math.inf)
        # A window whose return is unknown may have been the first to reach it.
        unknown_before = np.isnan(returns) & (window_ends < steps[:, None])
        return np.where(unknown_before.any(axis=1), math.nan, steps)

    def _crafter_score(self, means: dict[str, np.ndarray]) -> np.ndarray:
        """exp(mean of ln(1 + rate in percent)) − 1, over the achievements."""
        rates = [100 * means[name] for name in self.task["achievements"]]
        # The score would count an achievement that costs as a success.
        if not rates or "CostlyAchievements" in self.parts.values():
            return np.full(len(self.seeds), math.nan)
        return np.expm1(np.log1p(rates).mean(axis=0))


class _Seed(NamedTuple):
    """One seed's logs. `steps` is how far its run has come."""

    run: Run
    number: int
    steps: int
    episodes: _Columns
    metrics: _Columns
    tests: Tests | None
    switches: Sightings
    tasks_seen: Sightings


def measure(runs: Sequence[Run], until: int | None = None) -> list[Method]:
    """A `Method` for each label, over at most `until` steps.

    Empty runs, repeated seeds and seeds that stopped short are left out, with a warning.
    """
    # A run from scratch serves its method, and is one itself only if that is not here.
    labels = {run.label for run in runs}
    scratch = [run for run in runs if run.scratch_for in labels]
    runs = [run for run in runs if run.scratch_for not in labels]
    methods = []
    with ThreadPoolExecutor(_READING_THREADS) as pool:
        for label in dict.fromkeys(run.label for run in runs):
            labelled = [run for run in runs if run.label == label]
            seeds = _distinct_seeds(labelled, pool)
            if seeds:
                alone = [run for run in scratch if run.scratch_for == label]
                methods.append(_method(labelled, seeds, alone, until))
    if not methods:
        raise ConfigError("no episode has ended in any of these runs yet")
    if len({method.task["episodic"] for method in methods}) > 1:
        raise ConfigError("some of these runs have episodes and some never end: report them apart")
    return methods


def at_equal_steps(runs: Sequence[Run], methods: list[Method]) -> list[Method]:
    """The methods, measured again over the steps that all have reached if those differ."""
    fewest = min(method.steps for method in methods)
    rounding = min(max(run.rollout_steps for run in runs), fewest / 100)
    if all(method.steps - fewest <= rounding for method in methods):
        return methods
    with warnings.catch_warnings(action="ignore"):  # The first reading gave them.
        return measure(runs, until=fewest)


def default_target(methods: Sequence[Method]) -> float:
    """Halfway from the lowest mean at the start to the highest at the end, to two digits."""
    ends = np.array([method.curves["return"][:, [0, -1]].mean(axis=0) for method in methods])
    ends = ends[np.isfinite(ends).all(axis=1)]  # One method's unknown returns spoil no other's.
    if not len(ends):
        return math.nan
    lowest_start = ends[:, 0].min()
    highest_end = ends[:, 1].max()
    halfway = (lowest_start + highest_end) / 2
    return float(f"{halfway:.2g}")


def _distinct_seeds(runs: Sequence[Run], pool: ThreadPoolExecutor) -> list[_Seed]:
    """The seeds of one method's runs, in order. Of a repeated one, the longest counts."""
    seeds: dict[tuple[int, str], _Seed] = {}
    for run, found in zip(runs, pool.map(_read, runs), strict=True):
        if not found:
            warnings.warn(f"{run.path} has no episode yet, and is left out", stacklevel=3)
        for identity, seed in found.items():
            earlier = seeds.get(identity)
            if earlier is not None:
                warnings.warn(
                    f"{run.path} repeats seed {seed.number} of {run.label}; it counts once",
                    stacklevel=3,
                )
            if earlier is None or seed.steps > earlier.steps:
                seeds[identity] = seed
    return sorted(seeds.values(), key=lambda seed: seed.number)


def _read(run: Run) -> dict[tuple[int, str], _Seed]:
    """A run's seeds by number and key, which two runs share only if one repeats the other."""
    # Metrics first: a running job may add to either file, and episodes must cover their steps.
    metrics = run.read("metrics")
    episodes = run.read("episodes")
    if not run.task["episodic"]:
        if len(metrics) and "reward" not in metrics:
            raise ConfigError(f"{run.path / 'metrics.csv'} has no column reward")
        episodes = metrics.rename(columns={"reward": "return"})

    achievements = run.task["achievements"]
    names = ["step", "return", *achievements]
    if "task" in metrics or "task" in episodes:
        names.append("task")
    if run.task["episodic"] and "since_switch" in episodes:
        names += [name for name in regimes.COLUMNS if name in episodes]
    if run.task["episodic"] and "drift" in episodes and _drifts(run):
        names.append("drift")
    missing = set(names) - set(episodes)
    if len(episodes) and missing:
        raise ConfigError(f"{run.path / 'episodes.csv'} has no column {min(missing)}")

    # The seeds' keys are stored as one text, in which each is in brackets.
    keys = run.stored["parts"].get("key", "").replace("] [", "]|[").split("|")
    first_seed = run.stored["config"].get("seed") or 0
    last_steps = [log["step"].to_numpy()[-1] for log in (metrics, episodes) if len(log)]
    steps = int(max(last_steps, default=0))
    # Flags take a byte each, which keeps ten million episodes in well under a gigabyte. A column
    # with a blank cell is of floats, and stays so.
    flags = [name for name in achievements if len(episodes) and episodes[name].dtype.kind == "i"]

    tests = _tests(run)
    switches = run.read("switches") if (run.path / "switches.csv").exists() else None
    seeds = {}
    for _, seed_episodes in episodes.groupby("seed"):
        number = int(seed_episodes["seed"].to_numpy()[0])
        seed_metrics = metrics[metrics["seed"] == number]
        episode_columns = {
            name: seed_episodes[name].to_numpy(np.int8 if name in flags else None, copy=True)
            for name in names
        }
        metric_columns = {
            str(name): np.asarray(seed_metrics[name]) for name in seed_metrics if name != "seed"
        }
        key = keys[(number - first_seed) % len(keys)]
        seeds[number, key] = _Seed(
            run=run,
            number=number,
            steps=steps,
            episodes=episode_columns,
            metrics=metric_columns,
            tests=tests.get(number),
            switches=_sightings(number, [switches]),
            tasks_seen=_sightings(number, [seed_metrics, seed_episodes]),
        )
    return seeds


def _sightings(seed: int, logs: Sequence[Any]) -> Sightings:
    """The steps and tasks in these tables' rows of one seed's first environment."""
    found = [np.empty((0, 2))]
    for log in logs:
        if log is not None and "task" in log:
            own = (log["seed"] == seed) & (log.get("env", 0) == 0) & log["task"].notna()
            found.append(log.loc[own, ["step", "task"]].to_numpy(float))
    rows = np.concatenate(found).astype(np.int64)
    steps, tasks = rows[np.argsort(rows[:, 0], kind="stable")].T
    return Sightings(steps=steps, tasks=tasks)


def _spans(seed: _Seed, steps: int) -> list[Span] | None:
    """When each task was trained. `None` if no task is logged, and empty if that is unknown."""
    if not len(seed.tasks_seen.steps):
        return None
    spans = find_spans(seed.switches, seed.tasks_seen, turn_steps_of(seed.run.stored), steps)
    if spans is None:
        warnings.warn(
            f"{seed.run.path} has no switches.csv, and its other logs do not place its switches of "
            "task, so the figures that need them are unknown",
            stacklevel=3,
        )
    return spans or []


def _tests(run: Run) -> dict[int, Tests]:
    if not (run.path / "evaluations.csv").exists():
        return {}
    log: Any = run.read("evaluations").replace([math.inf, -math.inf], math.nan)
    if "cut" in log and run.task["episodic"] and run.stored["config"].get("eval_steps") is None:
        # Nobody asked for that limit, so these are the returns of unfinished episodes.
        returns = [name for name in ("return", "permanent_return") if name in log]
        log[returns] = log[returns].mask(log["cut"] > 0)
    return transfer.tests_by_seed(log, run.finished, run.rollout_steps)


def _drifts(run: Run) -> bool:
    return "Drifting" in run.stored["parts"].values()


def _from_scratch(runs: Sequence[Run], seeds: Sequence[_Seed]) -> list[dict[int, Tests]]:
    """For each of the seeds, by task, the evaluations of the longest run on that task alone."""
    found: dict[int, dict[int, Tests]] = {seed.number: {} for seed in seeds}
    for run in runs:
        for number, tests in _tests(run).items():
            own = found.get(number, {})
            for task in tests.returns:
                if task not in own or tests.steps[-1] > own[task].steps[-1]:
                    own[task] = tests
    return [found[seed.number] for seed in seeds]


def _tuning(runs: Sequence[Run]) -> dict[str, Any] | None:
    budgets = [run.tuning for run in runs]
    if any(budget != budgets[0] for budget in budgets):
        warnings.warn(f"the runs of {runs[0].label} record different tuning budgets", stacklevel=3)
        return None
    return budgets[0]


def _method(
    runs: Sequence[Run], found: list[_Seed], scratch: Sequence[Run], until: int | None
) -> Method:
    seeds, left_out = _without_stopped(found)
    episodes = [seed.episodes for seed in seeds]
    metrics = [seed.metrics for seed in seeds]
    episodic = runs[0].task["episodic"]

    # A seed that has not ended an episode within the others' steps cannot be measured on them.
    reached_by_all = min(seed.steps for seed in seeds)
    latest_first_episode = max(int(log["step"][0]) for log in episodes)
    steps = until or max(reached_by_all, latest_first_episode)
    last_tenth = steps * 9 // 10

    has_regimes = all(regimes.has_regimes(log) for log in episodes)
    unpooled = has_regimes and not regimes.are_comparable(runs[0].stored["parts"])
    spans = [None if unpooled and not seed.tests else _spans(seed, steps) for seed in seeds]
    turns = []
    tests = []
    for seed, own in zip(seeds, spans, strict=True):
        pooled = [] if unpooled or own is None else own
        is_over = seed.run.finished and until is None
        turns.append(find_turns(pooled, seed.metrics, seed.episodes if episodic else None, is_over))
        tests.append(seed.tests.until(steps, own) if seed.tests else None)
    after_switches = {}
    if has_regimes:
        for kind, returning in (("new", False), ("known", True)):
            curves = [regimes.regime_curve(log, steps, returning) for log in episodes]
            after_switches[kind] = np.array(curves)

    fewest_rows = min(np.count_nonzero(log["step"] <= steps) for log in episodes)
    windows = fewest_rows // _EPISODES_PER_WINDOW if episodic else fewest_rows
    most_windows = max(_WINDOWS, _WINDOWS_PER_TURN * len(turns[0]))
    edges = np.linspace(0, steps, 1 + np.clip(windows, 1, most_windows))

    lifetime_reward = [_mean_per_step(log, "reward", start=0, end=steps) for log in metrics]
    dormant = [_mean_per_step(log, "dormant", start=last_tenth, end=steps) for log in metrics]
    values = [_mean_per_step(log, "q_permanent", start=last_tenth, end=steps) for log in metrics]
    lives = {
        "lifetime_reward": np.array(lifetime_reward),
        "dormant": np.array(dormant),
        "final_q_permanent": np.array(values),
    }
    drifts = _drifts(runs[0])
    recoveries = [
        regimes.regime_figures(log, steps) | drift.drift_figures(log, steps, drifts)
        for log in episodes
    ]
    by_level = [drift.returns_by_level(log, steps) for log in episodes] if drifts else None
    for name in recoveries[0]:
        lives[name] = np.array([figures[name] for figures in recoveries])
    lives |= {name: np.full(len(seeds), math.nan) for name in METRICS}
    if published := published_metric(runs[0].stored):
        name, metric = published
        lives[name] = np.array([metric(log, steps) for log in episodes])
    dropped = {seed.run.path for seed in left_out}
    return Method(
        label=runs[0].label,
        seeds=[seed.number for seed in seeds],
        finished=all(run.finished for run in runs if run.path not in dropped),
        edges=edges,
        curves=_curves(episodes, edges),
        metrics=_curves(metrics, edges),
        fine_metrics=_fine_curves(metrics, steps),
        finals=_means_between(episodes, start=last_tenth, end=steps),
        overall=_means_between(episodes, start=0, end=steps),
        lives=lives,
        turns=turns,
        after_switches=after_switches,
        task=runs[0].task,
        left_out={seed.number: seed.steps for seed in left_out},
        tests=tests,
        scratch=_from_scratch(scratch, seeds),
        by_level=None if by_level is None else np.array(by_level),
        tuning=_tuning(runs),
        parts=runs[0].stored["parts"],
    )


def _without_stopped(seeds: list[_Seed]) -> tuple[list[_Seed], list[_Seed]]:
    """The seeds that count, and those that stopped short of them.

    Seeds that are still training will catch up, but one that has stopped would cut the others
    short for good.
    """
    floor = min((seed.steps for seed in seeds if not seed.run.stopped), default=0)
    kept = [seed for seed in seeds if seed.steps >= floor]
    left_out = [seed for seed in seeds if seed.steps < floor]
    for seed in left_out:
        warnings.warn(
            f"{seed.run.path} stopped at step {seed.steps:,}, so seed {seed.number} is left out "
            f"of {seed.run.label}, whose other seeds have reached step {floor:,}",
            stacklevel=3,
        )
    return kept, left_out


def _curves(logs: list[_Columns], edges: np.ndarray) -> _Columns:
    """`[seeds, windows]` means of each column that every seed's log has."""
    by_seed = [window_means(log, edges) for log in logs]
    shared = [name for name in by_seed[0] if all(name in means for means in by_seed)]
    return {name: np.array([means[name] for means in by_seed]) for name in shared if name != "task"}


def _fine_curves(metrics: list[_Columns], steps: int) -> _Columns:
    rows = min(np.count_nonzero(log["step"] <= steps) for log in metrics)
    edges = np.linspace(0, steps, 1 + np.clip(rows, 1, _FINE_WINDOWS))
    means = _curves([log | {"mean step": log["step"]} for log in metrics], edges)
    means["step"] = means.pop("mean step")
    return means


def _means_between(logs: list[_Columns], start: int, end: int) -> _Columns:
    """`[seeds]` means over the rows after step `start`, up to step `end`."""
    one_window = _curves(logs, edges=np.array([start, end]))
    return {name: means[:, 0] for name, means in one_window.items()}


def _mean_per_step(metrics: _Columns, name: str, start: int, end: int) -> float:
    """Rows of metrics may cover unequal numbers of steps, so each is weighted by its own."""
    spans = np.diff(np.clip(metrics["step"], start, end), prepend=start)
    if name not in metrics or not spans.any():
        return math.nan
    return spans @ metrics[name] / spans.sum()
