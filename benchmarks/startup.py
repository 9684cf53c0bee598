"""Seconds from a recipe's command to its first step, with empty caches and with full ones.

    python benchmarks/startup.py --against FOLDER

FOLDER is another checkout of ptq, which takes turns with this one.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import tyro

# The starts of a round, in order, and their seeds. They share a cache that is empty at first.
STARTS = {"cold": 0, "warm": 0, "warm, with a new seed": 1}


def seconds_to_first_step(checkout: Path, cache: Path, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "ptq.recipes.craftax_online", "--out", out, *flags]
        began = time.monotonic()
        with subprocess.Popen(
            command,
            cwd=checkout,  # `python -m` looks here first.
            env=os.environ | {"XDG_CACHE_HOME": str(cache)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stderr is not None
            if not any("steps/s" in line for line in process.stderr):
                raise SystemExit(f"no step was taken by: {' '.join(command)}")
            seconds = time.monotonic() - began
            process.kill()
    return seconds


def main(against: Path | None = None, preset: str = "best", rounds: int = 3) -> None:
    """Measure.

    Args:
        against: Another checkout to time.
        preset: Of `craftax_online`.
        rounds: Turns that each checkout takes.
    """
    checkouts = [Path(__file__).parents[1]]
    if against is not None:
        checkouts.append(against)

    times = defaultdict(list)
    for _ in range(rounds):
        for checkout in checkouts:
            with tempfile.TemporaryDirectory() as cache:
                for start, seed in STARTS.items():
                    flags = ["--preset", preset, "--seed", str(seed)]
                    seconds = seconds_to_first_step(checkout, Path(cache), flags)
                    times[checkout, start].append(seconds)

    for (checkout, start), own in times.items():
        spread = f"{min(own):.1f}-{max(own):.1f}"
        print(f"{checkout}, {start}: {statistics.median(own):.1f} s ({spread})")


if __name__ == "__main__":
    tyro.cli(main)
