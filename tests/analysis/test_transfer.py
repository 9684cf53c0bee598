"""The measures from tests and of gradual change, against cases worked by hand."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import ptq
from ptq.analysis import drift, transfer

# Three tasks, each trained for 20 steps and tested every 10.
STEPS = [0, 10, 20, 30, 40, 50, 60]
TRAINING = [-1, 0, 0, 1, 1, 2, 2]
RETURNS = {
    0: [0, 60, 100, 70, 40, 30, 20],
    1: [0, 5, 10, 30, 50, 45, 40],
    2: [2, 0, -2, 4, 6, 8, 10],
}
SCRATCH = {0: [0, 60, 100], 1: [0, 10, 20], 2: [2, 6, 10]}


def as_tests(steps, training, returns):
    curves = {task: np.array(curve, float) for task, curve in returns.items()}
    return transfer.Tests(np.array(steps), np.array(training), curves, {})


def figures_of(tests):
    return {name: value for name, (value,) in transfer.method_figures([tests]).items()}


def write_run(folder, seed, steps, training, returns, **config):
    folder.mkdir(parents=True)
    stored = {"format_version": 1, "config": {"seed": seed} | config, "parts": {"agent": "A"}}
    (folder / "config.json").write_text(json.dumps(stored))
    (folder / "summary.json").write_text("{}")
    ends = {"seed": seed, "step": steps[1:], "task": training[1:]}
    pd.DataFrame(ends | {"return": seed}).to_csv(folder / "episodes.csv", index=False)
    pd.DataFrame(ends | {"reward": 1}).to_csv(folder / "metrics.csv", index=False)
    rows = [
        [seed, step, training[index], task, curve[index], curve[index] / 2]
        for index, step in enumerate(steps)
        for task, curve in returns.items()
    ]
    columns = ["seed", "step", "training", "task", "return", "permanent_return"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "evaluations.csv", index=False)


def test_the_measures_of_one_run():
    figures = figures_of(as_tests(STEPS, TRAINING, RETURNS))
    assert figures["average_performance"] == pytest.approx((20 + 40 + 10) / 3)
    assert figures["tested_forgetting"] == pytest.approx((80 + 10 + 0) / 3)
    assert figures["isolated_forgetting"] == pytest.approx((60 / 100 + 20 / 100 + 10 / 50) / 3)
    assert figures["zero_shot_transfer"] == pytest.approx((10 / 50 - 4 / 10 + 8 / 10) / 3)
    assert math.isnan(figures["permanent_performance"])


def test_a_task_that_returns_counts_for_each_phase_and_transfers_once():
    tests = as_tests([0, 10, 20, 30], [-1, 0, 1, 0], {0: [0, 8, 2, 10], 1: [0, 0, 5, 1]})
    figures = figures_of(tests)
    assert figures["tested_forgetting"] == pytest.approx((-2 + 4 + 0) / 3)
    assert figures["isolated_forgetting"] == pytest.approx((6 / 10 + 4 / 5) / 2)
    assert tests.first_phases == {0: (0, 0, 1), 1: (1, 1, 2)}


def test_forward_transfer():
    tests = as_tests(STEPS, TRAINING, RETURNS)
    alone = {k: as_tests(STEPS[:3], [k] * 3, {k: curve}) for k, curve in SCRATCH.items()}
    tops = {0: 100, 1: 50, 2: 10}
    # The curves' mean heights are 55, 30 and 8, and from scratch 55, 10 and 6.
    assert transfer.forward_transfer([tests], [alone], tops) == pytest.approx([(0.5 + 0.5) / 3])
    assert transfer.forward_transfer([tests], [alone], tops | {0: 55}) == pytest.approx([0.5])
    for partial in ({0: alone[0], 1: alone[1]}, alone | {2: alone[2].until(10)}):
        assert np.isnan(transfer.forward_transfer([tests], [partial], tops)).all()


def test_a_report_joins_runs_from_scratch_to_their_method(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path / f"runs/a{seed}", seed, STEPS, TRAINING, RETURNS, label="A")
        write_run(tmp_path / f"runs/b{seed}", seed, STEPS, TRAINING, RETURNS, label="[B_λ]")
        for task, curve in SCRATCH.items():
            folder = tmp_path / f"runs/scratch{seed}{task}"
            write_run(folder, seed, STEPS[:3], [task] * 3, {task: curve}, label="A", only_task=task)
    table = ptq.analysis.load_results(tmp_path / "runs").set_index("label")
    assert table["steps"].to_dict() == {"A": 60, "[B_λ]": 60}
    assert table.loc["A", "forward_transfer"] == pytest.approx(1 / 3)
    assert table.loc["A", "permanent_performance"] == pytest.approx(35 / 3)
    assert math.isnan(table.loc["[B_λ]", "forward_transfer"])
    assert "A, task 2 alone" in set(ptq.analysis.load_evaluations(tmp_path / "runs")["label"])
    assert ptq.analysis.load_results(tmp_path / "runs/scratch11")["label"][0] == "A, task 1 alone"

    out = tmp_path / "report"
    text = ptq.analysis.write_report(tmp_path / "runs", out=out, reference="[B_λ]")
    assert "| A | 2 | 60 | 23.33 (23.33 to 23.33) | 11.67 (11.67 to 11.67) | 30.00" in text
    assert r"against \[B_λ\]" in text or r"against \[B\_λ\]" in text
    assert text._repr_markdown_().count("data:image/png") == 2
    assert r"{[B\_$\lambda$]} & 2 & 60 & 23.33" in (out / "table.tex").read_text()
    phases = pd.read_csv(out / "phases.csv").query("label == 'A' and seed == 1")
    assert phases["return"].tolist() == [100, 10, -2, 40, 50, 6, 20, 40, 10]
    differences = pd.read_csv(out / "differences.csv").set_index("figure")
    # A seed's episodes return its number, so only pairing leaves no doubt of the difference.
    assert differences.loc["lifetime_return", ["difference_low", "difference_high"]].eq(0).all()
    assert all((out / f"{name}.png").exists() for name in ("tests", "transfer", "profiles"))
    with pytest.raises(ptq.ConfigError, match="no figure 'final'"):
        ptq.analysis.write_report(tmp_path / "runs", out=out, score="final")


def test_a_test_that_is_half_written_leaves_the_final_performance_unknown(tmp_path):
    write_run(tmp_path / "run", 0, STEPS, TRAINING, RETURNS)
    (tmp_path / "run/summary.json").unlink()
    path = tmp_path / "run/evaluations.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    table = ptq.analysis.load_results(tmp_path / "run")
    assert math.isnan(table["average_performance"][0])


def test_the_measures_of_a_drift():
    episodes = {
        "step": np.array([10, 50, 55, 60, 65, 80, 100]),
        "return": np.array([-9.0, -9.0, 2.0, 8.0, 6.0, 7.0, 4.0]),
        "drift": np.array([0.0, 0.0, 10.0, 20.0, 15.0, 20.0, 11.0]),
    }
    assert drift.drift_figures(episodes, 100, drifts=True) == {"worst_tenth": 4, "worst_level": 3}
    values, returns = drift.returns_by_level(episodes, 100)
    np.testing.assert_array_equal(values, [10.5, np.nan, 15, np.nan, 20])
    np.testing.assert_array_equal(returns, [3, np.nan, 6, np.nan, 7.5])


def test_an_infinite_test_or_a_lost_log_gives_no_wrong_figure(tmp_path):
    returns = RETURNS | {0: [math.inf, *RETURNS[0][1:]]}
    write_run(tmp_path / "run", 0, STEPS, TRAINING, returns)
    (tmp_path / "run/metrics.csv").write_text("")
    with pytest.warns(UserWarning):
        (row,) = ptq.analysis.load_results(tmp_path / "run").to_dict("records")
    assert math.isnan(row["isolated_forgetting"])
    assert row["tested_forgetting"] == pytest.approx((80 + 10 + 0) / 3)
