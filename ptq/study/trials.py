"""One method's search, which `tune` runs in a process of its own.

Optuna's study is built anew for each trial from `trials.json`, with a sampler seeded by the trial's
number. So a search that was killed goes on exactly as one left alone.
"""

import argparse
import dataclasses
import json
import math
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import ptq
from ptq.analysis import tables
from ptq.analysis.measures import measure
from ptq.analysis.runs import find_runs
from ptq.cli import cli
from ptq.cli.registry import recipe_loaders
from ptq.cli.settings import settings_of
from ptq.cli.values import to_json
from ptq.store import files
from ptq.study.grid import Method, read_study
from ptq.study.search import Budget, Choice
from ptq.system import machine

_SPREAD_TRIALS = 5  # Before the sampler learns from the results.
_UNPRUNED_TRIALS = 3
_QUARTERS_CHECKED = (2, 3)  # A first quarter says too little of a slow learner.
_ROWS = 20  # Of metrics, in a trial.

Trial = dict[str, Any]


def settings_at(method: Method, point: dict[str, Any]) -> dict[str, Any]:
    """The settings for a value of each range, and the place of each choice."""
    settings = {}
    for dimension in method.search:
        value = point[dimension.name]
        is_choice = isinstance(dimension, Choice)
        settings |= dimension.options[value] if is_choice else {dimension.name: value}
    return settings


def stored_trials(folder: Path, method: Method, budget: Budget) -> list[Trial]:
    """The trials so far, within the budget. The last may be `running`.

    Raises:
        ConfigError: They are those of another search.
    """
    path = folder / "trials.json"
    if not path.exists():
        return []
    try:
        record = json.loads(path.read_bytes())
        searched = dict(record["search"])
        trials = list(record["trials"])
    except (ValueError, LookupError, TypeError) as error:
        raise ptq.ConfigError(f"{path} cannot be read as a record of trials: {error!r}") from error
    for name, now in _identity(method, budget).items():
        if searched.get(name, now) != now:
            raise ptq.ConfigError(
                f"{folder} holds a search in which {name} was {searched[name]}, and it is now "
                f"{now}: choose another --out"
            )
    return trials[: budget.trials]


def is_done(trials: list[Trial], budget: Budget) -> bool:
    return len(trials) == budget.trials and trials[-1]["state"] != "running"


def best_of(trials: list[Trial]) -> Trial:
    finished = [trial for trial in trials if trial["state"] == "finished"]
    if not finished:
        raise ptq.ConfigError(f"none of the first {len(trials)} trials finished: raise trials")
    return max(finished, key=lambda trial: trial["score"])


class _Search:
    def __init__(self, method: Method, budget: Budget, folder: Path) -> None:
        self._method = method
        self._budget = budget
        self._folder = folder
        self._run_folder = folder / ".trial"
        self._trials = stored_trials(folder, method, budget)

    def run(self) -> None:
        while not is_done(self._trials, self._budget):
            if not self._trials or self._trials[-1]["state"] != "running":
                shutil.rmtree(self._run_folder, ignore_errors=True)
                point = self._untried(self._suggest())
                settings = to_json(settings_at(self._method, point))
                trial = {"state": "running", "point": point, "settings": settings}
                self._trials.append(trial | {"score": None, "steps": 0, "checks": {}})
                self._save()
            trial = self._trials[-1]
            trial |= self._known_result(trial) or self._result(trial)
            self._save()
            outcome = trial.get("cause") or trial["score"]
            print(f"Trial {len(self._trials)}, {trial['state']} ({outcome}): {trial['settings']}")
        shutil.rmtree(self._run_folder, ignore_errors=True)

        if not any(trial["state"] == "finished" for trial in self._trials):
            # The cause may lie with the machine, so the same command must try them again.
            (self._folder / "trials.json").replace(self._folder / "failed.json")
            raise ptq.RunError(f"every trial failed; the first because {self._trials[0]['cause']}")

    def _known_result(self, trial: Trial) -> Trial | None:
        """A point that was tried before would only give the same again."""
        for earlier in self._trials[:-1]:
            if earlier["point"] == trial["point"]:
                return earlier | {"steps": 0}
        return None

    def _result(self, trial: Trial) -> Trial:
        from ptq.cli import configured  # Slow to import.

        try:
            config = self._config(trial)
            config.check()
            if config.steps <= getattr(config, "learn_after", 0):
                raise ptq.ConfigError(
                    f"a trial has {config.steps:,} steps, and learning starts after "
                    f"{config.learn_after:,}: raise percent"
                )

            def prune(step: int, agent: Any, seed: int) -> None:
                has_learned = step > getattr(config, "learn_after", 0)
                if seed == config.seed and has_learned and self._is_poor(trial, step, config.steps):
                    raise ptq.StopTraining

            callbacks = [prune] if self._budget.prune else []
            result = configured.run(
                config, "trial", self._method.build, callbacks=callbacks, progress=False
            )
        except (ptq.ConfigError, ptq.RunError) as error:
            is_divergence = "non-finite" in str(error)
            if isinstance(error, ptq.RunError) and not is_divergence:
                raise  # A full disk is no fault of the settings.
            return {"state": "failed", "cause": str(error)}
        score = self._score()
        steps = result.summary["steps"] * config.num_seeds
        if score is None:
            return {"state": "failed", "cause": "it gave no score", "steps": steps}
        state = "pruned" if result.summary.get("stopped") else "finished"
        return {"state": state, "score": score, "steps": steps}

    def _config(self, trial: Trial) -> Any:
        """The method's settings at this point, for the first part of its run."""
        whole = self._method.config(settings_at(self._method, trial["point"]))
        steps = math.ceil(whole.steps * self._budget.percent / 100)
        is_tested = self._budget.score == "average_performance"
        return dataclasses.replace(
            whole,
            steps=steps,
            seed=self._budget.seed,
            num_seeds=self._budget.num_seeds,
            num_devices=None,
            out=self._run_folder,
            resume=True,
            log_every=max(1, steps // _ROWS),
            eval_every=whole.eval_every if is_tested else None,
            log_plasticity=False,
            keep_at=None,
            keep_checkpoints=1,
            loggers=None,
        )

    def _score(self) -> float | None:
        """The mean over the seeds of the report's figure, as far as the logs have come."""
        with warnings.catch_warnings(action="ignore"):
            try:
                methods = measure(find_runs([self._run_folder]))
            except ptq.ConfigError:  # No episode has ended.
                return None
            (figures,) = tables.figures_of(methods, target=math.nan)
        usual = "lifetime_return" if methods[0].task["episodic"] else "lifetime_reward"
        score = float(np.mean(figures[self._budget.score or usual]))
        return score if math.isfinite(score) else None

    def _tested_score(self, after: int) -> float | None:
        """The mean return in the latest evaluation, unless that is from before this step."""
        tests: Any = ptq.analysis.load_evaluations(self._run_folder)
        latest = tests[tests["step"] == tests["step"].max()]
        return float(latest["return"].mean()) if latest["step"].max() > after else None

    def _is_poor(self, trial: Trial, step: int, steps: int) -> bool:
        """At the first call in some quarters: is it below the finished trials' median there?"""
        quarter = 4 * step // steps
        checks = trial["checks"]
        # After a resume the same step comes again, and must get the same answer.
        if (
            quarter not in _QUARTERS_CHECKED
            or checks.get(str(quarter), {}).get("step", step) != step
        ):
            return False
        is_tested = self._budget.score == "average_performance"
        score = self._tested_score(after=step - steps // 4) if is_tested else self._score()
        if score is None:
            return False
        checks[str(quarter)] = {"step": step, "score": score}
        self._save()
        live = self._study(self._trials[:-1]).ask()
        live.report(score, quarter)
        return live.should_prune()

    def _untried(self, point: dict[str, Any]) -> dict[str, Any]:
        """The point, or if it has been tried and some have not, one of those at random."""
        tried = [trial["point"] for trial in self._trials]
        search = self._method.search
        values = [dimension.values for dimension in search]
        is_finite = all(own is not None for own in values)
        distinct = len({json.dumps(each, sort_keys=True) for each in tried})
        if is_finite and distinct >= math.prod(len(own or ()) for own in values):
            return point
        rng = np.random.default_rng(len(tried))
        while point in tried:
            for dimension, own in zip(search, values, strict=True):
                drawn = dimension.at(rng.random()) if own is None else own[rng.integers(len(own))]
                point = point | {dimension.name: drawn}
        return point

    def _suggest(self) -> dict[str, Any]:
        number = len(self._trials)
        if number >= _SPREAD_TRIALS:
            return self._study(self._trials).ask(self._distributions()).params
        # So few independent draws often fall close together. These cover each range evenly.
        from scipy.stats import qmc  # Slow to import.

        search = self._method.search
        # Newer versions of SciPy call this argument `rng`, and older ones do not know that name.
        cube = qmc.LatinHypercube(len(search), seed=0)  # pyright: ignore[reportCallIssue]
        shares = cube.random(_SPREAD_TRIALS)[number]
        return {each.name: each.at(share) for each, share in zip(search, shares, strict=True)}

    def _study(self, trials: list[Trial]) -> Any:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # Optuna 4 calls `multivariate` experimental. Its default differs between versions.
        warnings.filterwarnings("ignore", "Argument ``multivariate``")
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=0, multivariate=True, seed=len(trials)
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS),
        )
        states = optuna.trial.TrialState
        for trial in trials:
            # The sampler ignores a failed trial, but keeps away from a pruned one.
            is_finished = trial["state"] == "finished"
            checks = {int(quarter): check["score"] for quarter, check in trial["checks"].items()}
            past = optuna.trial.create_trial(
                state=states.COMPLETE if is_finished else states.PRUNED,
                value=trial["score"] if is_finished else None,
                params=trial["point"],
                distributions=self._distributions(),
                intermediate_values={} if trial["state"] == "failed" else checks,
            )
            study.add_trial(past)
        return study

    def _distributions(self) -> dict[str, Any]:
        from optuna import distributions

        found = {}
        for dimension in self._method.search:
            if isinstance(dimension, Choice):
                drawn = distributions.CategoricalDistribution(range(len(dimension.options)))
            else:
                _, low, high, log = dimension
                if isinstance(low, int) and isinstance(high, int):
                    drawn = distributions.IntDistribution(low, high, log=log)
                else:
                    drawn = distributions.FloatDistribution(low, high, log=log)
            found[dimension.name] = drawn
        return found

    def _save(self) -> None:
        record = {"search": _identity(self._method, self._budget), "trials": self._trials}
        files.write_json(self._folder / "trials.json", record)


def _identity(method: Method, budget: Budget) -> dict[str, Any]:
    """What decides the trials' results. More trials, or other logs of the winner, change none."""
    config = method.config({})
    free = {"num_seeds", "checkpoint_every", "keep_checkpoints", "keep_at", "log_every", "loggers"}
    free |= {"log_plasticity"} | {name for each in method.search for name in each.flags}
    if budget.score != "average_performance":
        free |= {"eval_every", "eval_episodes", "eval_steps", "eval_epsilon"}
    identity = {
        name: x for name, x in settings_of(config, method.recipe).items() if name not in free
    }
    identity |= {f"tune.{name}": x for name, x in vars(budget).items() if name != "trials"}
    return to_json(identity | {"search": [list(dimension) for dimension in method.search]})


def main() -> None:
    """Takes the words with which a study starts any job."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", action="store_true")
    words = parser.parse_args()
    with cli.exit_on_error():
        machine.tune_xla()
        request = json.loads(words.config.read_bytes())
        study = read_study(Path(request["file"]), recipe_loaders())
        method = next(method for method in study.methods if method.label == request["label"])
        if method.recipe.endswith(".py"):  # Its `build` may import a script beside it.
            sys.path.insert(0, str(Path(method.command[-1]).parent))
        assert study.budget is not None
        try:
            with files.locked(words.out / ".search-lock", timeout=1):
                _Search(method, study.budget, words.out).run()
        except filelock.Timeout:
            raise ptq.ConfigError(f"{words.out} is in use by another search") from None


if __name__ == "__main__":
    main()
