"""Keep a study's per-seed figures and learning curves as CSV files beside it.

    python benchmarks/results/collect.py recipes/studies/gem/gem_minatar.toml runs/gem_minatar

`NAME.seeds.csv` has a row for each method and seed, and a column for each figure that is known.
`NAME.curves.csv` has the same rows, and a column for the middle of each window of the curve.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro

import ptq
from ptq.cli.grid import read_study
from ptq.recipes._shared.names import recipe_loaders

MOST_WINDOWS = 150


def collect(study: Path, runs: Path, /) -> None:
    """Write the results of the STUDY file, whose runs are in the folder RUNS."""
    planned = read_study(study, recipe_loaders())
    folders = [runs / job.folder for job in planned.jobs]
    if planned.jobs[0].trains:
        finished = [folder for folder in folders if (folder / "summary.json").exists()]
        with tempfile.TemporaryDirectory() as report:
            ptq.analysis.write_report(*finished, out=report, target=planned.target)
            seeds, curves = _read(Path(report))
    else:  # An experiment compares its methods itself.
        (folder,) = folders
        seeds, curves = _read(folder)

    for name, table in (("seeds", seeds.dropna(axis=1, how="all")), ("curves", _wide(curves))):
        path = study.with_suffix(f".{name}.csv")
        table.to_csv(path, index=False, float_format="%.5g", lineterminator="\n")
        print(path)


def _read(folder: Path) -> tuple[Any, Any]:
    return pd.read_csv(folder / "seeds.csv"), pd.read_csv(folder / "seed_curves.csv")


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
