"""Reports, on run folders whose figures are known."""

import json
import math
import shutil

import filelock
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ptq
from ptq.analysis import tables
from ptq.analysis.aggregates import Intervals
from ptq.analysis.figures import report_figures
from ptq.analysis.measures import measure
from ptq.analysis.runs import find_runs
from ptq.analysis.summary import format_summary
from ptq.analysis.text import Text, markdown, report_text
from ptq.recipes import report
from tests.toys import refusal

STEPS = np.arange(1, 1001) * 10


def write_run(folder, seed, returns, finished=True, **config):
    """An episode every 10 steps. `wood` is always reached, and `gold` in every other episode."""
    folder.mkdir(parents=True)
    stored = {
        "format_version": 1,
        "config": {"agent": "a", "seed": seed} | config,
        "task": {"achievements": ["wood", "gold"], "max_return": 20},
        "parts": {"key": f"[0, {seed}]"},
    }
    (folder / "config.json").write_text(json.dumps(stored))
    steps = STEPS[: len(returns)]
    episodes = {"seed": seed, "step": steps, "env": 0, "return": returns, "length": 10}
    episodes |= {"wood": 1, "gold": steps // 10 % 2}
    pd.DataFrame(episodes).to_csv(folder / "episodes.csv", index=False)
    metrics = {"seed": seed, "step": steps[99::100], "hit_rate": 0.5}
    pd.DataFrame(metrics).to_csv(folder / "metrics.csv", index=False)
    if finished:
        (folder / "summary.json").write_text("{}")
    return folder


def stair(height):
    return np.where(STEPS > 6000, height, 0.0)


def table(*paths, **options):
    return ptq.analysis.load_results(*paths, **options).set_index("label")


def test_the_figures_by_hand(tmp_path, capsys, monkeypatch):
    drawn = {}
    save = Figure.savefig

    def keep(figure, path):
        drawn[path.name] = figure
        save(figure, path)

    monkeypatch.setattr(Figure, "savefig", keep)
    for seed, height in enumerate([1, 4, 6, 100]):
        write_run(tmp_path / "runs" / f"a{seed}", seed, stair(height))
    write_run(tmp_path / "runs" / "b", 0, stair(2), agent="b")
    report.main([str(tmp_path / "runs"), "--out", str(tmp_path / "out"), "--target", "3"])

    a, b = pd.read_csv(tmp_path / "out/table.csv").to_dict("records")
    assert (a["seeds"], a["final_return"], a["percent_of_maximum"]) == (4, 5, 25)
    assert (a["area_under_curve"], a["steps_to_target"], a["seeds_at_target"]) == (2, 6200, 3)
    assert a["crafter_score"] == pytest.approx(math.sqrt(101 * 51) - 1)
    # The winsorised scores are 4, 4, 6 and 6, and t has one degree of freedom.
    half_width = 12.7062 * math.sqrt(4 / (2 * 1) * 2)
    assert [a["final_return_low"], a["final_return_high"]] == pytest.approx(
        [5 - half_width, 5 + half_width], abs=1e-3
    )
    assert b["final_return"] == 2 and math.isnan(b["final_return_low"])
    text = (tmp_path / "out/table.md").read_text()
    assert "| b | 1 | 10,000 | 2.00 | 0.80 | not reached (0 of 1 seeds did) | 10.00 |" in text
    assert "| 6,200 (" in text and text in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "out/seeds.csv")) == 5
    for name in ("learning_curves", "achievements", "memory"):
        assert (tmp_path / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    curves = [line.get_ydata() for line in drawn["learning_curves.png"].axes[0].lines]
    assert {(curve[0], curve[-1]) for curve in curves} >= {(0, 5), (0, 2)}


def test_running_folders_are_read_up_to_the_steps_that_all_seeds_have(tmp_path):
    write_run(tmp_path / "done", 0, STEPS / 1000)
    running = write_run(tmp_path / "running", 1, STEPS[:500] / 1000, finished=False)
    with (running / "episodes.csv").open("a") as file:
        file.write("1,5010,0,99")
    starting = write_run(tmp_path / "starting", 2, [], finished=False)
    (starting / "metrics.csv").unlink()
    with filelock.FileLock(running / ".lock"), pytest.warns(UserWarning) as caught:
        row = table(tmp_path).loc["a"]
    assert "episodes.csv, line 502 is left out" in str(caught[0].message)
    assert "starting has no episode yet" in str(caught[1].message)
    assert (row.seeds, row.steps, row.finished) == (2, 5000, False)
    assert row.final_return == pytest.approx(4.755)
    with pytest.warns(UserWarning, match="line 502"):
        episodes = ptq.analysis.load_episodes(tmp_path)
    assert len(episodes) == 1500 and episodes["return"].max() == 10
    assert list(ptq.analysis.load_metrics(running)) == ["label", "run", "seed", "step", "hit_rate"]


def test_a_dead_seed_is_left_out_and_named(tmp_path):
    write_run(tmp_path / "0", 0, stair(2))
    write_run(tmp_path / "1", 1, stair(4))
    dead = write_run(tmp_path / "2", 2, np.zeros(100), finished=False)
    (dead / ".lock").touch()
    with pytest.warns(UserWarning, match="stopped at step 1,000, so seed 2 is left out"):
        methods = measure(find_runs([tmp_path]))
    (row,) = tables.summary_rows(methods, 1, Intervals())
    assert (row["seeds"], row["steps"], row["final_return"]) == (2, 10_000, 3)
    assert row["finished"]
    assert "Seed 2 of a stopped at step 1,000" in markdown(
        report_text(methods, [row], Text([], []), Intervals())
    )
    assert table(dead).loc["a"].steps == 1000


def test_the_crafter_score_over_all_episodes(tmp_path):
    run = write_run(tmp_path / "a", 0, stair(1))
    episodes = pd.read_csv(run / "episodes.csv")
    episodes.assign(gold=(STEPS > 8000).astype(int)).to_csv(run / "episodes.csv", index=False)
    methods = measure(find_runs([run]))
    (row,) = tables.summary_rows(methods, 1, Intervals())
    assert row["crafter_score"] == pytest.approx(100)
    assert row["crafter_score_all_episodes"] == pytest.approx(math.sqrt(101 * 21) - 1)
    assert "| 100.00 | 45.05 |" in markdown(report_text(methods, [row], Text([], []), Intervals()))

    summary = {"steps": 9, "steps_per_second": 1, "episodic": True, "episodes": 2}
    summary |= {"final_episodes": 1, "mean_return": 1}
    assert "Crafter" not in format_summary(summary)
    printed = format_summary(summary | {"crafter_score_all_episodes": 22.6})
    assert "Over all of them:\n  Crafter score        22.60%" in printed


def test_a_setting_saved_again_as_a_whole_number_is_the_same_method(tmp_path):
    write_run(tmp_path / "0", 0, stair(1), rho=1.0, width=[8])
    write_run(tmp_path / "1", 1.0, stair(1), rho=1, width=[8.0])
    assert table(tmp_path).seeds.to_dict() == {"a": 2}


def test_a_long_label_stays_inside_the_figure(tmp_path):
    write_run(tmp_path / "a", 0, stair(1), label="W" * 150 + " and more, rho=0.5")
    _, figure = next(report_figures(measure(find_runs([tmp_path])), "", [], Intervals()))
    figure.draw_without_rendering()
    (legend,) = figure.legends
    box = legend.get_window_extent()
    assert box.x0 >= 0 and box.x1 <= figure.bbox.x1
    assert legend.get_texts()[0].get_text().count("W") == 150


def test_only_runs_of_one_method_are_pooled_and_a_seed_counts_once(tmp_path):
    write_run(tmp_path / "1", 0, stair(1), rho=0.5, steps=1, label="mine")
    write_run(tmp_path / "2", 1, stair(1), rho=0.5, steps=2, label="mine")
    write_run(tmp_path / "3", 0, stair(1), rho=0.9, label="mine")
    shutil.copytree(tmp_path / "3", tmp_path / "4")
    with pytest.warns(UserWarning, match="repeats seed 0"):
        seeds = table(tmp_path, tmp_path / "1").seeds
    assert seeds.to_dict() == {"mine, rho=0.5": 2, "mine, rho=0.9": 1}


def test_a_label_stays_text(tmp_path):
    write_run(tmp_path / "a", 0, stair(1), label=r"=1+1 | <b> $\oops$")
    text = ptq.analysis.write_report(tmp_path / "a", out=tmp_path / "out")
    assert r"| =1+1 \| \<b\> \$\\oops\$ |" in text
    assert pd.read_csv(tmp_path / "out/table.csv").label[0].startswith("'=1+1")


def test_what_cannot_be_reported_is_named(tmp_path, capsys):
    def refused(line):
        return refusal(report.main, f"{line} --out {tmp_path}/out", capsys)

    assert "at least one" in refused("")
    assert "is not a folder" in refused(tmp_path / "missing")
    assert "holds no training run" in refused(tmp_path)
    run = write_run(tmp_path / "a", 0, stair(1))
    with (run / "episodes.csv").open("a") as file:
        file.write("0,10010,0,lots,10,1,1\n")
    assert "column return is not all numbers" in refused(run)
    assert not (tmp_path / "out").exists()


def write_life(folder, rewards, agent="a", episodic=False):
    """A row of metrics every 10 steps, and tasks 0, 1, 0, ... for 1000 steps each."""
    write_run(folder, 0, rewards, agent=agent)
    stored = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(stored | {"task": {"episodic": episodic}}))
    steps = STEPS[: len(rewards)]
    rows = pd.DataFrame({"seed": 0, "step": steps, "task": (steps - 1) // 1000 % 2})
    rows.assign(reward=rewards, dormant=steps > 2000).astype({"dormant": int}).to_csv(
        folder / "metrics.csv", index=False
    )
    episodes = rows.assign(**{"return": 10 * rewards})
    (episodes if episodic else episodes[:0]).to_csv(folder / "episodes.csv", index=False)


def relearning(*delays):
    """Nothing for so many steps of each turn, and 1 after that."""
    return np.concatenate([(STEPS[:100] > delay).astype(float) for delay in delays])


@pytest.mark.parametrize("episodic", [False, True])
def test_continual_measures_by_hand(episodic, tmp_path):
    write_life(tmp_path / "a", relearning(400, 200, 20), episodic=episodic)
    write_life(tmp_path / "b", 0.5 * relearning(0, 0, 0), "b", episodic)
    text = ptq.analysis.write_report(tmp_path, out=tmp_path / "out")
    a, b = pd.read_csv(tmp_path / "out/table.csv").to_dict("records")
    unit, steps = (10, (240 + 80) / 2) if episodic else (1, (210 + 30) / 2)
    assert (a["steps_to_recover"], a["recovered"], a["dormant"]) == (steps, 1, 1)
    assert (a["on_return"], a["forgetting"]) == (unit / 2, unit / 2)
    assert a["lifetime_reward"] == pytest.approx(1 - 620 / 3000)
    # It has nothing to relearn, but never reaches the level that the other sets.
    assert (b["steps_to_recover"], b["recovered"], b["forgetting"]) == (1000, 0, 0)
    assert f"{0.8 * unit:g} in task 0" in text and "Steps to recover" in text
    assert pd.read_csv(tmp_path / "out/turns.csv").start.tolist() == [0, 1000, 2000] * 2
    assert matplotlib.image.imread(tmp_path / "out/recovery.png").std() > 0


def test_a_turn_under_way_is_not_measured_and_kinds_of_task_are_not_mixed(tmp_path):
    write_life(tmp_path / "a", relearning(0, 100, 500)[:230])
    row = table(tmp_path).loc["a"]
    assert (row.steps_to_recover, row.recovered) == (110, 1) and math.isnan(row.forgetting)
    write_run(tmp_path / "b", 0, stair(1), agent="b")
    with pytest.raises(ptq.ConfigError, match="report them apart"):
        table(tmp_path)
