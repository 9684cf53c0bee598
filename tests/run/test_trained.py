"""Loading a trained agent, scoring it, filming it and starting from its weights."""

import json
import shutil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import ptq
from ptq.agents.evaluated import for_evaluation
from ptq.recipes import evaluate
from tests.toys import Probe, Walk, assert_close, contents, make_agent, refusal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    agent = make_agent("slots", Walk(), bins=2)
    out = tmp_path_factory.mktemp("run")
    return ptq.train(agent, Walk(), steps=480, num_envs=2, out=out, checkpoint_every=240)


def test_a_scripts_agent_loads_without_its_script(run):
    before, agent = contents(run.out), ptq.load(run.out)
    assert_close(agent, run.agent, 0)
    assert_close(jax.vmap(agent.values)(jnp.eye(7)), jax.vmap(run.agent.values)(jnp.eye(7)), 0)
    with pytest.raises(ptq.ConfigError, match=r"cannot store the function.*like="):
        agent.consolidation.optimizer.init(agent.permanent)
    assert eqx.tree_equal(ptq.load(run.out, like=make_agent("slots", Walk(), bins=2)), run.agent)
    assert contents(run.out) == before


def test_what_cannot_be_loaded_is_named(run, tmp_path):
    with pytest.raises(ptq.ConfigError, match="has no seed 1"):
        ptq.load(run.out, 1)
    with pytest.raises(ptq.ConfigError, match=r"weight is float32\[7,16\] .* float32\[7,8\] here"):
        ptq.load(run.out, like=make_agent("slots", Walk(), bins=2, width=8))
    with pytest.raises(ptq.ConfigError, match=r"config\.json cannot be read"):
        ptq.load(tmp_path)
    out = shutil.copytree(run.out, tmp_path / "copy")
    plan = {"agent": {"class": "subprocess:Popen", "fields": {"args": "true"}}}
    (out / "blueprint.json").write_text(json.dumps(plan))
    with pytest.raises(ptq.ConfigError, match=r"subprocess:Popen.*not defined here"):
        ptq.load(out)


def test_a_damaged_checkpoint_is_passed_over_and_left_in_place(run, tmp_path, capsys):
    out = shutil.copytree(run.out, tmp_path / "copy")
    (out / "checkpoints/480/manifest.json").write_text("{}")
    assert int(ptq.load(out).steps) == 240
    assert "480 is damaged" in capsys.readouterr().err and (out / "checkpoints/480").exists()


def test_each_mode_uses_the_parts_that_it_should():
    # One step that pays 1, 0 or -1. The permanent prefers the second, and the transient the third.
    env = Probe([[-1] * 3] * 2, [[1.0, 0.0, -1.0]] * 2, num_actions=3)
    agent = make_agent("custom", env, alpha=1)
    head = jnp.zeros((16, 3)), jnp.array([0.5, 0.6, 0.0]), jnp.array([[0.0, 0, 2]] * 2)
    agent = eqx.tree_at(
        lambda a: (a.permanent.head.weight, a.permanent.head.bias, a.transient.values), agent, head
    )

    def returns(mode):
        return ptq.evaluate(agent, env, episodes=40, mode=mode, epsilon=0).episodes["return"]

    assert returns("frozen").tolist() == [-1] * 40
    assert returns("cleared").tolist() == [0] * 40
    assert returns("transient").tolist() == [-1, 0] + [1] * 38
    assert isinstance(for_evaluation(agent, "transient", 0).consolidation, ptq.DecayOnly)
    with pytest.raises(ptq.ConfigError, match="is for PTQ agents"):
        ptq.evaluate(make_agent("pqn", env), env, mode="cleared")


def test_short_episodes_are_not_favoured():
    # Under a random policy an episode ends at once half of the time, or else lasts 50 steps.
    env = Probe([[-1, 1], [1, 1]], [[0.0, 1.0], [0.0, 0.0]], 50)
    result = ptq.evaluate(make_agent("pqn", env), env, episodes=401, num_envs=400, epsilon=1)
    assert len(result.episodes["length"]) == 401
    assert result.summary["mean_return"] == pytest.approx(0.5, abs=0.07)


def test_the_evaluate_recipe_scores_and_films(run, tmp_path, capsys):
    before = contents(run.out)
    line = f"{run.out} --episodes 2e1 --json {tmp_path}/a/b.json --gif {tmp_path}/e.gif"
    evaluate.main([*line.split(), "--mode", "transient"])
    result = json.loads((tmp_path / "a/b.json").read_text())["seeds"]["0"]
    assert result["episodes"] == 20 and f"{result['mean_return']:.2f}" in capsys.readouterr().out
    assert result["interval"][0] < result["mean_return"] < result["interval"][1]
    with Image.open(tmp_path / "e.gif") as gif:
        assert 4 <= gif.n_frames <= 12
    assert contents(run.out) == before
    assert "one run folder" in refusal(evaluate.main, "", capsys)
    assert "it is a folder" in refusal(evaluate.main, f"{run.out} --gif {tmp_path}", capsys)


def test_init_from_takes_the_permanent_part_only_and_is_not_needed_to_resume(run, tmp_path):
    source = shutil.copytree(run.out, tmp_path / "source")
    agent = make_agent("pqn", Walk(), lr=0)

    def train(agent, name, steps):
        out = tmp_path / name
        return ptq.train(agent, Walk(), steps=steps, out=out, init_from=source, resume=True).agent

    with pytest.raises(ptq.ConfigError, match=r"another network.*float32\[7,8\]"):
        train(make_agent("pqn", Walk(), width=8), "narrow", 8)
    with pytest.raises(ptq.ConfigError, match="no permanent weights"):
        train(make_agent("alone", Walk()), "alone", 8)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]

    train(agent, "new", 8)
    shutil.rmtree(source)
    trained = train(agent, "new", 16)
    np.testing.assert_array_equal(trained.permanent.head.weight, run.agent.permanent.head.weight)
    assert int(trained.steps) == 16
