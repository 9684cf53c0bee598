"""Searches of a study's settings, and the runs that follow them."""

import json
from pathlib import Path

import pandas as pd
import pytest

import ptq
from ptq.cli.registry import recipe_loaders
from ptq.recipes import study, tune
from ptq.study import trials
from ptq.study.grid import read_study
from ptq.study.search import Choice, Range
from tests.toys import refusal

pytestmark = pytest.mark.slow

# Each step pays `pay`, or in the second task 1 more, so the best trial is known.
SCRIPT = """
from dataclasses import dataclass
import numpy as np
import ptq

@dataclass(frozen=True, kw_only=True)
class Config(ptq.recipes.RunConfig):
    pay: float = 0.0

def build(c, key):
    if c.pay < 0:
        raise ptq.ConfigError("no debts")
    rewards = np.reshape([c.pay, c.pay + 1], (2, 1, 1, 1))
    env = ptq.envs.FiniteTasks([[[1.0]]], rewards, [[1.0]], [1], 40, time_limit=2)
    rule = ptq.DecayOnly(period=4, decay=1.0)
    return ptq.PTQ(ptq.ZeroPermanent(1), ptq.ZeroTransient(1), rule, 0.0), env

if __name__ == "__main__":
    ptq.recipes.launch("pay", Config, build)
"""
STUDY = """
recipe = "pay.py"
seeds = [100]
from_scratch = true
[settings]
steps = 160
log_every = 8
eval_every = 40
[tune]
trials = 6
percent = 50
[search]
pay = { low = -2, high = 8 }
"""
GAMES = """
recipe = "gymnax_online"
seeds = [100]
[search]
lr = { low = 1e-4, high = 1e-2, log = true }
width = { low = 16, high = "1k" }
rollout = [{ period = 8, minibatches = 1 }, { period = 32, minibatches = 4 }]
[[variants]]
name = "A"
search.lr = [0.1, 0.2]
[[variants]]
name = "B"
minibatches = 2
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pay.py").write_text(SCRIPT)


def read(text):
    Path("s.toml").write_text(text)
    return read_study(Path("s.toml"), recipe_loaders())


def search(text, folder):
    planned = read(text)
    Path(folder).mkdir(exist_ok=True)
    trials._Search(planned.methods[0], planned.budget, Path(folder)).run()
    return json.loads(Path(folder, "trials.json").read_text())["trials"]


def test_a_variant_searches_what_it_does_not_set():
    first, second = read(GAMES).methods
    rollouts = [{"period": 8, "minibatches": 1}, {"period": 32, "minibatches": 4}]
    width = Range("width", 16, 1000, log=False)
    assert first.search == [width, Choice("rollout", rollouts), ("lr", [{"lr": 0.1}, {"lr": 0.2}])]
    assert second.search == [Range("lr", 1e-4, 1e-2, log=True), width]
    assert read(GAMES.replace("low", "Low").replace("lr", "LR")).methods[1].search == second.search


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[100]", "[0]", "seed 0 would both tune and be reported"),
        ("lr = {", "lrr = {", "did you mean lr?"),
        ("low = 1e-4", "low = 0", "low must be above 0"),
        ("low = 1e-4", "low = 1", "low must be below high"),
        ("low = 1e-4, ", "", "needs low and high"),
        ("width =", "steps =", "steps belongs to the budget"),
        ("width =", "period =", "period is searched twice"),
        ("[0.1, 0.2]", "0.1", "must be a list of values"),
        ('name = "A"', 'name = "A"\nlr = 1', "lr is searched, and is set as well"),
        ('name = "B"', 'name = "B"\nlr = 1\nwidth = 8', "B has nothing to search"),
        ("[search]", "[tune]\ntrails = 3\n[search]", "did you mean trials?"),
        ("[search]", "from_scratch = true\n[search]", "from_scratch needs eval_every"),
        ("[search]", 'score = "final"\n[search]', "unknown score"),
        ("[search]", 'reference = "C"\n[search]', "unknown reference"),
    ],
)
def test_a_faulty_search_is_refused(old, new, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        read(GAMES.replace(old, new))


def test_a_search_prunes_and_goes_on_exactly_after_an_interruption(monkeypatch):
    text = STUDY.replace("trials = 6", "trials = 8")
    whole = search(text, "whole")
    assert {trial["state"] for trial in whole} == {"finished", "pruned", "failed"}
    assert sorted((trial["settings"]["pay"] + 2) // 2 for trial in whole[:5]) == [0, 1, 2, 3, 4]
    for trial in whole:
        pay = trial["settings"]["pay"]
        if trial["state"] == "failed":
            assert pay < 0 and trial["cause"] == "no debts"
        else:
            assert trial["score"] == pytest.approx(2 * pay, rel=1e-5)
            assert trial["steps"] == (80 if trial["state"] == "finished" else 40)

    # It dies inside a trial, after the record of a check and before that trial's checkpoint.
    save = trials._Search._save

    def die(self):
        save(self)
        if len(self._trials) > 3 and self._trials[-1]["checks"]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trials._Search, "_save", die)
        search(STUDY, "pieces")
    assert search(text, "pieces") == whole
    with pytest.raises(ptq.ConfigError, match=r"tune\.percent was 50\.0, and it is now 25\.0"):
        search(text.replace("percent = 50", "percent = 25"), "pieces")


def test_a_search_in_which_nothing_runs_can_be_tried_again():
    with pytest.raises(ptq.RunError, match="every trial failed; the first because no debts"):
        search(STUDY.replace("high = 8", "high = -0.5"), "none")
    assert not Path("none/trials.json").exists()


def test_the_winner_lives_on_new_seeds_and_the_report_gives_its_budget(capsys):
    read(STUDY.replace("trials = 6", "trials = 2"))
    assert "ptq.recipes.tune" in refusal(study.main, "s.toml", capsys)
    tune.main(["s.toml", "--out", "out"])
    assert "2 trials, on 50% of a run and 1 seed" in capsys.readouterr().out

    tried = json.loads(Path("out/run/search/trials.json").read_text())["trials"]
    stored = json.loads(Path("out/run/seed-100/config.json").read_text())["config"]
    assert (stored["pay"], stored["steps"]) == (max(t["settings"]["pay"] for t in tried), 160)
    for task in (0, 1):
        alone = json.loads(Path(f"out/run/task-{task}/seed-100/summary.json").read_text())
        assert alone["steps"] == 80
        assert alone["mean_return"] == pytest.approx(2 * (stored["pay"] + task))
    assert pd.read_csv("out/report/table.csv")["tuning_trials"].tolist() == [2]

    tune.main(["s.toml", "--out", "out"])
    assert "1 runs, of which 1 are finished" in capsys.readouterr().out


def test_no_point_is_repeated_while_another_is_untried():
    text = STUDY.replace("{ low = -2, high = 8 }", "[1, 2, 3, 4, 5, 6, 7]")
    tried = search(text.replace("trials = 6", "trials = 7\nprune = false"), "all")
    assert sorted(trial["settings"]["pay"] for trial in tried) == [1, 2, 3, 4, 5, 6, 7]


def test_a_trial_is_not_pruned_for_a_test_from_before_it_trained():
    text = STUDY.replace("eval_every = 40", "eval_every = 80").replace("low = -2", "low = 0")
    tried = search(text.replace("trials = 6", 'trials = 5\nscore = "average_performance"'), "out")
    assert [(trial["state"], trial["checks"]) for trial in tried] == [("finished", {})] * 5


@pytest.mark.parametrize(
    ("main", "table", "cause"),
    [
        (tune.main, "search", "rho has no effect on this agent"),
        (study.main, "grid", "rho is in a grid, but has no effect"),
    ],
)
def test_a_flag_without_effect_cannot_be_varied(main, table, cause, capsys):
    settings = 'recipe = "gymnax_online"\nseeds = [100]\n[settings]\nagent = "pqn"\nwidth = 4'
    read(f"{settings}\n[{table}]\nrho = [0.5, 0.9]")
    assert cause in refusal(main, "s.toml", capsys)
    assert not Path("runs").exists()
