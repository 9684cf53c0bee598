"""What the fault benchmarks share."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# The paper's parts on a task that compiles in seconds.
SMALL = "gymnax_online --env maze --width 32 --num-bins 64 --num-envs 2 --log-every 512"


class Results(NamedTuple):
    """What must be the same in a run that was harmed and in one that was not."""

    state_digest: str
    episodes: bytes
    metrics: bytes


def command(job: str, out: Path, steps: int) -> list[str]:
    """`job` is a recipe and its flags."""
    recipe, *flags = job.split()
    flags += ["--out", str(out), "--steps", str(steps), "--resume"]
    return [sys.executable, "-m", f"ptq.recipes.{recipe}", *flags]


def finish(job: str, out: Path, steps: int) -> Results:
    """Run or resume to the end, and give the results."""
    subprocess.run(command(job, out, steps), check=True, capture_output=True)
    return results(out)


def results(out: Path) -> Results:
    summary = json.loads((out / "summary.json").read_text())
    return Results(
        state_digest=summary["state_digest"],
        episodes=(out / "episodes.csv").read_bytes(),
        metrics=(out / "metrics.csv").read_bytes(),
    )
