"""Tune each method of a study on the first part of a run, and run the winners on new seeds."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ptq
from ptq._core.deferred import jax
from ptq._core.extras import require_extra
from ptq._core.text import printable
from ptq.cli import cli
from ptq.cli.flags import asks_for_help, read_flags
from ptq.cli.numbers import Count
from ptq.cli.options import write_options
from ptq.cli.registry import recipe_loaders
from ptq.store.folder import RunFolder
from ptq.study import trials
from ptq.study.grid import Job, Method, read_study
from ptq.study.idle import refuse_idle_flags
from ptq.study.jobs import run_jobs
from ptq.study.run import run_study, waiting
from ptq.study.search import Budget

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Search the ranges in the study FILE, with the same budget for each method. Then run the study
    with the best settings, and report. The same command again goes on from where it stopped."""

    out: Path | None = None
    """The study's folder. By default runs/ and the file's name."""
    jobs: Count = 1
    """Searches, and then runs, at a time. Use one for each core, or for each GPU."""
    dry_run: bool = False
    """Check the file and list the searches, and start none."""


def tune(c: Config, file: Path) -> None:
    study = read_study(file, recipe_loaders())
    budget = study.budget
    if budget is None:
        raise ptq.ConfigError(f"{file} has no [tune] table or search: run it with study")
    require_extra("Tuning", "tune")
    refuse_idle_flags(study)
    out = c.out or Path("runs", file.stem)
    RunFolder(out).require_writable()

    searches = []
    for method in study.methods:
        so_far = trials.stored_trials(out / _folder(method), method, budget)
        ended = sum(trial["state"] != "running" for trial in so_far)
        names = ", ".join(dimension.name for dimension in method.search)
        print(printable(f"{method.label or 'run'}: {ended} of {budget.trials} trials of {names}"))
        if not trials.is_done(so_far, budget):
            searches.append(_search_job(file, method))
    if c.dry_run:
        return
    sys.stdout.flush()
    for folder, cause in run_jobs(searches, out, c.jobs).items():
        raise ptq.RunError(f"the search in {folder} failed: {cause}")

    winners = {}
    records = {}
    for method in study.methods:
        tried = trials.stored_trials(out / _folder(method), method, budget)
        best = trials.best_of(tried)
        winners[method.label] = trials.settings_at(method, best["point"])
        records[method.label or None] = _record(budget, tried, best)
        words = f"{write_options(best['settings'])}, which scored {best['score']:.4g}"
        print(printable(f"Best for {method.label or 'run'}: {words}"))

    tuned = study.with_settings(winners)
    finished = len(tuned.jobs) - len(waiting(tuned.jobs, out))
    print(f"{len(tuned.jobs)} runs, of which {finished} are finished", flush=True)
    run_study(tuned, out, c.jobs, tunings=records)


def _folder(method: Method) -> Path:
    return Path(method.folder, "search")


def _search_job(file: Path, method: Method) -> Job:
    return Job(
        folder=_folder(method),
        command=[sys.executable, "-m", trials.__name__],
        settings={"file": str(file.absolute()), "label": method.label},
        defaults={},
        flags=[],
        trains=False,
    )


def _record(budget: Budget, tried: Sequence[trials.Trial], best: trials.Trial) -> dict[str, Any]:
    """What `tuning.json` holds."""
    states = [trial["state"] for trial in tried]
    return {
        "budget": vars(budget),
        "steps_spent": sum(trial["steps"] for trial in tried),
        "trials": {state: states.count(state) for state in ("finished", "pruned", "failed")},
        "best": best["settings"],
        "best_score": best["score"],
    }


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error(args):
        flags, files = read_flags(Config, "tune FILE", args, operands=True)
        if len(files) != 1:
            raise ptq.ConfigError(f"tune takes one TOML file, and got {len(files)}")
        tune(Config(**flags), Path(files[0]).expanduser())


if __name__ == "__main__":
    if not asks_for_help(sys.argv):
        jax.config.update("jax_platforms", "cpu")  # Checking settings must not take the runs' GPU.
    main()
