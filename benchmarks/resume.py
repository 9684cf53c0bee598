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

import tyro


def run(out: Path, steps: int, kill_after: float | None = None) -> tuple[float, float]:
    """Returns the seconds until the first steps were done, and the peak resident GiB."""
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
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return seconds, peak / 2 ** (30 if sys.platform == "darwin" else 20)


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
    with tempfile.TemporaryDirectory() as name:
        first, short, alone, killed = (Path(name, x) for x in ("first", "short", "alone", "killed"))
        print(f"Peak memory, compiling if need be: {run(first, 64)[1]:.2f} GiB", flush=True)
        for out, length in ((short, steps // 4), (alone, steps)):
            print(f"Peak memory over {length} steps: {run(out, length)[1]:.2f} GiB", flush=True)
        starts = [run(killed, steps, rng.uniform(2, 5))[0] for _ in range(kills)]
        starts.append(run(killed, steps)[0])
        print("Seconds until a resumed run is stepping:", *(f"{x:.1f}" for x in starts[1:]))
        if results(killed) != results(alone):
            raise SystemExit("the killed run differs from the one left alone")
        print("The killed run equals the one left alone.")


if __name__ == "__main__":
    tyro.cli(main)
