"""A measure is right or unknown, whatever the logs lack."""

import math

import numpy as np
import pandas as pd
import pytest

import ptq
from ptq.analysis import transfer
from ptq.analysis.continual import Turn, recovery_levels
from ptq.analysis.drift import drift_figures
from ptq.analysis.switches import Sightings, Span, find_spans
from tests.analysis.test_report import STEPS, write_run

NONE = Sightings(np.array([], int), np.array([], int))


def sightings(*pairs):
    return Sightings(*np.transpose(pairs))


def test_switches_are_recorded_or_follow_from_the_turns_or_are_unknown():
    coarse = sightings((70, 0), (140, 1), (210, 0))
    whole = [Span(0, 0, 100), Span(1, 100, 200), Span(0, 200, 210)]
    assert find_spans(sightings((0, 0), (100, 1), (200, 0)), NONE, None, 210) == whole
    assert find_spans(NONE, coarse, 100, 210) == whole
    assert find_spans(sightings((140, 1), (200, 0)), coarse, 100, 210) == whole  # From a resume.
    assert find_spans(NONE, sightings((70, 0), (140, 0), (210, 1)), None, 210) is None
    assert find_spans(NONE, sightings((50, 0), (100, 0), (200, 1)), None, 200) == whole[:2]
    assert find_spans(NONE, sightings((70, 0), (210, 0)), 100, 210) is None


def made_tests(steps, spans, first=None):
    steps = np.array(steps)
    returns = {0: np.linspace(1, 0, len(steps)) if first is None else first, 1: steps / 200}
    return transfer.Tests(steps, np.zeros_like(steps), returns, {}, spans=spans, end=200)


@pytest.mark.parametrize(
    ("steps", "unknown"),
    [
        ([0, 100, 200], set()),
        ([100, 200], {"tested_forgetting", "isolated_forgetting", "zero_shot_transfer"}),
        ([0, 70, 140, 200], {"tested_forgetting", "isolated_forgetting", "zero_shot_transfer"}),
        ([0, 100, 150], "all"),
    ],
)
def test_a_measure_needs_a_test_at_each_of_its_steps(steps, unknown):
    figures = transfer.method_figures([made_tests(steps, [Span(0, 0, 100), Span(1, 100, 200)])])
    del figures["permanent_performance"]
    found = {name for name, (value,) in figures.items() if math.isnan(value)}
    assert found == (set(figures) if unknown == "all" else unknown)


def test_coras_scale_is_over_seeds_and_continual_worlds_end_points_are_means_of_five():
    spans = [Span(0, 0, 100), Span(1, 100, 200)]
    seeds = [made_tests([0, 100, 200], spans, np.array(own)) for own in ([0, 4, 4], [0, 1, 0])]
    assert transfer.method_figures(seeds)["isolated_forgetting"].tolist() == [0, 0.25]

    steps = np.arange(0, 201, 2)
    figures = transfer.method_figures([made_tests(steps, spans, first=steps**2.0)])
    learned, final = (np.mean(np.square(np.arange(end - 8, end + 1, 2))) for end in (100, 200))
    assert figures["tested_forgetting"] == pytest.approx([(learned - final) / 2])


def test_a_task_that_no_method_learned_has_no_level():
    def method(rise, rng):
        def turn(start):
            curve = 20 + rise * np.linspace(0, 1, 25) + rng.normal(size=25)
            return Turn(0, start, np.arange(1, 26), curve, curve[0], curve[-5:].mean())

        return [[turn(0), turn(25)] for _ in range(3)]

    rng = np.random.default_rng(0)
    assert sum(bool(recovery_levels([method(0, rng)] * 2)) for _ in range(100)) <= 2
    (level,) = recovery_levels([method(0, rng), method(30, rng)]).values()
    assert 39 < level < 44


def test_a_blank_drift_leaves_the_worst_level_unknown():
    episodes = {"step": np.arange(1, 101), "return": np.arange(100.0), "drift": np.arange(100.0)}
    assert drift_figures(episodes, 100, drifts=True)["worst_level"] == 54.5
    episodes["drift"][70] = np.nan
    assert math.isnan(drift_figures(episodes, 100, drifts=True)["worst_level"])


def test_methods_are_compared_at_equal_steps(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"runs/a{seed}", seed, (STEPS + seed)[:500])
        write_run(tmp_path / f"runs/b{seed}", seed, STEPS + seed, agent="b")
    text = ptq.analysis.write_report(tmp_path / "runs", out=tmp_path / "out")
    row = pd.read_csv(tmp_path / "out/differences.csv").set_index("figure").loc["final_return"]
    assert (row["difference"], row["steps"]) == (0, 5000)
    assert "first 5,000 steps" in text
    assert pd.read_csv(tmp_path / "out/table.csv")["steps"].tolist() == [5000, 10_000]


@pytest.mark.parametrize("name", ["Permanent Return", "permanent-return"])
def test_a_reworded_header_of_the_tests_is_read(name, tmp_path):
    run = write_run(tmp_path / "a", 0, STEPS / 1000)
    header = f"Seed,Step,Training,Task,Return,Length,Cut,{name}"
    (run / "evaluations.csv").write_text(f"{header}\n0,0,-1,0,1,5,0,1\n0,{STEPS[-1]},0,0,4,5,0,3\n")
    assert ptq.analysis.load_results(run)["permanent_performance"].tolist() == [3]
