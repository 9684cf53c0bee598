"""Kill runs with SIGKILL at random moments, resume them, and compare them with one left alone.

python benchmarks/faults/kills.py
"""

import collections
import random
import subprocess
import tempfile
import time
from pathlib import Path

import tyro
from common import command, finish, results

QUICK = "craftax_online --preset quick --replay-capacity 8192 --checkpoint-every 1024"


def attempt(words: list[str], delay: float, once_stepping: bool) -> bool:
    """Start a run and kill it after a delay. False if it had ended by then."""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        if once_stepping:
            for line in process.stderr:
                if b"steps/s" in line:
                    break
        time.sleep(delay)
        process.kill()
        if process.wait() > 0:
            raise SystemExit(f"a resume failed: {process.stderr.read().decode()}")
    return process.returncode < 0  # That is how a death by a signal is given.


def kill_once(words: list[str], out: Path, rng: random.Random) -> str | None:
    """Start a run and kill it. Returns what it was doing, or `None` if it had ended."""
    once_stepping = rng.random() < 0.5
    delay = rng.uniform(0, 1.5 if once_stepping else 8)
    before = sorted(out.glob("checkpoints/*"))
    if not attempt(words, delay, once_stepping):
        return None
    has_written = sorted(out.glob("checkpoints/*")) != before
    if has_written and (out / "checkpoints/.partial").exists():
        return "saving"
    if has_written or once_stepping:
        return "stepping"
    return "starting"


def main(kills: int = 100, job: str = QUICK, steps: int = 20_480, seed: int = 0) -> None:
    """Measure.

    Args:
        kills: How many in all. Half come within 8 s of the start, and half within 1.5 s of a step.
        job: A recipe and its flags.
        steps: The length of each run.
        seed: Decides the delays.
    """
    rng = random.Random(seed)
    moments = collections.Counter[str]()
    runs = 0
    differing = 0
    with tempfile.TemporaryDirectory() as folder:
        alone = finish(job, Path(folder, "alone"), steps)
        while moments.total() < kills:
            runs += 1
            out = Path(folder, str(runs))
            summary = out / "summary.json"
            while moments.total() < kills and not summary.exists():
                moment = kill_once(command(job, out, steps), out, rng)
                if moment is not None:
                    moments[moment] += 1
            outcome = results(out) if summary.exists() else finish(job, out, steps)
            if outcome != alone:
                differing += 1
    print(f"{moments.total()} kills {dict(moments)} in {runs} runs, of which {differing} differ")
    raise SystemExit(1 if differing else 0)


if __name__ == "__main__":
    tyro.cli(main)
