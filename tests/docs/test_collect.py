"""Keeping a study's results beside its file."""

import pandas as pd
import pytest

from benchmarks.results.collect import collect


def add_run(folder, label, steps):
    """Collect one run, whose value at each step is that step. Returns the stored curves."""
    report = folder / label / "report"
    report.mkdir(parents=True)
    run = {"label": label, "seed": 0}
    pd.DataFrame([run | {"score": 1}]).to_csv(report / "seeds.csv", index=False)
    curve = pd.DataFrame(run | {"step": steps, "value": steps})
    curve.to_csv(report / "seed_curves.csv", index=False)
    collect(folder / "study.toml", report.parent, add=True)
    return pd.read_csv(folder / "study.curves.csv", index_col="label").drop(columns="seed")


def test_added_runs_take_the_stored_windows(tmp_path):
    first = add_run(tmp_path, "A", [20, 50, 80])
    both = add_run(tmp_path, "B", [4, 10, 40, 70, 94])
    assert list(both.columns) == list(first.columns) == ["step 15", "step 45", "step 75"]
    assert both.to_numpy().tolist() == [[20, 50, 80], [7, 40, 82]]


def test_a_run_beyond_the_stored_windows_is_refused_and_changes_nothing(tmp_path):
    add_run(tmp_path, "A", [20, 50, 80])
    with pytest.raises(SystemExit, match="longer than the stored"):
        add_run(tmp_path, "B", [20, 200])
    assert pd.read_csv(tmp_path / "study.seeds.csv")["label"].tolist() == ["A"]
