import json
import runpy
import shutil
from pathlib import Path

import equinox as eqx
import jax
import matplotlib.image
import numpy as np
import pytest

import ptq
from ptq.agents.inside import layers_of
from ptq.analysis.labels import label_of
from ptq.analysis.method import method_in_words
from ptq.cli import cli
from ptq.recipes import craftax_benchmark, craftax_online
from ptq.store.description import describe
from ptq.store.weights import with_weights
from tests.compat.stored import STORED
from tests.recipes.classes import assert_classes
from tests.toys import Blank, play, refusal

pytestmark = pytest.mark.slow

KEY, OBS = jax.random.key(0), np.zeros(1345, np.float32)


def test_craftax_online_reports_and_resumes_exactly(tmp_path, capsys):
    def run(name, *flags):
        craftax_online.main(["--out", str(tmp_path / name), *flags])
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        return summary, (tmp_path / name / "episodes.csv").read_text()

    run("extended", "--preset", "quick", "--width", "16", "--steps", "64")
    assert "No episode ended" in capsys.readouterr().out
    extended, extended_episodes = run("extended", "--resume", "--steps", "6400")
    summary, episodes = run("long", "--preset", "quick", "--width", "16", "--steps", "6400")
    assert (extended["state_digest"], extended_episodes) == (summary["state_digest"], episodes)

    printed = capsys.readouterr().out
    figures = "mean_return", "percent_of_maximum", "crafter_score"
    for figure in figures:
        assert f"{summary[figure]:.2f}" in printed
    assert sum(name in printed for name in summary["achievement_rates"]) == 22
    assert matplotlib.image.imread(tmp_path / "long" / "learning_curve.png").std() > 0

    agent = ptq.load(tmp_path / "long").agent
    assert int(agent.steps) == 6400 and agent.permanent.network.head.weight.shape == (16, 18)
    fresh = agent.consolidation.optimizer.init(agent.permanent)  # Its optax functions are back.
    assert jax.tree.structure(fresh.state) == jax.tree.structure(
        agent.consolidation.optimizer.state
    )
    config = cli.parse(craftax_online.Config, "any", ["--preset", "best", "--width", "16"])
    (started,) = with_weights([craftax_online.build(config, KEY)[0]], tmp_path / "long")
    assert (
        eqx.tree_equal(started.agent.permanent, agent.permanent) and int(started.agent.steps) == 0
    )
    (row,) = ptq.analysis.load_results(tmp_path / "long").to_dict("records")
    for figure in figures:
        assert row[figure.replace("mean", "final")] == pytest.approx(summary[figure])


def test_the_stored_craftax_run_resumes(tmp_path, capsys):
    stored = STORED / "craftax"
    run = shutil.copytree(stored, tmp_path / "run")
    craftax_online.main(["--out", str(run), "--resume", "--steps", "1024"])
    assert "Resuming at step 512" in capsys.readouterr().err
    old, new = ((folder / "episodes.csv").read_text() for folder in (stored, run))
    assert new.startswith(old) and new != old


def published(recipe, agent):
    config = cli.parse(recipe.Config, "any", ["--agent", agent, "--width", "8"])
    return config, recipe.build(config, KEY)[0]


def test_each_agent_has_its_published_settings():
    (_, alone), (_, neurips), (_, pqn) = (
        published(craftax_online, name) for name in ("tm-only", "ptq-neurips", "pqn")
    )
    assert isinstance(alone.permanent, ptq.ZeroPermanent)
    assert alone.transient.tables.values.shape == (2, 2048, 32, 17)
    assert alone.consolidation.decay == pytest.approx(0.95)
    assert neurips.consolidation.decay == pytest.approx(0.99)
    assert [layer.bias.size for layer in neurips.transient.network.layers] == [1024, 1024]
    assert neurips.transient.optimizer.lr(0) == pytest.approx(1e-4)
    assert (neurips.transient_lr, pqn.lambda_, pqn.minibatches) == (1, None, 8)

    for recipe, tables in ((craftax_online, 2), (craftax_benchmark, 16)):
        config, iht = published(recipe, "ptq-iht")
        assert iht.transient.tables.values.shape == (tables, 65_536, 17)
        assert iht.transient.minhash.num_hashes == 256
    assert (config.steps, config.num_envs, config.minibatches) == (250_000_000, 1024, 32)


@pytest.mark.parametrize("agent", craftax_online.Config.agent_specs())
def test_the_best_preset_suits_every_agent(agent):
    config = cli.parse(craftax_online.Config, "any", ["--preset", "best", "--agent", agent])

    def agent_and_values(obs):
        built, _ = craftax_online.build(config, KEY)
        return built, built.values(obs)

    built, values = eqx.filter_eval_shape(agent_and_values, OBS)
    assert values.shape == (17,)
    assert isinstance(built.perception, ptq.History)
    assert_classes(agent, built.agent)


@pytest.mark.parametrize(
    "flags",
    [
        "--tries 1 --survey 1 --own-cell",
        "--no-history",
        "--stretches 0",
        "--depth 0",
        "--view upright",
        "--recurrent gru --no-mirror",
        "--duelling None --regularizer continual-backprop",
        "--view grid --no-history --no-mirror --novelty None",
        "--q-lambda None --stretches 0 --novelty None",
    ],
)
def test_the_best_preset_learns_without_any_one_part(flags):
    line = f"--preset best --replay-capacity 512 {flags}"
    config = cli.parse(craftax_online.Config, "any", line.split())

    def one_rollout():
        agent, game = craftax_online.build(config, KEY)
        env = Blank(game.layout, game.num_actions)  # The game itself takes seconds to trace.
        return agent, play(agent, env, 1, 1, KEY)

    before, after = eqx.filter_eval_shape(one_rollout)
    assert jax.tree.structure(before) == jax.tree.structure(after)


def test_an_unknown_agent_is_refused(capsys):
    assert "--agent must be one of" in refusal(craftax_online.main, "--agent ptq-mine", capsys)
    with pytest.raises(ptq.ConfigError, match="got 'ptq-mine'"):
        craftax_online.build(craftax_online.Config(agent="ptq-mine", view="upright"), KEY)


def test_custom_agent(monkeypatch):
    folder = Path(__file__).parents[2] / "recipes" / "examples"
    monkeypatch.syspath_prepend(folder)
    script = runpy.run_path(str(folder / "custom_agent.py"))
    config = cli.parse(script["Config"], "any", ["--features", "1e1", "--width", "8"])
    agent, _ = script["build"](config, jax.random.key(0))
    assert agent.transient.weights.shape == (17, 10) and agent.transient_lr == pytest.approx(0.3)


def test_recipes_are_listed(capsys):
    runpy.run_module("ptq", run_name="__main__")
    assert "python -m ptq.recipes.craftax_online" in capsys.readouterr().out


def test_only_the_best_agent_gets_aids_in_the_full_game():
    def parsed(recipe, flags):
        return cli.parse(recipe.Config, "any", flags.split())

    config = parsed(craftax_online, "--preset best --env craftax --replay-capacity 512")

    def one_rollout():
        agent, game = craftax_online.build(config, KEY)
        return play(agent, Blank(game.layout, game.num_actions), 1, 1, KEY)

    surveying, _, curious, learner = layers_of(eqx.filter_eval_shape(one_rollout))
    assert isinstance(surveying.perception, ptq.Survey)
    assert isinstance(curious, ptq.Curious)
    assert isinstance(learner.consolidation.rewards.transforms[0], ptq.GainWeight)
    assert config.gain_weight == 0.25

    for other in (
        parsed(craftax_online, "--preset best"),
        parsed(craftax_online, "--preset basic --env craftax"),
        parsed(craftax_online, "--preset best --env craftax --agent pqn"),
        parsed(craftax_benchmark, "--preset quick --env craftax"),
    ):
        assert (other.survey, other.tries, other.gain_weight) == (None, None, None)


def test_the_tuned_preset_is_the_papers_algorithm_and_an_addition_is_named():
    config = cli.parse(craftax_online.Config, "any", ["--preset", "tuned", "--width", "8"])
    agent, env = craftax_online.build(config, KEY)
    assert agent.permanent.obs_size == env.obs_size == 1345
    parts = describe("agent", agent)
    assert method_in_words(parts) == "PTQ-Memory, which is Algorithm 6 of Anand and Precup (2026)"
    parts["agent.gap"] = "0.8"
    assert method_in_words(parts) == "PTQ-Memory, extended with advantage learning"
    assert label_of({"config": {"agent": "ptq-memory"}, "parts": parts}) == "ptq-memory extended"
