"""Start-up time, speed and peak memory of `craftax_online`, run as a user runs it.

    python benchmarks/whole_runs.py --against FOLDER

FOLDER is another checkout of ptq, which takes turns with this one. Needs a POSIX system.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro

# The starts of a round, in order, and their seeds. They share a cache that is empty at first.
STARTS = {"cold": 0, "warm": 0, "warm, with a new seed": 1}


class Cost(NamedTuple):
    """What one run of the recipe took."""

    seconds_to_first_steps: float
    peak_gib: float  # Of resident memory.


def run(
    flags: list[str],
    checkout: Path | None = None,
    cache: Path | None = None,
    kill_after: float | None = None,
) -> Cost:
    """Run the recipe. `kill_after` counts seconds from its first steps."""
    command = [sys.executable, "-m", "ptq.recipes.craftax_online", *flags]
    environment = dict(os.environ)
    if cache is not None:
        environment["XDG_CACHE_HOME"] = str(cache)

    began = time.monotonic()
    with subprocess.Popen(
        command,
        cwd=checkout,  # `python -m` looks here first.
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stderr is not None
        if not any("steps/s" in line for line in process.stderr):
            raise SystemExit(f"no step was taken by: {' '.join(command)}")
        seconds = time.monotonic() - began
        if kill_after is not None:
            time.sleep(kill_after)
            process.kill()
        process.stderr.read()
        _, _, usage = os.wait4(process.pid, 0)
    units_per_gib = 2**30 if sys.platform == "darwin" else 2**20  # Bytes there, and KiB on Linux.
    return Cost(seconds_to_first_steps=seconds, peak_gib=usage.ru_maxrss / units_per_gib)


def one_round(checkout: Path, flags: list[str]) -> dict[str, float]:
    """The figures of each of `STARTS`."""
    figures = {}
    speeds = []
    with tempfile.TemporaryDirectory() as folder:
        for index, (start, seed) in enumerate(STARTS.items()):
            out = Path(folder, str(index))
            own_flags = [*flags, "--seed", str(seed), "--out", str(out)]
            cost = run(own_flags, checkout=checkout, cache=Path(folder, "cache"))
            figures[f"Seconds to the first step, {start}"] = cost.seconds_to_first_steps
            figures[f"Peak GiB, {start}"] = cost.peak_gib
            speeds.append(json.loads((out / "summary.json").read_text())["steps_per_second"])
    return figures | {"Steps per second": float(np.median(speeds))}


def spread(values: np.ndarray) -> str:
    return f"{np.median(values):,.2f} ({values.min():,.2f}-{values.max():,.2f})"


def main(
    against: Path | None = None, preset: str = "best", steps: int = 16_384, rounds: int = 3
) -> None:
    """Measure.

    Args:
        against: Another checkout to measure.
        preset: Of `craftax_online`.
        steps: Of each run.
        rounds: Turns that each checkout takes.
    """
    checkouts = {"ours": Path(__file__).resolve().parents[1]}
    if against is not None:
        checkouts["theirs"] = against

    flags = ["--preset", preset, "--steps", str(steps)]
    measured = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, checkout in checkouts.items():
            for figure, value in one_round(checkout, flags).items():
                measured[figure][name].append(value)

    for figure, by_checkout in measured.items():
        ours = np.array(by_checkout["ours"])
        line = f"{figure}: {spread(ours)}"
        if against is not None:
            theirs = np.array(by_checkout["theirs"])
            line += f" against {spread(theirs)}, a ratio of {spread(ours / theirs)}"
        print(line)


if __name__ == "__main__":
    tyro.cli(main)
