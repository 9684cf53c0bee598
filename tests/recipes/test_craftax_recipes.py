import json
import runpy
import sys
from pathlib import Path

import jax
import matplotlib.image
import pytest

import ptq
from ptq.recipes import craftax_online


def test_craftax_online_reports_and_resumes_exactly(tmp_path, capsys):
    def run(name, *flags):
        craftax_online.main(["--out", str(tmp_path / name), *flags])
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        return summary, (tmp_path / name / "episodes.csv").read_text()

    run("extended", "--preset", "quick", "--width", "16", "--steps", "64")
    assert "No episode ended" in capsys.readouterr().out
    extended, extended_episodes = run("extended", "--resume", "--steps", "8k")
    summary, episodes = run("long", "--preset", "quick", "--width", "16", "--steps", "8k")
    assert (extended["state_digest"], extended_episodes) == (summary["state_digest"], episodes)

    printed = capsys.readouterr().out
    for figure in ("mean_return", "percent_of_maximum", "crafter_score"):
        assert f"{summary[figure]:.2f}" in printed
    assert sum(name in printed for name in summary["achievement_rates"]) == 22
    assert matplotlib.image.imread(tmp_path / "long" / "learning_curve.png").std() > 0


@pytest.mark.parametrize(("name", "kind"), [("pqn", ptq.PQN), ("ptq-iht", ptq.PTQ)])
def test_other_agents_can_be_built(name, kind):
    config = craftax_online.Config(agent=name, width=16, depth=1)
    agent, env = craftax_online.build(config, jax.random.key(0))
    assert isinstance(agent, kind)
    assert agent.values(jax.numpy.zeros(env.obs_size)).shape == (17,)


def test_custom_transient(tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "recipes" / "custom_transient.py"
    monkeypatch.setattr(sys, "argv", [script.name, "--steps", "640", "--out", str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    header, row = (tmp_path / "metrics.csv").read_text().splitlines()
    metrics = dict(zip(header.split(","), map(float, row.split(",")), strict=True))
    assert metrics["step"] == 640
    assert metrics["weight_norm"] > 0 and metrics["q_transient"] > 0


def test_recipes_are_listed(capsys):
    runpy.run_module("ptq", run_name="__main__")
    assert "python -m ptq.recipes.craftax_online" in capsys.readouterr().out
