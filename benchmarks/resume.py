"""Peak memory, time to resume and exactness after kills, for the real Craftax recipe.

    python benchmarks/resume.py

It runs the paper's configuration as a user would: once briefly, once left alone, and once killed
with SIGKILL at random moments and resumed. Needs a POSIX system.
"""

import json
import random
import tempfile
from pathlib import Path

import tyro
import whole_runs


def run(out: Path, steps: int, kill_after: float | None = None) -> whole_runs.Cost:
    """Start or resume a run."""
    flags = ["--resume", "--out", str(out), "--steps", str(steps), "--checkpoint-every", "512"]
    return whole_runs.run(flags, kill_after=kill_after)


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
