import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from tests.toys import SGD, Probe, play

KEY = jax.random.key(0)
START = np.array([1.0, 0.0], np.float32)
SECOND = np.array([0.0, 1.0], np.float32)


def linear_agent(rule, transient_lr):
    features = ptq.ColumnFeatures([0, 1])
    return ptq.PTQ(
        permanent=ptq.LinearPermanent(features, 2),
        transient=ptq.LinearTransient(features, 2),
        consolidation=rule,
        transient_lr=transient_lr,
        gamma=0.5,
        exploration=ptq.EpsilonGreedy(1.0),
    )


def test_rarity_falls_with_the_share_of_episodes_that_reach_a_milestone():
    # Three episodes of one step turn on feature 1 twice and feature 2 once. 0 is no milestone.
    reached = jnp.array([[1.0, 1, 0], [1, 1, 1], [1, 0, 0]])[:, None]
    blank = jnp.zeros_like(reached)
    rarity = ptq.Rarity(range(1, 3), scale=2.0)
    assert rarity(blank, reached)[:, 0].tolist() == [2, 4, 0]

    rarity = rarity.counted(blank, reached, done=jnp.ones((3, 1), bool))
    common = 2 * (1 - 2 / 4) ** 2  # The fourth episode has begun.
    rare = 2 * (1 - 1 / 4) ** 2
    np.testing.assert_allclose(rarity(blank, reached)[:, 0], [common, common + rare, 0])
    assert not rarity(reached, reached).any()


def test_a_stockpile_pays_by_roots_up_to_enough_and_nothing_round_a_loop():
    stockpile = ptq.Stockpile([1], scale=2.0, enough=9)
    amounts = jnp.array([0.0, 1, 4, 16, -3, 0])
    obs = jnp.stack([jnp.arange(6.0), amounts], axis=1)
    assert stockpile(obs[:-1], obs[1:]).tolist() == [2, 2, 2, -6, 0]


def test_bonuses_and_the_terminal_cost_reach_fresh_steps_replayed_steps_and_the_transient():
    # Action 0 goes on to the second state, which pays the bonus. All else terminates.
    env = Probe([[1, -1], [-1, -1]], [[0.0, 0.0], [1.0, 1.0]])
    rule = ptq.ReturnConsolidation(
        ptq.Optimizer(SGD, 0.5),
        period=8,
        minibatches=1,
        decay=0.5,
        lambda_=0.0,
        rehearsal=ptq.Rehearsal(ptq.Replay(2, 64), stretches=2, stretch_length=4),
        bonuses=[ptq.Stockpile([1], scale=2.0)],
        terminal_cost=0.25,
    )
    agent = play(linear_agent(rule, transient_lr=0.1), env, 1, 300, KEY)
    for values in (agent.permanent.values, agent.values):
        np.testing.assert_allclose(values(SECOND), [0.75, 0.75], atol=1e-3)
        np.testing.assert_allclose(values(START), [2 + 0.5 * 0.75, -0.25], atol=1e-3)


def test_an_averaged_permanent_moves_its_share_of_the_way_to_the_learner():
    env = Probe([[-1, -1], [-1, -1]], [[1.0, 2.0], [0.0, 0.0]])
    rule = ptq.ReturnConsolidation(ptq.Optimizer(SGD, 0.5), 8, 1, averaging=0.25)
    agent = linear_agent(rule, transient_lr=0.0)
    first, second, last = (play(agent, env, 1, rollouts, KEY) for rollouts in (1, 2, 200))

    learned = first.consolidation.learner.values(START)
    assert learned.min() > 0
    np.testing.assert_allclose(first.permanent.values(START), 0.25 * learned, rtol=1e-6)
    expected = 0.75 * 0.25 * learned + 0.25 * second.consolidation.learner.values(START)
    np.testing.assert_allclose(second.permanent.values(START), expected, rtol=1e-6)
    np.testing.assert_allclose(last.permanent.values(START), [1, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ptq.Rarity(range(0), 1.0), "one or more features"),
        (lambda: ptq.Rarity(range(0, 4, 2), 1.0), "in a row"),
        (lambda: ptq.Rarity(range(3), 1.0)(jnp.zeros(2), jnp.zeros(2)), "past the 2 features"),
        (lambda: ptq.Stockpile([], 1.0), "at least one"),
        (lambda: ptq.Stockpile([2], 1.0)(jnp.zeros(2), jnp.zeros(2)), "past all 2"),
        (lambda: ptq.ReturnConsolidation(SGD, averaging=1.5), "averaging"),
        (lambda: ptq.ReturnConsolidation(SGD, averaging=0), "averaging"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        make()
