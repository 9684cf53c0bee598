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

    paths = {name: study.with_suffix(f".{name}.csv") for name in ("seeds", "curves")}
    kept = {name: pd.read_csv(path) for name, path in paths.items() if add and path.exists()}
    edges, centres = _windows_of(kept["curves"]) if "curves" in kept else _new_windows(curves)
    tables = {"seeds": seeds.dropna(axis=1, how="all"), "curves": _wide(curves, edges, centres)}

    for name, table in tables.items():
        if name in kept:
            table = pd.concat([kept[name], table]).drop_duplicates(["label", "seed"], keep="last")
        table.to_csv(paths[name], index=False, float_format="%.5g", lineterminator="\n")
        print(paths[name])


def _new_windows(curves: Any) -> tuple[Any, Any]:
    """The edges and the centres of equal windows that cover all the curves."""
    positions = curves[curves.columns[2]]
    count = min(MOST_WINDOWS, curves.groupby(["label", "seed"]).size().min())
    edges = np.linspace(0, positions.max() + positions.min() / 2, count + 1)
    return edges, ((edges[1:] + edges[:-1]) / 2).round().astype(int)


def _windows_of(table: Any) -> tuple[Any, Any]:
    """The same for a table that has been written. The last window has half a width to spare."""
    centres = np.array([int(column.split()[1]) for column in table.columns[2:]])
    width = np.diff(centres, prepend=-centres[0])[-1]
    return np.array([0, *(centres[1:] + centres[:-1]) / 2, centres[-1] + width]), centres


def _wide(curves: Any, edges: Any, centres: Any) -> Any:
    """A row for each run. All share one set of windows, whose means the cells hold."""
    axis = curves.columns[2]  # `step` or `episode`.
    if curves[axis].max() > edges[-1]:
        raise SystemExit("These runs are longer than the stored ones: collect all, without --add")
    windows = centres[np.searchsorted(edges, curves[axis]) - 1]
    means = curves.assign(window=windows).pivot_table(
        index=["label", "seed"], columns="window", values="value", sort=False
    )
    return means.sort_index(axis=1).add_prefix(f"{axis} ").reset_index()


if __name__ == "__main__":
    tyro.cli(collect)
