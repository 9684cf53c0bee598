import json
import runpy
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.catalog import images
from ptq.cli import cli, configured
from ptq.recipes import continual_minatar, evaluate, gymnax_online, image_mdp
from ptq.run import loop
from tests.recipes.classes import assert_classes
from tests.toys import refusal, rows

pytestmark = pytest.mark.slow


def write_images(path, seed=0):
    """Five classes: noise, with a bright row that tells them apart."""
    images, labels = np.random.default_rng(seed).random((100, 8, 8)) / 2, np.arange(100) % 5
    images[np.arange(100), labels] = 1
    np.savez(path, images=images, labels=labels)
    return path


def summary(out):
    return json.loads((out / "summary.json").read_text())


def test_the_image_mdp_learns_resumes_and_keeps_its_classifier(tmp_path, capsys, monkeypatch):
    data = write_images(tmp_path / "a.npz")
    flags = f"--data {data} --pool 8 --width 16 --switch-every 1600 --classifier-epochs 1"
    image_mdp.main(f"{flags} --steps 3200 --out {tmp_path}/long".split())
    printed = capsys.readouterr()
    assert "Training the classifier" in printed.err and "Reward per step: 0." in printed.out
    tokens = json.loads((tmp_path / "long/tokens.json").read_text())
    assert tokens["held_out_accuracy"] == 1 and f"{tokens['hamming_within']:.1f}" in printed.out
    assert tokens["hamming_within"] < tokens["hamming_between"] / 2
    assert summary(tmp_path / "long")["final_reward"] > 0.5
    assert [row["task"] for row in rows(tmp_path / "long/metrics.csv")] == [0] * 10 + [1] * 10

    image_mdp.main(f"{flags} --steps 1440 --out {tmp_path}/short".split())
    image_mdp.main(f"--resume --steps 3200 --out {tmp_path}/short".split())
    assert "Training the classifier" not in capsys.readouterr().err
    assert summary(tmp_path / "short")["state_digest"] == summary(tmp_path / "long")["state_digest"]
    assert "give it episodes with --time-limit" in refusal(
        evaluate.main, f"{tmp_path}/long", capsys
    )

    # With neither the data nor the cache, the run still holds the classifier.
    data.unlink()
    images.images.cache_clear()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    network = ptq.load(tmp_path / "long").transient.tokenizer.encoder.network
    assert network.values(np.repeat(np.eye(8)[3] * 0.75 + 0.25, 8)).argmax() == 3
    monkeypatch.undo()

    write_images(data, seed=1)
    line = f"--resume --steps 4k --out {tmp_path}/short"
    with pytest.raises(SystemExit, match="2"):
        image_mdp.main(line.split())
    assert "env.digest was" in capsys.readouterr().err
    assert "too few for a pool of 250" in refusal(image_mdp.main, f"--data {data}", capsys)


def test_a_users_encoder(tmp_path, monkeypatch, capsys):
    script = Path(__file__).parents[2] / "recipes" / "examples" / "custom_encoder.py"
    flags = f"--data {write_images(tmp_path / 'a.npz')} --pool 8 --agent tm-only --steps 320"
    monkeypatch.setattr(sys, "argv", [script.name, *flags.split(), "--out", f"{tmp_path}/run"])
    runpy.run_path(str(script), run_name="__main__")
    assert "Tokens from your encoder, 32 for each image" in capsys.readouterr().out
    line = f"--resume --out {tmp_path}/run"
    assert "is not a run of image_mdp" in refusal(image_mdp.main, line, capsys)


@pytest.mark.parametrize("agent", gymnax_online.Config.agent_specs())
def test_every_agent_traces_on_an_image_a_grid_and_a_vector(agent, tmp_path):
    tokenizer = "pixels" if agent == "ptq-iht" else "random-cnn"
    recipes = {
        image_mdp: f"--data {write_images(tmp_path / 'a.npz')} --pool 2 --tokenizer {tokenizer}",
        continual_minatar: "--games breakout",
        gymnax_online: "--env Pendulum-v1",
    }
    for recipe, flags in recipes.items():
        c = cli.parse(recipe.Config, "any", f"--agent {agent} --preset quick {flags}".split())

        def first_rollout(c=c, recipe=recipe):
            agent, env, key = configured.start_of(c, recipe.build, 0)
            return agent, loop.rollout(loop.initial_state(agent, env, 1, key), env)[1]

        built, log = eqx.filter_eval_shape(first_rollout)
        assert log["done"].shape == (c.period, 1)
        assert_classes(agent, built)


def test_the_replay_agents_have_their_published_settings():
    def built(agent):
        c = cli.parse(continual_minatar.Config, "any", ["--agent", agent])
        return c, eqx.filter_eval_shape(continual_minatar.build, c, jax.random.key(0))[0]

    (c, dqn), (pt_c, pt) = built("dqn"), built("pt-dqn")
    assert [layer.weight.shape for layer in dqn.permanent.layers] == [(63, 32), (2048, 256)]
    assert (c.lr, dqn.period, dqn.batch_size, dqn.replay.obs.dtype) == (1e-5, 1, 64, np.uint8)
    assert [layer.weight.shape for layer in pt.transient.permanent.layers] == [
        (63, 16),
        (1024, 128),
    ]
    assert (pt_c.lr, pt_c.transient_lr, pt_c.decay, pt.consolidate_every) == (
        1e-8,
        1e-4,
        0.75,
        50_000,
    )


def test_gymnax_online_runs_gymnasium_too(tmp_path):
    flags = f"--env gymnasium/FrozenLake-v1 --agent tm-only --steps 320 --out {tmp_path}"
    gymnax_online.main(flags.split())
    assert summary(tmp_path)["episodes"] == len(rows(tmp_path / "episodes.csv")) > 10


@pytest.mark.parametrize(
    ("recipe", "line", "cause"),
    [
        (gymnax_online, "--env Cartpole", "choose from CartPole-v1"),
        (gymnax_online, "--agent mine", "--agent must be one of"),
        (image_mdp, "--agent gem", "--agent must be one of"),
        (gymnax_online, "--filters 8", "0x0 grid is too small"),
        (gymnax_online, "--regularizer reset-all", "needs task boundaries"),
        (continual_minatar, "--games pong", "must be one of asterix"),
        (continual_minatar, "--num-envs 3", "must divide --switch-every"),
        (continual_minatar, "--agent nec --regularizer ewc", "not nec"),
        (continual_minatar, "--agent dqn --replay-capacity 2e9", "too large for memory"),
        (image_mdp, "--data nowhere", "cannot read nowhere: No such file"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(recipe, line, cause, tmp_path, capsys):
    assert cause in refusal(recipe.main, f"{line} --out {tmp_path}/run", capsys)
    assert not (tmp_path / "run").exists()
