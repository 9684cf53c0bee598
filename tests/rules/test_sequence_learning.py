"""The parts of a contextual agent's learner, against numbers worked by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq.rules.rewards import RewardScale

KEY = jax.random.key(0)


def mlp(inputs, outputs):
    return ptq.PermanentMLP(inputs, outputs, 4, 1, input_norm="none", key=KEY)


def test_a_contextual_network_adds_a_head_for_each_value_of_the_context():
    critic = mlp(3, 2)
    network = ptq.Contextual(critic, size=2, inputs_after=1)
    inputs, own = jnp.array([1.0, 2.0, 0.5, -1.0, 3.0]), jnp.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(network.values(inputs), critic.values(own))

    network = eqx.tree_at(lambda n: n.heads.bias, network, jnp.array([2.0, 4.0, 10.0, 20.0]))
    expected = critic.values(own) + jnp.array([1 - 10, 2 - 20])
    np.testing.assert_allclose(network.values(inputs), expected, rtol=1e-6)
    np.testing.assert_allclose(network.training_values(inputs[None])[1][0], expected, rtol=1e-6)


def test_the_cumulative_norm_has_the_moments_of_all_its_inputs():
    inputs = np.random.default_rng(0).normal([1000, 0], [2, 1e-2], (30, 2)).astype(np.float32)
    norm = ptq.CumulativeNorm(2, clip=3.0)
    for batch in np.split(inputs, [1, 12]):
        norm, _ = norm.train(batch)
    expected = (inputs[0] - inputs.mean(axis=0)) / inputs.std(axis=0)
    np.testing.assert_allclose(norm(inputs[0]), expected, atol=1e-3)
    assert norm(jnp.array([0.0, 5.0])).tolist() == [-3, 3]
    assert ptq.CumulativeNorm(2, 3.0, kept=[1])(jnp.array([5.0, 5.0])).tolist() == [3, 5]


def test_the_reward_scale_leaves_out_zeros():
    scale = RewardScale().add(jnp.zeros(4))
    assert scale(jnp.float32(3)) == 3
    scale = scale.add(jnp.array([0.0, 1.0, -7.0])).add(jnp.array([5.0, 0.0]))
    assert scale(jnp.float32(10)) == pytest.approx(2)


def test_the_sampler_takes_its_share_of_recent_places_and_the_rest_by_priority():
    replay = ptq.replace(ptq.Replay(1, 255), used=jnp.int32(256), cursors=jnp.array([2]))
    sampler = ptq.RecencySampler(replay, recent_share=0.25, recent_steps=4)
    sampler = sampler.reweighted(jnp.array([100, 101]), jnp.array([5.0, 3.0]))
    assert sampler.priorities[6] == 3

    recent, others = np.split(np.asarray(sampler.sample(replay, 4000, KEY)), [1000])
    assert set(recent) == {254, 255, 0, 1}
    counts = np.bincount(others // 16)
    assert len(counts) == 16
    assert 2.3 < counts[6] / np.median(counts) < 3.3
    assert sampler.stored(jnp.array([99])).priorities[6] == 1


class Shown(ptq.AbstractPermanent):
    """Its values are its first two inputs."""

    weight: jax.Array

    def values(self, obs):
        return self.weight * obs[:2]


def sequences(obs, actions, filled):
    """A batch of one sequence, whose rewards are 1."""
    filled = jnp.array(filled)[:, None]
    last = ~jnp.roll(filled, -1)
    obs, actions = jnp.array(obs, jnp.float32)[:, None], jnp.array(actions)[:, None]
    return ptq.Sequences(obs, actions, jnp.ones(filled.shape), ~filled, last, filled, None)


def test_q_lambda_errors_have_the_gap_penalty_and_respect_a_mask():
    obs = [[1, 3, 1, 1], [2, 4, 1, 1], [6, 8, 1, 0], [9, 9, 0, 0]]
    drawn = sequences(obs, [0, 1, 0], filled=[True, True, False])
    options = {"gamma": 0.5, "lambda_": 0.5, "gap": 0.25}
    learner = ptq.QLambdaLearner(Shown(jnp.ones(())), optax.sgd(0.1), **options)
    # G₁ = 1 + 8/2 = 5, and G₀ = 1 + (4 + 5)/4. The first action is 2 below the best.
    assert learner.errors(drawn, KEY)[:, 0].tolist() == [3.25 - 0.5 - 1, 5 - 4, 0]
    masked = learner.with_mask_at((2, 3))
    assert masked.errors(drawn, KEY)[:, 0].tolist() == [3 - 0.5 - 1, 4 - 4, 0]

    updated, priorities, _ = learner.update(drawn, 0, KEY)
    assert priorities == pytest.approx(0.1 + 1.75)
    assert updated.network.weight == pytest.approx(1 + 0.1 * (1.75 * 1 + 1 * 4) / 3)


def test_an_actor_critic_learns_nothing_from_a_row_without_a_step():
    networks = ptq.ActorCritic(mlp(1, 1), [mlp(2, 1), mlp(2, 1)], optax.sgd(0.1), policy_delay=1)
    learner = ptq.ActorCriticLearner(networks)

    @jax.jit
    def critic_after(first_action, last_action):
        actions = [[first_action], [0.5], [last_action]]
        drawn = sequences([[1], [2], [3], [4]], actions, filled=[True, True, False])
        return learner.update(drawn, 0, KEY)[0].networks.critics[0].head.weight

    np.testing.assert_array_equal(critic_after(0.0, 0.0), critic_after(0.0, 1.0))
    assert not np.allclose(critic_after(0.0, 0.0), critic_after(1.0, 0.0))
