"""The recipe `continual`, and `--ablate transient` in every recipe."""

import importlib
import json

import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.analysis.method import method_in_words
from ptq.recipes import continual, evaluate
from ptq.run import loop
from ptq.store.description import describe
from tests.toys import refusal, rows

pytestmark = pytest.mark.slow

TINY = "--width 4 --depth 1 --period 8 --minibatches 2"
OFF_POLICY = f"{TINY} --batch-size 4 --replay-capacity 64 --learn-after 8"


def built(line, recipe=continual):
    config = ptq.recipes.parse(recipe.Config, line.split())
    agent, env, _ = ptq.recipes.start(config, recipe.build)
    return agent, env


def traces(agent, env):
    def one_rollout(key):
        return loop.rollout(loop.initial_state(agent, env, 1, key), env)[1]

    return "task" in eqx.filter_eval_shape(one_rollout, jax.random.key(0))["info"]


def digest_of(run):
    return json.loads((run / "summary.json").read_text())["state_digest"]


@pytest.mark.parametrize("agent", continual.Config.agent_specs())
def test_every_agent_takes_a_task_with_continuous_actions(agent):
    change = "--change g,offset,actions --values 10,5 --told-regime"
    capacity = "--replay-capacity 256 --consolidate-every 64"
    learner, env = built(f"--env Pendulum-v1 {change} --agent {agent} {TINY} {capacity}")
    is_actor_critic = agent in ("contextual", "gem", "td3", "n-step-td3")
    assert learner.continuous == env.continuous == is_actor_critic
    assert traces(learner, env)


def test_gem_suits_discrete_actions_too_and_sequences_are_the_same_for_all_agents():
    line = f"--env Breakout-MinAtar --then Asterix-MinAtar --order random {TINY}"
    agent, env = built(f"{line} --agent gem --replay-capacity 64")
    assert isinstance(agent, ptq.DiscreteGEM) and traces(agent, env)
    assert eqx.tree_equal(env, built(f"{line} --agent pqn")[1])


def test_mujoco_resumes_exactly_within_an_episode_that_spans_a_change(tmp_path):
    changes = "--change gravity --values 9.81,3 --switch-every 28 --drift mass --drift-range 1,2"
    line = f"--env HalfCheetah-v5 --env-options time_limit=40 --agent td3 --num-envs 2 {changes}"
    line = f"{line} --drift-steps 60 {OFF_POLICY}".split()
    continual.main([*line, "--steps", "96", "--out", f"{tmp_path}/whole"])
    continual.main([*line, "--steps", "64", "--out", f"{tmp_path}/parts"])
    continual.main(["--steps", "96", "--out", f"{tmp_path}/parts", "--resume"])
    assert digest_of(tmp_path / "parts") == digest_of(tmp_path / "whole")


def test_taxi_takes_no_illegal_action_and_is_evaluated_on_every_regime(tmp_path):
    line = f"--env gymnasium/Taxi-v4 --change actions --num-regimes 2 --switch-every 200 {TINY}"
    line += " --agent pqn --epsilon-start 1 --steps 400 --eval-every 400 --eval-episodes 2"
    continual.main(f"{line} --out {tmp_path}/run".split())
    # An illegal pick-up or drop-off costs 10, and any other step at most 1.
    assert all(row["return"] >= -row["length"] for row in rows(tmp_path / "run/episodes.csv"))
    evaluations = rows(tmp_path / "run/evaluations.csv")
    assert {row["task"] for row in evaluations} == {0, 1}
    assert all(row["return"] >= -row["length"] for row in evaluations)
    evaluate.main(f"{tmp_path}/run --episodes 1 --json {tmp_path}/scores.json".split())
    scores = json.loads((tmp_path / "scores.json").read_text())["seeds"]
    assert scores["0"]["mean_return"] >= -200
    assert not built(f"{line} --no-action-mask")[1].layout.action_mask


def test_a_report_gives_the_steps_to_recover_from_a_switch_of_regime(tmp_path):
    line = "--env chain --change actions --num-regimes 2 --switch-every 2000 --steps 8000"
    continual.main(f"{line} --agent tm-only --decay 1 --gamma 0.9 --out {tmp_path}/run".split())
    (result,) = ptq.analysis.load_results(tmp_path / "run").to_dict("records")
    assert np.isfinite([result["after_switch"], result["on_return"]]).all()


def test_a_benchmark_has_its_length_and_prints_its_metric(tmp_path, capsys):
    foragax = ptq.recipes.parse(continual.Config, ["--env", "foragax-unending"])
    assert (foragax.steps, foragax.last_step) == (10_000_000, True)
    line = (
        f"--env shifted-cartpole --last-step --agent pqn {TINY} --steps 1600 --out {tmp_path}/run"
    )
    continual.main(line.split())
    episodes = rows(tmp_path / "run/episodes.csv")
    halves = [
        [x["return"] for x in episodes if (x["step"] > 800) == late] for late in (False, True)
    ]
    expected = np.mean([np.mean(half) for half in halves])
    assert f"benchmark's metric: {expected:.2f}" in capsys.readouterr().out
    (result,) = ptq.analysis.load_results(tmp_path / "run").to_dict("records")
    assert result["return_by_rollout"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--agent td3", "td3 needs continuous actions, and those of CartPole-v1 are discrete"),
        ("--change actions", "only 2 different regimes: set --num-regimes"),
        ("--change joint", "these actions are discrete"),
        ("--change channels", "needs a grid of categories"),
        ("--change gravity", "two or more different --values"),
        ("--change gravty --values 1,2", "no number named gravty"),
        ("--change gravity,length --values 1,2", "at most one parameter"),
        ("--change offset --values 1,2", "name it in --change"),
        (
            "--change gravity --values 1,2 --drift gravity --drift-range 1,2",
            "drift and switch",
        ),
        ("--change offset --then Acrobot-v1", "cannot be used with --change"),
        ("--change offset --num-regimes None --told-regime", "give --num-regimes a number"),
        ("--told-regime", "needs --change, --then or --drift"),
        ("--agent componet", "needs task boundaries"),
        ("--env shifted-cartpole --change offset", "published protocol: drop --change"),
        ("--env continual-minatar --num-envs 2", "has one environment"),
        ("--env foragax-unending --told-regime", "no regime to be told"),
        ("--agent pqn --ablate transient", "not pqn"),
    ],
)
def test_an_unsupported_combination_is_refused_with_its_cause(line, cause, capsys, tmp_path):
    assert cause in refusal(continual.main, f"{line} --out {tmp_path}/run", capsys)


@pytest.mark.parametrize(
    "line",
    [
        "craftax_online --preset tuned",
        "craftax_online --preset quick --replay-capacity 2048",
        "craftax_benchmark --preset quick",
        "continual_minatar --agent ptq-iht",
        "continual_minatar --agent pt-dqn --replay-capacity 64 --consolidate-every 64",
        "gymnax_online --agent ptq-neurips",
        "continual --preset replay",
    ],
)
def test_the_ablation_changes_only_the_transients_rate(line):
    name, _, flags = line.partition(" ")
    recipe = importlib.import_module(f"ptq.recipes.{name}")
    flags += " --width 4 --transient-width 4 --num-bins 4"

    def parts(flags):
        agent, env = built(flags, recipe)
        return describe("agent", agent) | describe("env", env)

    whole, ablated = parts(flags), parts(f"{flags} --ablate transient")
    assert ablated == parts(f"{flags} --transient-lr 0") != whole
    assert "transient switched off" in method_in_words(ablated)
    assert "switched off" not in method_in_words(whole)


def test_an_ablated_network_adds_nothing_to_the_permanent():
    agent, env = built(f"--agent ptq-neurips --ablate transient {TINY}")
    result = ptq.train(agent, env, steps=32, progress=False)
    obs = np.ones(env.obs_size, np.float32)
    np.testing.assert_array_equal(result.agent.values(obs), result.agent.permanent.values(obs))
