"""Advantage learning, perception, PPO and Stream Q(λ)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq._core.trees import replace
from ptq.agents.evaluated import for_evaluation, value_parts
from ptq.envs import Transition
from tests.toys import Probe, make_agent, one_hot_layout, play

KEY = jax.random.key(0)
DELAYED = Probe([[1, -1], [-1, -1]], [[0.0, 0.2], [0.0, 2.0]])
STATES = jnp.eye(2)


def step(action, reward, reached, truncated=False):
    fields = action, reward, False, truncated, STATES[reached], STATES[0 if truncated else reached]
    return Transition(*(jnp.asarray(x)[None] for x in fields))


def test_a_gap_of_a_half_doubles_each_shortfall():
    agent = make_agent("returns", DELAYED, lr=ptq.LinearSchedule(0.02, 0, 16_000), epsilon=1)
    agent = play(replace(agent, gap=jnp.float32(0.5)), DELAYED, 2, 1000, KEY)
    for part in (agent, agent.permanent):
        np.testing.assert_allclose(jax.vmap(part.values)(STATES), [[1, -0.6], [-2, 2]], atol=0.04)


class Swapping(ptq.AbstractPerception):
    """Swaps the actions in state 1, and adds the sum of the learner's actions to the features."""

    @property
    def layout(self):
        return one_hot_layout(2)

    def __call__(self, obs, memory):
        return obs + memory

    def actions(self, obs):
        return jnp.where(obs[1] > 0, jnp.array([1, 0]), jnp.array([0, 1]))

    def blank(self):
        return jnp.float32(0)

    def remember(self, memory, features, action, reward):
        return memory + action


def test_a_learner_meets_only_features_and_its_own_actions():
    learner = make_agent("pqn", DELAYED, epsilon=0, norm="none")

    @eqx.filter_jit
    def run(agent):
        agent, view = agent.start(STATES[:1])
        agent, middle, _ = agent.learn(view, step(1, 0.0, 1))
        _, last, (record, _) = agent.learn(middle, step(0, 0.0, 1, truncated=True))
        shown = value_parts(for_evaluation(agent, "frozen", 0.0), STATES[1], middle)["total"]
        return agent.act(middle, KEY), agent.values(STATES[1]), shown, last.features, record

    action, values, shown, features, record = run(ptq.Perceiving(Swapping(), learner))
    obs, own_action, *_, reached = (x[0].tolist() for x in record)
    assert (obs, own_action, reached, features.tolist()) == ([1, 2], 1, [2, 3], [[1, 0]])
    np.testing.assert_allclose(values, learner.values(STATES[1])[::-1], rtol=1e-5)
    np.testing.assert_allclose(shown, learner.values(jnp.array([1.0, 2]))[::-1], rtol=1e-5)
    assert action == shown.argmax()


def test_ppo_finds_the_delayed_reward_and_its_value():
    agent = play(make_agent("ppo", DELAYED, norm="none"), DELAYED, 2, 400, KEY)
    policy = jax.nn.softmax(jax.vmap(agent.preferences)(STATES))
    assert policy[0, 0] > 0.95 and policy[1, 1] > 0.95
    np.testing.assert_allclose(jax.vmap(agent.values)(STATES), [[1, 1], [2, 2]], atol=0.1)


def test_stream_q_follows_its_equations():
    agent = ptq.StreamQ(2, 2, depth=0, gamma=0.5, lambda_=0.5, key=KEY)
    weights = np.vstack([agent.layers[0].weight, agent.layers[0].bias]).astype(float)
    agent, view = agent.start(STATES[:1])
    seen, sums, trace, state = [np.eye(2)[0]], [], 0, 0

    def deviation(xs):
        return np.sqrt(np.var(xs, axis=0, ddof=1) + 1e-8) if len(xs) > 1 else 1

    def inputs(state):
        return np.append((np.eye(2)[state] - np.mean(seen, axis=0)) / deviation(seen), 1)

    for greedy, reward, reached in [(1, 1.0, 1), (1, 3.0, 0), (0, -1.0, 1), (1, 0.5, 1)]:
        x = inputs(state)
        action = int(np.argsort(x @ weights)[greedy])
        agent, view, _ = eqx.filter_jit(ptq.StreamQ.learn)(
            agent, view, step(action, reward, reached)
        )
        seen.append(np.eye(2)[state := reached])
        sums.append(reward + 0.5 * (sums or [0])[-1])
        error = (
            reward / deviation(sums) + 0.5 * max(inputs(state) @ weights) - (x @ weights)[action]
        )
        trace = 0.25 * greedy * trace + np.outer(x, np.eye(2)[action])
        weights += error * trace / max(1, 2 * max(abs(error), 1) * abs(trace).sum())
    np.testing.assert_allclose(agent.layers[0].weight, weights[:2], atol=1e-5)
    with pytest.raises(ptq.ConfigError, match="one environment, not 2"):
        agent.start(STATES)


def test_stream_q_learns_values_in_the_units_of_the_rewards():
    options = {"gamma": 0.5, "exploration": ptq.EpsilonGreedy(1.0), "lambda_": 0.0}
    agent = play(ptq.StreamQ(2, 2, 16, 1, **options, key=KEY), DELAYED, 1, 150, KEY)
    np.testing.assert_allclose(jax.vmap(agent.values)(STATES), [[1, 0.2], [0, 2]], atol=0.03)
