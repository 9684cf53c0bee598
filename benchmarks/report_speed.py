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

from ptq.store.format import FORMAT_VERSION

ACHIEVEMENTS = [f"goal_{n}" for n in range(22)]


def write_run(folder: Path, agent: str, seed: int, episodes: int) -> None:
    rng = np.random.default_rng(seed)
    lengths = rng.integers(50, 400, episodes)
    skill = np.linspace(0.1, rng.uniform(0.5, 0.9), episodes)[:, None]
    unlocked = (rng.random((episodes, 22)) < skill * np.linspace(1, 0, 22)).astype(np.int8)
    steps, returns = lengths.cumsum(), unlocked.sum(axis=1) - 0.9
    columns = {"seed": seed, "step": steps, "env": 0, "return": returns.round(6), "length": lengths}
    metrics = {name: rng.random(len(steps[::100])) for name in ("loss", "hit_rate", "occupancy")}
    folder.mkdir()
    table = pd.DataFrame(columns | dict(zip(ACHIEVEMENTS, unlocked.T, strict=True)))
    table.to_csv(folder / "episodes.csv", index=False)
    table = pd.DataFrame({"seed": seed, "step": steps[::100]} | metrics)
    table.to_csv(folder / "metrics.csv", index=False)
    stored = {
        "format_version": FORMAT_VERSION,
        "config": {"agent": agent, "seed": seed},
        "task": {"achievements": ACHIEVEMENTS, "max_return": 22},
        "parts": {"agent": "made up"},
    }
    (folder / "config.json").write_text(json.dumps(stored))


def main(runs: int = 100, episodes: int = 100_000) -> None:
    """Write the runs, as five methods, in a temporary folder, and time a report on them."""
    with tempfile.TemporaryDirectory() as root:
        for seed in range(runs):
            write_run(Path(root, str(seed)), f"agent {seed % 5}", seed, episodes)
        began = time.perf_counter()
        command = [sys.executable, "-m", "ptq.recipes.report", root, "--out", f"{root}/report"]
        subprocess.run(command, check=True)
        print(f"{time.perf_counter() - began:.1f} s; the target at the default size is 60 s")


if __name__ == "__main__":
    tyro.cli(main)
