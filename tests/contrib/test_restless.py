"""When `Restless` takes over from its learner, and with which actions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.contrib.restless import UsualWait
from ptq.envs import Layout, Transition

KEY = jax.random.key(0)


class Idle(ptq.AbstractAgent):
    """Always takes action −1, which no run takes."""

    period: int = eqx.field(static=True, default=1)
    mask_at: Any = eqx.field(static=True, default=None)

    def values(self, obs):
        return jnp.zeros(1)

    def start(self, obs):
        return self, None

    def act(self, view, key):
        return jnp.full(1, -1)

    def learn(self, view, transition):
        return self, None, None

    def end_rollout(self, view, records, key):
        return self, view, {}


def restless(num_actions=1000, patience=10, **options):
    return ptq.Restless(Idle(), num_actions, patience, chance=1.0, longest=4, key=KEY, **options)


def actions_of(agent, rewards, ends=None, obs=None):
    """The action of each step. `obs` are the observations that the steps reach."""
    ends = jnp.zeros(len(rewards), bool) if ends is None else ends
    obs = jnp.zeros((len(rewards), 1)) if obs is None else obs

    def step(carry, row):
        agent, view = carry
        reward, end, obs = (column[None] for column in row)
        action = agent.act(view, KEY)
        transition = Transition(action, reward, end, jnp.zeros(1, bool), obs, obs)
        return agent.learn(view, transition)[:2], action[0]

    return np.asarray(jax.lax.scan(step, agent.start(obs[:1]), (rewards, ends, obs))[1])


def own_steps(actions):
    return np.flatnonzero(actions == -1).tolist()


def test_runs_start_only_after_the_patience_and_end_at_a_gain():
    rewards = jnp.full(400, -1.0).at[300].set(0.5)
    actions = actions_of(restless(), rewards, ends=jnp.arange(400) == 350)
    assert own_steps(actions) == [*range(10), *range(301, 311)]
    lengths = np.diff(np.flatnonzero(np.diff(actions[10:300])))
    assert set(lengths) == {1, 2, 3, 4}


def test_any_reward_lets_a_loss_or_an_end_restart_the_wait():
    rewards = jnp.zeros(100).at[30].set(-1.0)
    actions = actions_of(restless(any_reward=True), rewards, ends=jnp.arange(100) == 60)
    assert own_steps(actions) == [*range(10), *range(31, 41), *range(61, 71)]


def test_a_relative_patience_spares_a_task_whose_rewards_are_regular_but_rare():
    steps = jnp.arange(1, 41_001)
    rewards = jnp.where((steps % 40 == 0) & (steps <= 40_000), 1.0, 0.0)
    assert len(own_steps(actions_of(restless(), rewards)[30_000:40_000])) == 2500

    actions = actions_of(restless(relative_patience=2.5), rewards)
    assert own_steps(actions[30_000:]) == list(range(10_100))


def test_the_usual_wait_counts_each_environments_reward_once():
    start = UsualWait(jnp.float32(1), jnp.float32(0))
    together = start.add(jnp.array([8, 500, 8]), jnp.array([True, False, True]))
    one = jnp.array([8]), jnp.array([True])
    assert together() == pytest.approx(start.add(*one).add(*one)())
    assert together() == pytest.approx(8 ** (1 - 0.99**2))


def test_runs_take_every_legal_action_and_no_other():
    masks = np.random.default_rng(0).random((2000, 5)) < [0.9, 0.0, 0.9, 0.5, 0.9]
    masks[:, 0] |= ~masks.any(axis=1)
    layout = Layout().with_action_mask(5)
    agent = restless(5, patience=0).with_action_mask(layout)
    assert agent.agent.mask_at == layout.action_mask

    actions = actions_of(agent, jnp.zeros(2000), obs=jnp.asarray(masks, jnp.float32))[1:]
    assert masks[np.arange(1999), actions].all()
    assert set(actions) == {0, 2, 3, 4}
