import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from tests.adapters.test_adapting import Witness
from tests.toys import Aim, Probe, make_agent

KEY = jax.random.key(0)
FIRST = ptq.ChosenTokens(2, [0])
SECOND = ptq.ChosenTokens(2, [1])


def actions_on(agent, observations):
    """What the agent does on each of these, with a row for each environment."""
    observations = jnp.asarray(observations, jnp.float32)
    never = jnp.zeros(observations.shape[1], bool)

    def step(carry, inputs):
        agent, view = carry
        next_obs, key = inputs
        action = agent.act(view, key)
        taken = ptq.envs.Transition(action, 0.0 * never, never, never, next_obs, next_obs)
        agent, next_view, _ = agent.learn(view, taken)
        return (agent, ptq.replace(next_view, view=None)), action

    inputs = jnp.roll(observations, -1, axis=0), jax.random.split(KEY, len(observations))
    _, actions = jax.lax.scan(step, agent.start(observations[0]), inputs)
    return np.asarray(actions)


def test_each_action_is_tried_in_rounds_in_each_context_and_then_the_learner_chooses():
    agent = ptq.Curious(Witness(), [FIRST, SECOND], num_actions=5, tries=2)
    # Both contexts are new, then only the second is, and then both are known but not together.
    phases = [[0, 0]] * 12 + [[0, 1]] * 12 + [[1, 1]] * 12 + [[1, 0]] * 12
    actions = actions_on(agent, np.array(phases)[:, None]).reshape(4, 12)
    for phase in actions[:3]:
        assert sorted(phase[:5]) == sorted(phase[5:10]) == [0, 1, 2, 3, 4]
        assert phase[10:].tolist() == [0, 0]
    assert not actions[3].any()


def test_environments_that_make_the_same_try_leave_the_others_owed():
    agent = ptq.Curious(Witness(), [FIRST], num_actions=6)
    actions = actions_on(agent, np.zeros((8, 4, 2)))
    assert len(set(actions[0])) < 4
    assert set(actions.ravel()) == set(range(6))
    assert not actions[-2:].any()


def test_evaluation_makes_the_tries_that_are_owed_unless_it_is_given_an_epsilon():
    env = Probe(successors=[[0, 0], [0, 0]], rewards=[[0.0, 1.0], [0.0, 1.0]], limit=10)
    network = ptq.PermanentMLP(2, 2, depth=0, input_norm="none", key=KEY)
    head = ptq.replace(network.head, weight=jnp.array([[0.0, 1.0], [0.0, 1.0]]))
    parts = ptq.replace(network, head=head), ptq.ZeroTransient(2), ptq.DecayOnly(4, 1.0)
    learner = ptq.PTQ(*parts, 0.0, exploration=ptq.EpsilonGreedy(0.0))
    agent = ptq.Curious(learner, [FIRST], num_actions=2, tries=100)
    scores = ptq.evaluate(agent, env, episodes=2, mode="transient")
    assert scores.episodes["return"].tolist() == [5, 5]
    assert ptq.evaluate(agent, env, episodes=2, epsilon=0).summary["mean_return"] == 10
    assert agent.act(agent.observe_first(jnp.eye(2)), KEY).tolist() == [1, 1]


def test_bad_arguments_are_named():
    with pytest.raises(ptq.ConfigError, match="continuous"):
        ptq.Curious(make_agent("td3", Aim()), [FIRST], num_actions=2)
    with pytest.raises(ptq.ConfigError, match="tokenizers"):
        ptq.Curious(Witness(), [], num_actions=2)
