import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import ptq
from ptq.agents.inside import layers_of
from ptq.recipes import craftax_online, gymnax_online, parse
from tests.toys import Blank, play

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def built(recipe, flags):
    config = parse(recipe.Config, f"--preset general --replay-capacity 512 {flags}".split())
    return recipe.build(config, KEY)


def nameless(fields):
    return tuple(dataclasses.replace(field, name="") for field in fields)


def test_the_agent_is_the_same_in_both_recipes_and_reads_no_name(monkeypatch):
    agent, game = built(craftax_online, "--width 8 --novelty 0.1")
    cell = nameless(game.layout.cell)
    layout = dataclasses.replace(game.layout, cell=cell, extras=nameless(game.layout.extras))
    monkeypatch.setattr(
        gymnax_online, "make_environment", lambda *_: Blank(layout, game.num_actions)
    )
    other, _ = built(gymnax_online, "--width 8 --novelty 0.1")
    assert eqx.tree_equal(agent.agent, other.agent)
    assert isinstance(agent.agent.permanent.network, ptq.PermanentWindows)
    assert np.shape(agent.agent.permanent.watched) == (22, 10)  # Each value's bins.
    _, both = agent.agent.consolidation.rewards.transforms
    novelty, others = both.transforms
    assert [type(bonus) for bonus in (novelty, *others.transforms)] == [ptq.Novelty, ptq.Rarity]


@pytest.mark.parametrize(
    ("recipe", "flags", "first"),
    [
        (craftax_online, "--env craftax-classic-pixels", [ptq.Mosaic]),
        (craftax_online, "--agent pqn", []),
        (gymnax_online, "--env Breakout-MinAtar", [ptq.Recentred]),
        (gymnax_online, "--env Breakout-MinAtar --no-recentre", []),
        (gymnax_online, "--env CartPole-v1", []),
    ],
)
def test_it_suits_any_layout(recipe, flags, first):
    def one_rollout():
        agent, game = built(recipe, flags)
        return agent, play(agent, Blank(game.layout, game.num_actions), 1, 1, KEY)

    before, after = eqx.filter_eval_shape(one_rollout)
    perceptions = [type(layer.perception) for layer in layers_of(after)[:-1]]
    assert perceptions == [*first, ptq.Journal]
    assert jax.tree.structure(before) == jax.tree.structure(after)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--preset general --mirror", "cannot have --view journal"),
        ("--preset general --filters 4", "give --filters None"),
        ("--preset general --recurrent gru", "give --windows None"),
        ("--preset best --agent ppo --tries 1", "cannot have --tries"),
        ("--preset best --windows 4", "need a grid"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        parse(craftax_online.Config, flags.split())
