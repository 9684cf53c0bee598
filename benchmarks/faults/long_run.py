"""Memory and speed over each tenth of a long run.

    python benchmarks/faults/long_run.py

Speed is in steps per second of processor time, which other programs disturb less than the clock.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tyro
from common import command

JOB = "gymnax_online --env Breakout-MinAtar --num-envs 16 --width 64 --checkpoint-every 200k"


def last_step(metrics: Path) -> int:
    if not metrics.exists():
        return 0
    rows = metrics.read_text().split("\n")[1:-1]  # The last line may be half written.
    if not rows:
        return 0
    _, step = rows[-1].split(",")[:2]
    return int(step)


def main(job: str = JOB, steps: int = 10_000_000) -> None:
    """Measure.

    Args:
        job: A recipe and its flags.
        steps: The length of the run.
    """
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        with psutil.Popen(command(job, Path(folder), steps), stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                step = last_step(Path(folder, "metrics.csv"))
                if 0 < step < steps:
                    times = run.cpu_times()
                    samples.append((step, times.user + times.system, run.memory_info().rss))
                time.sleep(0.5)
        if run.returncode:
            raise SystemExit("the run failed")
        lines = Path(folder, "episodes.csv").read_bytes().count(b"\n")
        print(f"{lines - 1:,} episodes")

    sampled_steps, cpu_seconds, resident_bytes = np.transpose(samples)
    for tenth in range(10):
        rows = np.flatnonzero(sampled_steps * 10 // steps == tenth)
        speed = np.ptp(sampled_steps[rows]) / np.ptp(cpu_seconds[rows])
        mib = np.median(resident_bytes[rows]) / 2**20
        print(f"Tenth {tenth + 1}: {speed:,.0f} steps/s, {mib:,.0f} MiB")


if __name__ == "__main__":
    tyro.cli(main)
