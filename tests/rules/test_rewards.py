"""Reward transforms, against numbers worked by hand."""

import jax.numpy as jnp
import numpy as np

import ptq
from ptq.rules.rewards import BonusSum


def steps_with(rewards, terminated=None):
    """Each step goes from the observation (0, 0) to (1, 1)."""
    reward = jnp.array(rewards, jnp.float32)[:, None]
    ended = jnp.zeros_like(reward, bool) if terminated is None else jnp.array(terminated)[:, None]
    obs = jnp.zeros((len(reward), 1, 2))
    return ptq.RewardedSteps(obs, obs + 1, reward, ended, clock=0.0)


def test_whole_units_of_cost_are_weighted_and_nothing_else():
    steps = steps_with([-2.25, -1, -0.9999, -0.9, 0, 1.5])
    weighted = ptq.CostWeight(0.25).transform(steps)[:, 0]
    np.testing.assert_allclose(weighted[:3], [-0.75, -0.25, -0.2499], atol=1e-6)
    assert weighted[3:].tolist() == steps.reward[3:, 0].tolist()


def test_only_the_part_of_a_reward_above_1_is_weighted():
    weighted = ptq.GainWeight(0.25).transform(steps_with([-3, 0, 0.5, 1, 3]))
    assert weighted[:, 0].tolist() == [-3, 0, 0.5, 1, 1.5]


def test_a_chain_applies_its_transforms_in_order():
    steps = steps_with([3, 3], terminated=[False, True])
    clip, cost = ptq.ClipRewards(), ptq.TerminalCost(0.5)
    assert ptq.RewardChain(clip, cost).transform(steps)[:, 0].tolist() == [1, 0.5]
    assert ptq.RewardChain(cost, clip).transform(steps)[:, 0].tolist() == [1, 1]


def test_new_and_replayed_steps_get_the_same_bonuses_from_the_updated_counts():
    steps = steps_with([2, 2, 2], terminated=[False, False, True])
    novelty = ptq.Novelty(ptq.ChosenTokens(2, [0, 1]), scale=1.0)
    novelty = novelty.visit(novelty.contexts(steps.reached_obs))  # Three visits: a bonus of 1/2.
    stockpile = ptq.Stockpile([0], scale=0.25)
    for chain in (ptq.RewardChain(novelty, stockpile), BonusSum(novelty, stockpile)):
        updated, rewards = chain.update(steps, steps.terminated)
        assert rewards[:, 0].tolist() == [2.75, 2.75, 2]
        assert updated.transform(steps).tolist() == rewards.tolist()
        assert updated.transforms[0].visits.sum() == 6
