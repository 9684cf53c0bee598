import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq.rules.examples import predictive_loss
from tests.toys import Probe, play

KEY = jax.random.key(0)


def network(obs_size, outputs, depth=0):
    return ptq.PermanentMLP(obs_size, outputs, 16, depth, input_norm="none", key=KEY)


def test_events_are_rises_then_falls_then_termination():
    permanent = ptq.Predictive(network(5, 2), watched=[[0, 1], [2, 3]], key=KEY)
    obs = jnp.array([[0.0, 0, 1, 1, 0], [1, 0, 0, 0, 0], [0, 0, 1, 1, 0]])
    reached = jnp.array([[0.0, 1, 1, 0, 0], [0, 1, 0, 0, 9], [1, 1, 0, 0, 0]])
    rewards = jnp.array([0.0, -1, 2])
    events = permanent.events(obs, reached, rewards, jnp.array([False, False, True]))
    assert events.astype(int).tolist() == [
        [1, 0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 0],  # The first mean is as it was, and the last value is not watched.
        [0, 0, 1, 0, 0, 0, 1],  # Nothing is known of the observation after a termination.
    ]


def test_the_loss_by_hand():
    permanent = ptq.Predictive(ptq.Duelling(network(1, 3)), watched=[], weight=0.5, key=KEY)
    head = ptq.replace(permanent.head, weight=jnp.array([[1.0, 0, -1]]), bias=jnp.zeros(3))
    permanent = ptq.replace(permanent, head=head, gates=jnp.array([[0.0], [1.0]]))
    obs = jnp.ones((2, 1))
    events = jnp.array([[True, False, True]] * 2)
    minibatch = obs, jnp.array([1, 0]), jnp.array([3.0, 9]), jnp.array([True, False]), events
    loss, (_, metrics) = predictive_loss(permanent, minibatch)

    # Only the first row counts. Its value is 0, and its action doubles the logits to 2, 0 and −2.
    cross_entropy = np.log1p(np.exp(-2)) + np.log(2) + np.log1p(np.exp(2))
    assert metrics["loss"] == pytest.approx(4.5 / 2)
    assert loss == pytest.approx((4.5 + 0.5 * cross_entropy) / 2)


@pytest.mark.parametrize("replayed", [0, 30])
def test_it_learns_what_each_action_does_from_the_rewards_of_the_task(replayed):
    # In state 0, action 0 stays and action 1 leads to state 1. There both end, and one is rewarded.
    env = Probe([[0, 1], [-1, -1]], [[0.0, 0.0], [0.0, 1.0]])
    rehearsal = ptq.Rehearsal(ptq.Replay(2, 256), replayed, 4) if replayed else None
    rule = ptq.ReturnConsolidation(optax.adam(0.02), 8, 1, rehearsal=rehearsal, terminal_cost=5.0)
    permanent = ptq.Predictive(network(2, 2, depth=1), watched=[1], weight=1.0, key=KEY)
    agent = ptq.PTQ(permanent, ptq.ZeroTransient(2), rule, 0.0, exploration=ptq.EpsilonGreedy(1.0))
    permanent = play(agent, env, 1, 400, KEY).permanent

    # The value rose, the reward was positive, the value fell, the reward was negative, the end.
    expected = jnp.array([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 1, 0, 0, 1]], bool)
    obs = jnp.repeat(jnp.eye(2), 2, axis=0)
    _, values, losses = permanent.training_outputs(obs, jnp.array([0, 1, 0, 1]), expected)
    assert losses.max() < 0.2
    np.testing.assert_allclose(values[2], [-5, -4], atol=0.3)


def test_a_rule_that_would_drop_the_auxiliary_loss_is_refused():
    permanent = ptq.Predictive(network(2, 2), watched=[0], key=KEY)
    agent = ptq.PTQ(permanent, ptq.ZeroTransient(2), ptq.Consolidation(optax.sgd(0.1), 4, 1), 0.0)
    with pytest.raises(ptq.ConfigError, match="ReturnConsolidation"):
        eqx.filter_eval_shape(play, agent, Probe([[0, 1], [-1, -1]], [[0.0] * 2] * 2), 1, 1, KEY)


@pytest.mark.parametrize(
    ("watched", "cause"),
    [([2], "watched index"), ([0, [0, 1]], "one length"), ([[]], "one length")],
)
def test_bad_indices_are_refused(watched, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ptq.Predictive(network(2, 2), watched, key=KEY)
