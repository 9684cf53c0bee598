import importlib.util
import json

import equinox as eqx
import jax
import numpy as np
import pytest
from PIL import Image

import ptq
from ptq.cli import cli, configured
from ptq.envs.gymnasium.adapter import BODIES
from ptq.recipes import evaluate, gem_continuous, gem_discrete, gem_tabular
from ptq.run import loop
from tests.toys import refusal

pytestmark = pytest.mark.slow

TINY = "--period 10 --minibatches 2 --batch-size 4 --replay-capacity 25 --learn-after 10 --width 8"


def summary(out):
    return json.loads((out / "summary.json").read_text())


def test_the_tabular_recipe_reports_its_value_error(tmp_path, capsys):
    gem_tabular.main(f"--steps 20k --out {tmp_path}".split())
    early = summary(tmp_path)["max_value_error"]
    assert f"at most {early:.4f} in size" in capsys.readouterr().out
    gem_tabular.main(f"--resume --steps 300k --out {tmp_path}".split())
    assert summary(tmp_path)["max_value_error"] < 0.01 < early


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        (gem_continuous, "--env Hopper-v5 --agent td3 --depth 1"),
        pytest.param(
            gem_discrete,
            "--env ALE/Breakout-v5 --sticky 0.25 --filters 2 --kernels 8 --strides 8",
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["mujoco", "atari"],
)
def test_real_simulators_train_and_resume_exactly(recipe, flags, tmp_path):
    recipe.main(f"{flags} {TINY} --steps 60 --out {tmp_path}/long".split())
    recipe.main(f"{flags} {TINY} --steps 30 --out {tmp_path}/short".split())
    halfway = summary(tmp_path / "short")["state_digest"]
    recipe.main(f"--resume --steps 60 --out {tmp_path}/short".split())
    assert halfway != summary(tmp_path / "short")["state_digest"]
    assert summary(tmp_path / "short")["state_digest"] == summary(tmp_path / "long")["state_digest"]
    agent = ptq.load(tmp_path / "long")
    if recipe is gem_discrete:
        assert (agent.replay.obs.shape, agent.replay.obs.dtype) == ((29, 84 * 84), np.uint8)
        assert not eqx.tree_equal(agent.twins, agent.targets)
        return
    assert not eqx.tree_equal(agent.networks.actor, agent.networks.target_actor)
    evaluate.main(f"{tmp_path}/long --episodes 2 --gif {tmp_path}/a.gif --gif-steps 3".split())
    assert Image.open(tmp_path / "a.gif").n_frames == 3


@pytest.mark.parametrize("body", BODIES)
def test_each_body_has_the_papers_settings(body):
    c = cli.parse(gem_continuous.Config, "any", ["--env", f"{body}-v5"])
    agent, env = eqx.filter_eval_shape(gem_continuous.build, c, jax.random.key(0))
    assert agent.planner.max_horizon == (5 if body in ("Humanoid", "Walker2d", "Hopper") else 1000)
    assert agent.replay.actions.shape == (100_001, env.num_actions)
    shapes = [layer.weight.shape for layer in agent.networks.critics[3].layers]
    assert shapes == [(env.obs_size + env.num_actions, 400), (400, 300)]


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        (gem_continuous, "--env MountainCarContinuous-v0 --floor"),
        (gem_continuous, "--env Reacher-misc --agent n-step-td3 --num-envs 2"),
        (gem_discrete, "--env ALE/Pong-v5 --agent double-dqn"),
        (gem_discrete, "--env CartPole-v1 --sticky 0.1"),
        (gem_tabular, "--agent double-q --slip 0.1 --num-envs 2"),
    ],
)
def test_other_agents_and_tasks_trace(recipe, line):
    c = cli.parse(recipe.Config, "any", line.split())

    def first_rollout():
        agent, env, key = configured.start_of(c, recipe.build, 0)
        return loop.rollout(loop.initial_state(agent, env, c.num_envs, key), env)[1]

    assert eqx.filter_eval_shape(first_rollout)["done"].shape == (c.period, c.num_envs)


@pytest.mark.parametrize(
    ("recipe", "line", "cause"),
    [
        (gem_continuous, "--env CartPole-v1", "actions of CartPole-v1 are not continuous"),
        (gem_continuous, "--env hopper", "choose from Hopper-v5"),
        (
            gem_continuous,
            "--agent td3 --max-horizon 5",
            "--max-horizon is for gem, n-step-td3, not td3",
        ),
        (gem_continuous, "--agent n-step-td3 --max-horizon None", "needs a --max-horizon"),
        (gem_continuous, "--width 1,2,3", "lists 3 layers, and --depth 2"),
        (gem_continuous, "--minibatches 5", "--policy-delay must divide"),
        (gem_discrete, "--env ALE/Pnog-v5 --sticky 0.25", "choose from pong"),
        (
            gem_discrete,
            "--env ALE/Pong-v5 --sticky 0.25 --filters 8",
            "kernel lists 3 convolutions",
        ),
        (
            gem_discrete,
            "--env ALE/Pong-v5 --sticky 0.25 --replay-capacity 1e9",
            "too large for memory",
        ),
        (gem_tabular, "--agent q-learning --floor", "--floor is for gem, not q-learning"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(recipe, line, cause, tmp_path, capsys):
    assert cause in refusal(recipe.main, f"{line} --out {tmp_path}/run", capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "extra"), [("ALE/Pong-v5", "atari"), ("Ant-v5", "mujoco")])
def test_a_missing_extra_is_named(name, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(ptq.ConfigError, match=rf"pip install '\.\[{extra}\]'"):
        ptq.envs.make(name)
