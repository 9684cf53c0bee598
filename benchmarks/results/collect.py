"""Keep a study's per-seed figures and learning curves as CSV files beside it.

    python benchmarks/results/collect.py recipes/studies/gem/gem_minatar.toml runs/gem_minatar

`NAME.seeds.csv` has a row for each method and seed, and a column for each figure that is known.
`NAME.curves.csv` has the same rows, and a column for the middle of each window of the curve.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro

MOST_WINDOWS = 150


def collect(study: Path, runs: Path, /, add: bool = False) -> None:
    """Write the results of the STUDY file, whose runs are in the folder RUNS.

    Args:
        study: The study's file.
        runs: The study's folder.
        add: Keep the rows of the methods and seeds that RUNS lacks, as when a study is shared
            between machines.
    """
    # The study's report has them, or else the one run of an experiment that compares its methods.
    (found,) = [*runs.glob("report/seeds.csv")] or [*runs.glob("*/seed-*/seeds.csv")]
    seeds = pd.read_csv(found)
    curves = pd.read_csv(found.with_name("seed_curves.csv"))

    for name, table in (("seeds", seeds.dropna(axis=1, how="all")), ("curves", _wide(curves))):
        path = study.with_suffix(f".{name}.csv")
        if add and path.exists():
            together = pd.concat([pd.read_csv(path), table])
            table = together.drop_duplicates(["label", "seed"], keep="last")
        table.to_csv(path, index=False, float_format="%.5g", lineterminator="\n")
        print(path)


def _wide(curves: Any) -> Any:
    """A row for each run. All share one set of windows, whose means the cells hold."""
    axis = curves.columns[2]  # `step` or `episode`.
    runs = curves.groupby(["label", "seed"], sort=False)
    count = min(MOST_WINDOWS, runs.size().min())
    edges = np.linspace(0, curves[axis].max() + curves[axis].min() / 2, count + 1)
    centres = ((edges[1:] + edges[:-1]) / 2).round().astype(int)
    windows = centres[np.searchsorted(edges, curves[axis]) - 1]
    means = curves.assign(window=windows).pivot_table(
        index=["label", "seed"], columns="window", values="value", sort=False
    )
    return means.sort_index(axis=1).add_prefix(f"{axis} ").reset_index()


if __name__ == "__main__":
    tyro.cli(collect)
