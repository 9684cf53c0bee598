"""craftax_continual and foragax."""

import csv
import dataclasses
import json

import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.analysis.aggregates import Intervals
from ptq.analysis.figures import report_figures
from ptq.analysis.measures import measure
from ptq.analysis.runs import find_runs
from ptq.recipes import craftax_continual, foragax, report
from ptq.run import loop
from tests.toys import assert_close, refusal, rows

pytestmark = pytest.mark.slow

TINY = "--width 8 --stretches 2 --replay-capacity 256 --period 32"


def built(recipe, flags):
    config = ptq.recipes.parse(recipe.Config, flags.split())
    agent, env, _ = ptq.recipes.start(config, recipe.build)
    return agent, env


def unwrapped(agent):
    """The names of its wrappers, with an adapter's for each `Adapting`, and the learner."""
    names = []
    while hasattr(agent, "agent"):
        names.append(type(getattr(agent, "adapter", agent)).__name__)
        agent = agent.agent
    return names, agent


@pytest.mark.exhaustive
def test_a_short_life_resumes_and_is_reported_by_the_kind_of_switch(tmp_path, capsys):
    flags = f"{TINY} --shortest-phase 500 --longest-phase 700"
    craftax_continual.main(f"{flags} --steps 3200 --out {tmp_path}/run".split())
    craftax_continual.main(f"--resume --steps 6400 --out {tmp_path}/run".split())
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    episodes = rows(tmp_path / "run/episodes.csv")
    assert summary["lifetime_return"] == pytest.approx(np.mean([row["return"] for row in episodes]))
    assert f"Lifetime return     {summary['lifetime_return']:6.2f}" in capsys.readouterr().out

    report.main(f"{tmp_path}/run --out {tmp_path}/report".split())
    assert "After a known regime" in capsys.readouterr().out
    assert (tmp_path / "report/regimes.png").exists()
    with (tmp_path / "report/table.csv").open() as file:
        (figures,) = csv.DictReader(file)
    known = [row for row in episodes if row["returning"] and row["since_switch"] >= row["length"]]
    expected = np.mean([row["return"] for row in known])
    assert float(figures["after_known_regime"]) == pytest.approx(expected)
    assert float(figures["lifetime_return"]) == pytest.approx(summary["lifetime_return"])

    (method,) = measure(find_runs([tmp_path / "run"]))
    never = np.full_like(method.after_switches["new"], np.nan)

    def titles(**curves):
        changed = dataclasses.replace(method, after_switches=method.after_switches | curves)
        figure = dict(report_figures([changed], "", [np.zeros(1)], Intervals()))["regimes"]
        return None if figure is None else [axes.get_title() for axes in figure.axes]

    assert titles() == ["A new regime", "A known regime"]
    assert titles(known=never) == ["A new regime"]
    assert titles(known=never, new=never) is None


def test_the_agent_is_the_same_in_every_scenario_and_knows_none():
    agent, _ = built(craftax_continual, TINY)
    names, learner = unwrapped(agent)
    assert names == ["ChannelRoles", "ActionRoles", "Perceiving", "RewardRegimes"]
    assert learner.consolidation.rehearsal.transforms[0].start == 464
    assert learner.consolidation.rewards.transforms[0].weight == pytest.approx(0.3)
    for scenario in ("rewards", "looks", "novel", "still"):
        other, _ = built(craftax_continual, f"{TINY} --scenario {scenario}")
        assert jax.tree.structure(other) == jax.tree.structure(agent)
        assert_close(other, agent, 0)


def test_the_ablation_is_the_learner_alone_and_the_ceiling_is_told():
    ablated, env = built(craftax_continual, f"{TINY} --ablate transient")
    plain, same_env = built(craftax_continual, f"{TINY} --agent replay-q")
    assert unwrapped(ablated)[0] == ["Perceiving"]
    assert_close((ablated, env), (plain, same_env), 0)
    slots, _ = built(craftax_continual, f"{TINY} --agent ptq-memory --ablate transient")
    assert slots.agent.transient_lr == 0

    told, env = built(craftax_continual, f"{TINY} --scenario rewards --told-regime")
    hindsight = told.agent.consolidation.rehearsal.transforms[0]
    obs = np.zeros(env.obs_size, np.float32)
    obs[-2] = 1
    features = told.perception(obs, told.perception.blank())
    assert features[hindsight.start : hindsight.stop].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    "flags", ["--agent ppo --adapters actions payoffs", "--agent pqn", "--agent pt-dqn"]
)
def test_a_baseline_can_take_a_rollout(flags):
    agent, env = built(craftax_continual, f"--width 8 {flags}")

    def metrics(key):
        return loop.rollout(loop.initial_state(agent, env, 1, key), env)[1]["metrics"]

    assert ("action_alarms" in eqx.filter_eval_shape(metrics, jax.random.key(0))) == (
        "ppo" in flags
    )


def test_foragax_runs_with_the_published_view(tmp_path):
    pytest.importorskip("foragax")
    foragax.main(f"{TINY} --steps 640 --out {tmp_path}/run".split())
    (metrics,) = rows(tmp_path / "run/metrics.csv")
    assert metrics["q_transient"] > 0
    names, learner = unwrapped(ptq.load(tmp_path / "run"))
    assert names == ["Restless", "Perceiving", "RecentPayoffs"]
    assert learner.consolidation.rehearsal.replay.obs.dtype == np.uint8

    names, learner = unwrapped(built(foragax, f"{TINY} --ablate transient")[0])
    assert (names, learner.transient_lr) == (["Restless", "Perceiving"], 0)
    names, dqn = unwrapped(built(foragax, "--agent dqn")[0])
    assert (names, dqn.huber, dqn.permanent.crelu) == (["Perceiving"], True, True)
    assert dqn.permanent.obs_size == 9 * 9 * 3 + 4 + 1


def test_foragaxs_things_are_the_foods_that_its_moves_enter():
    pytest.importorskip("foragax")
    agent, env = built(foragax, TINY)
    things = agent.agent.agent.adapter.things

    def step(carry, key):
        state, obs = carry
        action = env.random_action(key)
        state, outcome = env.step(state, action, key)
        return (state, outcome.obs), (things(obs, action)[1], outcome.reward)

    keys = jax.random.split(jax.random.key(0), 1000)
    met, rewards = map(np.asarray, jax.lax.scan(step, env.reset(keys[0]), keys)[1])
    assert set(rewards[met == 1]) == {4, -8}
    assert set(rewards[met == 2]) == {-2, -14}


@pytest.mark.parametrize(
    ("recipe", "line", "cause"),
    [
        (craftax_continual, "--scenario weather", "controls"),
        (craftax_continual, "--shortest-phase 30k", "--longest-phase"),
        (craftax_continual, "--agent pqn --ablate transient", "not pqn"),
        (craftax_continual, "--agent ppo --novelty 0.1", "--novelty is for"),
        (craftax_continual, "--adapters rewards payoffs", "--hindsight None"),
        (craftax_continual, "--recurrent gru", "--no-mirror"),
        (foragax, "--aperture 8", "odd"),
        (foragax, "--agent dqn --ablate transient", "not dqn"),
        (foragax, "--num-envs 2", "--num-envs 1"),
    ],
)
def test_bad_flags_are_refused(recipe, line, cause, capsys, tmp_path):
    assert cause in refusal(recipe.main, f"{line} --out {tmp_path}/run", capsys)
