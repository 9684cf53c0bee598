import csv
import json

import jax
import matplotlib.image
import numpy as np
import pytest

import ptq
from ptq.recipes import fixed_point, linear_control, linear_prediction

pytestmark = pytest.mark.slow

SMALL = "--num-seeds 4 --tuning-seeds 2 --episodes 60 --episodes-per-task 10"


def run(recipe, flags, out):
    recipe.main([*flags.split(), "--out", str(out)])
    for figure in out.glob("*.png"):
        assert matplotlib.image.imread(figure).std() > 0
    return json.loads((out / "summary.json").read_text())


@pytest.mark.parametrize("recipe", [linear_prediction, linear_control])
def test_the_comparison(recipe, tmp_path):
    rates = "--td-lrs 1e-9,0.03,100 --transient-lrs 0.03,100 --permanent-lrs 0.001"
    summary = run(recipe, f"{SMALL} {rates}", tmp_path)
    assert list(summary["methods"]) == ["td", "td-reset", "pt-shared", "pt-separate"]
    assert (summary["tuning_seeds"], summary["reported_seeds"]) == ([0, 1], [2, 3, 4, 5])
    assert {p.stem for p in tmp_path.glob("*.png")} == {"learning_curves", "sensitivity", "values"}
    with (tmp_path / "curves.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name, entry in summary["methods"].items():
        curve = [float(row["mean"]) for row in rows if row["method"] == name]
        assert len(curve) == 60 and np.mean(curve) == pytest.approx(entry["mean"], rel=1e-4)
        assert entry["low"] < entry["mean"] < entry["high"]
        assert entry["transient_lr"] < 100
        if recipe is linear_prediction:
            assert entry["transient_lr"] == 0.03


def test_a_learner_that_never_moves_has_the_error_of_zero_values(tmp_path):
    rates = "--td-lrs 1e-12 --transient-lrs 1e-12 --permanent-lrs 1e-12"
    summary = run(linear_prediction, f"{SMALL} {rates} --num-seeds 1", tmp_path)
    env = ptq.envs.gridworld()
    transitions, rewards = env.matrices()
    values = ptq.theory.exact_values(transitions, rewards, 0.9)[0]  # The tasks are rotations.
    visits = ptq.theory.visit_distribution(transitions, env.start, env.terminal)[0]
    assert summary["methods"]["td"]["mean"] == pytest.approx(np.sqrt(visits @ values**2))
    assert summary["other_tasks"]["td"]["mean"] == pytest.approx(np.sqrt(visits @ values**2))
    assert summary["methods"]["td"]["low"] is None


def test_sampled_learning_closes_in_on_the_fixed_point(tmp_path):
    summary = run(fixed_point, "--draws 1000 --num-seeds 4", tmp_path)
    for name in ("theta", "w"):
        assert summary[name]["distance"]["mean"] < 0.15 * summary[name]["distance_at_start"]
    assert (tmp_path / "convergence.png").exists()


@pytest.mark.parametrize(
    ("recipe", "flags", "cause"),
    [
        (linear_prediction, "--episodes 150", "whole tasks"),
        (linear_prediction, "--td-lrs 0.1,nan", "--td-lrs"),
        (linear_prediction, "--episodes 2e9", "too large for memory"),
        (linear_control, "--epsilon 2", "--epsilon"),
        (fixed_point, "--permanent-features 9", "rank-deficient"),
        (fixed_point, "--transient-features 1 --num-tasks 1", "invisible"),
    ],
)
def test_bad_settings(recipe, flags, cause, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(recipe, flags, tmp_path / "run")
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_chains_rewards_make_its_values_exact():
    env = ptq.envs.FourierChain(episodes_per_task=1)
    key = jax.random.key(0)
    state, _ = env.reset(key)
    _, outcomes = jax.lax.scan(lambda state, _: env.step(state, 0, key), state, length=20)
    assert outcomes.terminated.tolist() == [False] * 19 + [True]
    returns = [0.9 ** np.arange(20 - start) @ outcomes.reward[start:] for start in range(20)]
    x = np.linspace(0, np.pi, 20)
    np.testing.assert_allclose(returns, np.cos(x) + state.weight * np.cos(3 * x), atol=1e-4)


def test_the_chain_needs_both_features_and_its_permanent_keeps_the_average(tmp_path):
    rates = "--td-lrs 0.1 --transient-lrs 0.1 --permanent-lrs 0.01"
    summary = run(linear_prediction, f"--task chain {SMALL} {rates}", tmp_path)
    errors = {name: entry["mean"] for name, entry in summary["methods"].items()}
    assert errors["td"] < min(errors["td-first-order"], errors["td-third-order"])
    kept = summary["average_task"]
    assert kept["pt-separate"]["mean"] < kept["pt-shared"]["mean"]
    assert summary["other_tasks"]["pt-separate"]["mean"] > kept["pt-separate"]["mean"]
