"""A user's wrapper, which training, evaluation, probes and `init_from` all see through."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq._core.arrays import digest, named_arrays
from ptq.agents.evaluated import for_evaluation
from tests.catalog.tiny import SPECS, tiny_agent
from tests.toys import Aim, Probe, play

KEY = jax.random.key(0)
BANDIT = Probe([[-1, -1], [-1, -1]], [[1.0, 0.0], [0.0, 0.0]])  # Action 0 earns 1.


class Flipped(ptq.AbstractAgentWrapper):
    agent: ptq.AbstractAgent

    def inner_obs(self, obs):
        return jnp.flip(obs)


class Counting(ptq.AbstractAgentWrapper):
    agent: ptq.AbstractAgent
    count: jax.Array

    def learn(self, view, transition):
        wrapper, view, record = super().learn(view, transition)
        return ptq.replace(wrapper, count=self.count + 1), view, record


def learner():
    """In state 1 the permanent prefers action 1, and the transient outweighs it for action 0."""
    features = ptq.ColumnFeatures(range(2))
    permanent = ptq.LinearPermanent(features, 2)
    transient = ptq.LinearTransient(features, 2)
    return ptq.PTQ(
        ptq.replace(permanent, weights=jnp.array([[0.0, 0.0], [9.0, 1.0]])),
        ptq.replace(transient, weights=jnp.array([[0.0, 2.0], [0.0, 0.0]])),
        ptq.Consolidation(optax.sgd(0.1), period=2, minibatches=1),
        transient_lr=0.1,
    )


@pytest.mark.parametrize(("mode", "expected"), [("frozen", 1.0), ("cleared", 0.0)])
def test_evaluation_reaches_the_learner_inside(mode, expected):
    agent = Flipped(learner())
    np.testing.assert_array_equal(agent.values(jnp.array([1.0, 0.0])), [2.0, 1.0])
    result = ptq.evaluate(agent, BANDIT, episodes=2, mode=mode, epsilon=0.0)
    assert result.summary["mean_return"] == expected


def test_a_wrappers_own_fields_are_fixed_in_evaluation_while_the_transient_learns():
    agent = Counting(learner(), jnp.int32(0))
    assert play(agent, BANDIT, 1, 2, KEY).count == 4
    played = play(for_evaluation(agent, "transient", 0.0), BANDIT, 1, 2, KEY).agent
    assert played.count == 0
    assert not np.array_equal(played.agent.transient.weights, agent.agent.transient.weights)


def test_forwarding_changes_nothing_for_continuous_actions():
    (spec,) = [spec for spec in SPECS if spec.name == "td3"]
    agent = tiny_agent(spec, Aim())
    wrapped = Counting(agent, jnp.int32(0))
    assert wrapped.continuous
    alone, inside = play(agent, Aim(), 1, 2, KEY), play(wrapped, Aim(), 1, 2, KEY).agent
    assert digest(named_arrays(alone)) == digest(named_arrays(inside))
    assert digest(named_arrays(alone)) != digest(named_arrays(agent))
