"""Time `python -m ptq.recipes.report` on 100 made-up Craftax runs of 100,000 episodes each.

python benchmarks/report_speed.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

ACHIEVEMENTS = [f"goal_{n}" for n in range(22)]


def write_run(folder: Path, agent: str, seed: int, episodes: int) -> None:
    """A run folder of format 1, with only the files that a report reads."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(50, 400, episodes)
    steps = lengths.cumsum()
    # The agent improves over the run, and each achievement is harder than the one before.
    skill = np.linspace(0.1, rng.uniform(0.5, 0.9), episodes)
    chances = np.outer(skill, np.linspace(1, 0, len(ACHIEVEMENTS)))
    unlocked = (rng.random(chances.shape) < chances).astype(np.int8)
    returns = unlocked.sum(axis=1) - 0.9  # Dying costs 0.9.

    folder.mkdir()
    columns = {"seed": seed, "step": steps, "env": 0, "return": returns.round(6), "length": lengths}
    columns.update(zip(ACHIEVEMENTS, unlocked.T, strict=True))
    pd.DataFrame(columns).to_csv(folder / "episodes.csv", index=False)

    logged_steps = steps[::100]
    metrics = {"seed": seed, "step": logged_steps}
    for name in ("loss", "hit_rate", "occupancy"):
        metrics[name] = rng.random(len(logged_steps))
    pd.DataFrame(metrics).to_csv(folder / "metrics.csv", index=False)

    stored = {
        "format_version": 1,
        "config": {"agent": agent, "seed": seed},
        "task": {"achievements": ACHIEVEMENTS, "max_return": len(ACHIEVEMENTS)},
        "parts": {"agent": "made up"},
    }
    (folder / "config.json").write_text(json.dumps(stored))


def main(runs: int = 100, episodes: int = 100_000) -> None:
    """Write the runs, as five methods, in a temporary folder, and time a report on them."""
    with tempfile.TemporaryDirectory() as root:
        for seed in range(runs):
            write_run(Path(root, str(seed)), f"agent {seed % 5}", seed=seed, episodes=episodes)
        began = time.perf_counter()
        command = [sys.executable, "-m", "ptq.recipes.report", root, "--out", f"{root}/report"]
        subprocess.run(command, check=True)
        print(f"{time.perf_counter() - began:.1f} s; the target at the default size is 60 s")


if __name__ == "__main__":
    tyro.cli(main)
