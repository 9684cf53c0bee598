"""Peak memory, time to resume and exactness after kills, for the real Craftax recipe.

    python benchmarks/resume.py

It runs the paper's configuration as a user would: once briefly, once left alone, and once killed
with SIGKILL at random moments and resumed. Needs a POSIX system.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import tyro


class Cost(NamedTuple):
    """What one start of the recipe took."""

    seconds_to_first_steps: float
    peak_gib: float  # Of resident memory.


def run(out: Path, steps: int, kill_after: float | None = None) -> Cost:
    """Start or resume a run. `kill_after` counts seconds from its first steps."""
    command = [sys.executable, "-m", "ptq.recipes.craftax_online", "--resume", "--out", str(out)]
    command += ["--steps", str(steps), "--checkpoint-every", "512"]
    began = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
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


def results(out: Path) -> tuple[str, bytes]:
    digest = json.loads((out / "summary.json").read_text())["state_digest"]
    return digest, (out / "episodes.csv").read_bytes()


def main(steps: int = 8192, kills: int = 3) -> None:
    """Measure.

    Args:
        steps: Length of the two long runs.
        kills: How often the second is killed.
    """
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        alone = Path(root, "alone")
        killed = Path(root, "killed")
        cost = run(Path(root, "first"), 64)
        print(f"Peak memory, compiling if need be: {cost.peak_gib:.2f} GiB", flush=True)
        for out, length in ((Path(root, "short"), steps // 4), (alone, steps)):
            cost = run(out, length)
            print(f"Peak memory over {length} steps: {cost.peak_gib:.2f} GiB", flush=True)

        costs = [run(killed, steps, kill_after=rng.uniform(2, 5)) for _ in range(kills)]
        costs.append(run(killed, steps))
        resumes = costs[1:]  # The first was a fresh start.
        listed = " ".join(f"{cost.seconds_to_first_steps:.1f}" for cost in resumes)
        print(f"Seconds until a resumed run is stepping: {listed}")
        if results(killed) != results(alone):
            raise SystemExit("the killed run differs from the one left alone")
        print("The killed run equals the one left alone.")


if __name__ == "__main__":
    tyro.cli(main)
