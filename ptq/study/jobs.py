"""Running a study's jobs, each in a process of its own, so that one's failure spares the rest."""

import collections
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptq._core.errors import ConfigError
from ptq.store import files
from ptq.store.format import read_config
from ptq.store.outputs import keep_aside
from ptq.study.grid import Job
from ptq.system import gpus, machine
from ptq.system.progress import notice
from ptq.system.signals import deferred_signals


class _Running(NamedTuple):
    process: subprocess.Popen[bytes]
    share: int  # Which share of the cores and the GPUs it has.


def is_finished(job: Job, out: Path) -> bool:
    """The job's folder holds a finished run with the job's settings."""
    with contextlib.suppress(ConfigError):
        # A flag that is newer than the run had its default.
        stored = job.defaults | read_config(out / job.folder)["config"]
        same = all(stored.get(name) == value for name, value in job.settings.items())
        return same and (out / job.folder / "summary.json").exists()
    return False


def run_jobs(jobs: Sequence[Job], out: Path, at_once: int) -> dict[Path, str]:
    """Start or resume each job. Returns why, for the folder of each one that failed.

    Each job has its own share of the cores and the GPUs: XLA's threads otherwise halve each other's
    speed, and the first job takes a GPU's memory. A signal is passed on to the running jobs, which
    save; then it raises as `train` does.
    """
    waiting = collections.deque(jobs)
    running: dict[Path, _Running] = {}
    failures = {}
    shares = machine.share_cores(min(at_once, len(jobs)))
    gpu_shares = gpus.share_gpus(len(shares))
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                while waiting and len(running) < at_once:
                    job = waiting.popleft()
                    folder = out / job.folder
                    notice(f"[{len(jobs) - len(waiting)}/{len(jobs)}] {folder}")
                    taken = {entry.share for entry in running.values()}
                    share = min(set(range(len(shares))) - taken)
                    try:
                        with machine.on_cores(shares[share]):
                            process = _launch(job, folder, gpu_shares[share])
                        running[folder] = _Running(process, share)
                    except OSError as error:
                        failures[folder] = str(error)

                time.sleep(0.05)
                for folder, entry in list(running.items()):
                    status = entry.process.poll()
                    if status is None:
                        continue
                    del running[folder]
                    if status != 0 and not signals:
                        failures[folder] = _cause(folder, status)
                        notice(f"Failed: {folder}")
        finally:
            # All are told first, so that they save side by side.
            for entry in running.values():
                entry.process.terminate()
            for entry in running.values():
                entry.process.wait()
    if signals:
        notice("Stopped. The same command continues the study.")
        if signals[0] == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signals[0])
    return failures


def _launch(job: Job, folder: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    folder.mkdir(parents=True, exist_ok=True)
    request = folder / "request.json"
    if not (folder / "log.txt").exists():  # No job has started here, so the file is not a job's.
        keep_aside(request)
    files.write_json(request, job.settings)
    command = [*job.command, f"--config={request}", f"--out={folder}", "--resume", *job.flags]
    with (folder / "log.txt").open("ab") as log:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | variables | {"PYTHONUNBUFFERED": "1"},
        )


def _cause(folder: Path, status: int) -> str:
    if status < 0:
        return f"killed by signal {-status}"
    lines = (folder / "log.txt").read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return lines[-1].removeprefix("error: ") if lines else f"exit status {status}"
