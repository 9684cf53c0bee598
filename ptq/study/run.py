"""Running a study's jobs, then those from scratch that they call for, and reporting on all."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ptq
from ptq._core.text import printable
from ptq.analysis.measures import measure
from ptq.analysis.runs import find_runs
from ptq.analysis.transfer import Tests
from ptq.cli.cli import print_report
from ptq.store import files
from ptq.study.grid import Job, Study
from ptq.study.jobs import is_finished, run_jobs


def run_study(
    study: Study,
    out: Path,
    at_once: int,
    shard: slice = slice(None),
    tunings: Mapping[str | None, Any] | None = None,
) -> None:
    """Do one share of the jobs. `tunings` holds, by label, the record of each method's search."""
    own = study.jobs[shard]
    failures = run_jobs(waiting(own, out), out, at_once)
    alone = _from_scratch(study, own, out)
    if alone:
        print(f"{len(alone)} runs from scratch, for forward transfer", flush=True)
        failures |= run_jobs(waiting(alone, out), out, at_once)
    for folder, cause in failures.items():
        print(printable(f"Failed: {folder}: {cause}"))

    jobs = study.jobs + _from_scratch(study, study.jobs, out)
    done = [job for job in jobs if job.trains and is_finished(job, out)]
    if tunings is not None:
        for job in done:
            files.write_json(out / job.folder / "tuning.json", tunings[job.settings["label"]])
    # Of several shards, the last to finish reports.
    if done and (shard == slice(None) or len(done) == len(jobs)):
        try:
            print_report(
                [out / job.folder for job in done],
                out=out / "report",
                target=study.target,
                score=study.score,
                reference=study.reference,
            )
        except ptq.ConfigError as error:
            print(printable(f"No report: {error}"))
    if failures:
        total = len(own) + len(alone)
        raise ptq.RunError(f"{len(failures)} of {total} runs failed; each has a log.txt")


def waiting(jobs: Sequence[Job], out: Path) -> list[Job]:
    return [job for job in jobs if not is_finished(job, out)]


def _tests_of(folder: Path) -> list[Tests]:
    try:
        (method,) = measure(find_runs([folder]))
    except ptq.ConfigError:  # No episode has ended.
        return []
    return [tests for tests in method.tests if tests is not None]


def _from_scratch(study: Study, jobs: Sequence[Job], out: Path) -> list[Job]:
    """For each finished job and each task that it met, a run on that task alone.

    It is as long as the task's first phase, which only the finished run can tell.
    """
    alone = []
    for job in jobs if study.from_scratch else ():
        if not is_finished(job, out):
            continue
        lengths: dict[int, int] = {}
        for tests in _tests_of(out / job.folder):
            for task, phase in tests.first_phases.items():
                length = int(tests.steps[phase.last] - tests.steps[phase.first])
                lengths[task] = max(lengths.get(task, 0), length)
        for task, steps in sorted(lengths.items()):
            folder = job.folder.parent / f"task-{task}" / job.folder.name
            settings = job.settings | {"only_task": task, "steps": steps, "keep_at": None}
            alone.append(dataclasses.replace(job, folder=folder, settings=settings))
    return alone
