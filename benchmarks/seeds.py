"""Steps per second of several Craftax seeds: as processes, on a device each, and on one device.

    python benchmarks/seeds.py

It also checks that each seed plays the same episodes all three ways.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import tyro

import ptq

FLAGS = (
    "--preset small --input-norm running --minibatches 4 --lr 2e-3 --lr-end 5e-5 --lr-horizon 360k "
    "--transient-lr 1 --decay 0.7 --gamma 0.9 --epsilon-start 0.3 --epsilon-end 0.02 "
    "--epsilon-horizon 300k"
)


def run(out: Path, steps: int, commands: list[str]) -> float:
    """Start the commands together. Returns their steps per second, added up."""
    processes = []
    for index, own_flags in enumerate(commands):
        command = [sys.executable, "-m", "ptq.recipes.craftax_online"]
        command += FLAGS.split()
        command += [f"--steps={steps}", f"--out={out / str(index)}"]
        command += own_flags.split()
        processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    statuses = [process.wait() for process in processes]
    if any(status != 0 for status in statuses):
        raise SystemExit("a run failed")
    summaries = [json.loads(path.read_text()) for path in out.glob("*/summary.json")]
    return sum(summary["steps_per_second"] for summary in summaries)


def episodes_of(out: Path) -> pd.DataFrame:
    """All episodes under a folder, in a form that does not show which process played them."""
    episodes = ptq.analysis.load_episodes(out).drop(columns=["label", "run"])
    return episodes.sort_values(["seed", "step", "env"], ignore_index=True)


def main(num_seeds: int = 2, steps: int = 60_000) -> None:
    """Time a 2x256 PTQ-Memory with several seeds, three ways."""
    ways = {
        "processes": [f"--seed {seed}" for seed in range(num_seeds)],
        "num-seeds": [f"--num-seeds {num_seeds}"],
        "one device": [f"--num-seeds {num_seeds} --num-devices 1"],
    }
    with tempfile.TemporaryDirectory() as root:
        rates = {name: run(Path(root, name), steps, commands) for name, commands in ways.items()}
        episodes = {name: episodes_of(Path(root, name)) for name in ways}
    for name, rate in rates.items():
        same = "the same" if episodes[name].equals(episodes["processes"]) else "OTHER"
        print(f"{name:<12}{rate:8,.0f} steps/s, with {same} {len(episodes[name])} episodes")


if __name__ == "__main__":
    tyro.cli(main)
