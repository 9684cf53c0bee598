"""What a run says about settings that do nothing, and the figures that cover its whole life."""

import dataclasses
import math

import jax
import numpy as np
import pytest

import ptq
from ptq.analysis.runs import find_runs
from ptq.recipes import AgentConfig, RunConfig, gem_tabular, launch
from ptq.run import notices
from ptq.store.description import describe
from ptq.store.identity import effective_parts
from tests.toys import SGD, Walk, rows

pytestmark = pytest.mark.slow

TINY = {"width": 2, "depth": 1, "transient_width": 2, "transient_depth": 1, "num_bins": 2}
TINY |= {"num_slots": 2, "band_length": 2, "replay_capacity": 8, "consolidate_every": 4}
TINY |= {"nec_entries": 4, "nec_neighbours": 2, "stretch_length": 2, "filters": (2,)}
TINY |= {"transient_lr": 0.5}
OTHER = {"input_norm": "none", "optimizer": "adam", "layer_norm": False, "filters": None}
OTHER |= {"temperature": 0.5, "carry_size": 3, "unroll_length": 2, "stored_carry": False}
OTHER |= {"terminal_cost": 0.5, "averaging": 0.5, "gain_weight": 0.5}
# Refused with an agent that does not use them, or only with another flag.
CHECKED = {"agent", "gap", "duelling", "weight_decay", "q_lambda", "epochs", "stretches"}
CHECKED |= {"regularizer", "temperature_end", "recurrent", "trace_lambda", "crelu", "huber"}
CHECKED |= {"cost_weight", "auxiliary_weight", "ablate"}


class Grid(Walk):
    layout: ptq.envs.Layout = ptq.envs.Layout(3, 3, (ptq.envs.OneHot("on", 1),))


def built(config):
    """What the settings decide. The structure holds the optax transformations."""
    agent = ptq.recipes.build_agent(config, Grid(), jax.random.key(0))
    optimizers = jax.tree.leaves(agent, is_leaf=lambda node: isinstance(node, ptq.Optimizer))
    transformations = [x.transformation for x in optimizers if isinstance(x, ptq.Optimizer)]
    return effective_parts(describe("agent", agent)), transformations


@pytest.mark.parametrize("agent", AgentConfig.agent_specs())
def test_the_unused_flags_are_those_that_change_nothing(agent):
    config = AgentConfig(**AgentConfig.defaults({"agent": agent}) | TINY, agent=agent)
    usual = built(config)
    inherited = {field.name for field in dataclasses.fields(RunConfig)}
    without_effect = set()
    for name in vars(config).keys() - inherited - CHECKED - {"windows"}:
        value = getattr(config, name)
        other = OTHER.get(name, value)
        if name not in OTHER:
            other = 2 * value if isinstance(value, int) else value / 2 + 0.01
        if built(dataclasses.replace(config, **{name: other})) == usual:
            without_effect.add(name)
    dense = dataclasses.replace(config, filters=None)  # Windows cannot be had beside filters.
    if built(dataclasses.replace(dense, windows=2)) == built(dense):
        without_effect.add("windows")
    assert without_effect == config.unused() - CHECKED


def test_an_unused_flag_gets_a_notice_and_makes_no_second_method(tmp_path, capsys):
    for name, flags in {"a": "", "b": "--epsilon-horizon 5", "c": "--lr 0.5"}.items():
        line = f"--agent q-learning --steps 100 --out {tmp_path / name} {flags}"
        gem_tabular.main(line.split())
        assert ("--epsilon-horizon has no effect" in capsys.readouterr().err) == (name == "b")
    labels = [run.label for run in find_runs([tmp_path])]
    assert labels == ["q-learning, lr=1.0", "q-learning, lr=1.0", "q-learning, lr=0.5"]


def test_a_flag_that_a_users_recipe_reads_counts_after_all(tmp_path, capsys):
    def build(c, key):
        return ptq.QLearning(ptq.QTables(7, 2, c.kappa / 4, 1), 8), Walk()

    for kappa in (1, 2):
        launch(
            "mine",
            AgentConfig,
            build,
            f"--steps 8 --kappa {kappa} --out {tmp_path}/{kappa}".split(),
        )
    assert "no effect" not in capsys.readouterr().err
    assert [run.label for run in find_runs([tmp_path])] == [
        "ptq-memory, kappa=1.0",
        "ptq-memory, kappa=2.0",
    ]


def test_a_run_far_shorter_than_its_schedules_is_told(tmp_path, capsys):
    falling = ptq.EpsilonGreedy(ptq.LinearSchedule(1.0, 0.1, 1000))
    agent = ptq.QLearning(ptq.QTables(7, 2, 0.5, 1), 8, exploration=falling)
    ptq.train(agent, Walk(), steps=8, out=tmp_path)
    assert "far longer (epsilon over 1,000)" in capsys.readouterr().err
    assert not list(notices.unreached(describe("agent", agent), 100))

    network = ptq.LinearPermanent(ptq.ColumnFeatures([0]), 2)
    constant = ptq.Optimizer(SGD, ptq.LinearSchedule(0.1, 0.1, 1e9))
    waiting = describe("agent", ptq.DQN(network, constant, ptq.Replay(7, 8), learn_after=50))
    assert list(notices.unreached(waiting, 40)) == [
        "Note: learn_after is 50, so in 40 steps the agent learns nothing"
    ]
    assert not list(notices.unreached(waiting, 50))


class Crafting(Walk):
    achievements = ("won",)
    max_return = 1.0
    score = ptq.envs.CraftaxClassic.score


def test_the_official_crafter_score_covers_every_episode(tmp_path):
    agent = ptq.QLearning(ptq.QTables(7, 2, 0.5, 1), 8)
    summary = ptq.train(agent, Crafting(), steps=800, out=tmp_path).summary
    episodes = rows(tmp_path / "episodes.csv")
    late = [row["won"] for row in episodes if row["step"] > 720]
    # With one achievement, the score is its percentage.
    assert math.isclose(summary["crafter_score"], 100 * np.mean(late))
    whole = 100 * np.mean([row["won"] for row in episodes])
    assert math.isclose(summary["crafter_score_all_episodes"], whole)
    assert not math.isclose(whole, summary["crafter_score"])
