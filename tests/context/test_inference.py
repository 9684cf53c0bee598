"""The filter and the model's evidence against their textbook forms, and the labels of a replay."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.context.kalman import Belief, Evidence
from ptq.envs import Layout, OneHot, Scalar

LINE = Layout(extras=(Scalar("x", 3),))
ZERO = ptq.LinearSchedule(0.0, 0.0, 1.0)


def test_the_filter_is_the_textbook_kalman_filter():
    rng = np.random.default_rng(0)
    belief = Belief.around(jnp.zeros(3))
    mean, covariance = np.zeros(3), np.eye(3)
    for _ in range(5):
        design, seen = rng.normal(size=(2, 3)), rng.normal(size=2)
        noise = np.diag([0.5, 2.0])
        weighted = design.T @ np.linalg.inv(noise)
        evidence = Evidence(jnp.asarray(weighted @ seen), jnp.asarray(weighted @ design))
        belief = belief.update(evidence, jnp.array([0.9, 0.5, 1.0]))

        move = np.diag([0.9, 0.5, 1.0])
        mean, covariance = move @ mean, move @ covariance @ move + np.diag([0.19, 0.75, 0])
        gain = covariance @ design.T @ np.linalg.inv(design @ covariance @ design.T + noise)
        mean = mean + gain @ (seen - design @ mean)
        covariance = covariance - gain @ design @ covariance
    np.testing.assert_allclose(belief.mean, mean, atol=1e-5)
    np.testing.assert_allclose(belief.covariance, covariance, atol=1e-5)


def test_grid_moments_are_each_channels_total_and_first_moments():
    layout = Layout(3, 2, cell=(OneHot("kind", 2),), extras=(Scalar("x", 3),))
    grid = np.zeros((3, 2, 2), np.float32)
    grid[0, 1, 0] = grid[1, 1, 0] = grid[2, 0, 1] = 1
    summary = ptq.GridMoments(layout)(np.append(grid.ravel(), np.float32(7)))
    assert summary.tolist() == [2, 1, -1, 1, 2, -1, 7]
    assert ptq.GridMoments(LINE)(jnp.array([5.0])).tolist() == [5]
    assert ptq.GridMoments(layout, ((2, 12),))(np.arange(13.0))[6:].tolist() == [7]


def steps_with(signs, key):
    """Steps in which the action moves x with these signs, and the reward is noise."""
    obs_key, action_key, reward_key = jax.random.split(key, 3)
    obs = jax.random.normal(obs_key, (len(signs), 1))
    action = jax.random.uniform(action_key, (len(signs), 1), minval=-1)
    reward = jax.random.uniform(reward_key, (len(signs),), minval=-1)
    terminated = jnp.zeros(len(signs), bool)
    return ptq.ReplayBatch(obs, action, reward, terminated, obs + signs[:, None] * action)


@pytest.fixture(scope="module")
def model():
    """Trained with the sign as the first value of its context."""
    signs = jnp.tile(jnp.array([-1.0, 1.0]), 32)
    contexts = jnp.column_stack([signs, jnp.zeros_like(signs)])

    def step(model, key):
        steps = steps_with(signs, key)
        return model.rescaled(steps).update(steps, contexts), None

    fresh = ptq.OutcomeModel(LINE, 1, size=2, width=16, lr=0.01, key=jax.random.key(0))
    return jax.lax.scan(step, fresh, jax.random.split(jax.random.key(1), 400))[0]


def test_only_the_output_that_the_context_explains_is_relevant(model):
    change, reward, termination = model.relevance
    assert change > 0.9
    assert max(reward, termination) < 0.02


def test_evidence_points_to_the_context_of_the_steps_that_count(model):
    steps = steps_with(jnp.repeat(jnp.array([1.0, -1.0, -1.0, 1.0]), 8), jax.random.key(2))
    counted = jnp.tile(jnp.arange(16) < 8, (2, 1))
    evidence = jax.jit(lambda model: model.evidence(steps, counted))(model)
    best = evidence.information[:, 0] / evidence.precision[:, 0, 0]
    np.testing.assert_allclose(best, [1, -1], atol=0.1)


@pytest.mark.parametrize("total", [150, 290], ids=["filling", "overwritten"])
def test_old_steps_are_labelled_by_the_present_model(model, total):
    """Two environments switch in opposite directions, 80 steps before the end."""
    signs = jnp.where(jnp.arange(total) < total - 80, 1.0, -1.0)[:, None] * jnp.array([1.0, -1.0])
    moved = jnp.sin(jnp.arange(total + 1))[:, None, None] * jnp.ones((1, 2, 1))
    moves = jnp.diff(moved, axis=0)
    actions = moves * signs[..., None]

    def add(replay, row):
        obs, action, reached = row
        never = jnp.zeros(2, bool)
        step = ptq.ReplayBatch(obs, action, jnp.zeros(2), never, reached)
        return replay.add(step, never), replay.next_places

    replay = ptq.Replay(1, capacity=400, num_envs=2, action_size=1)
    replay, places = jax.lax.scan(add, replay, (moved[:-1], actions, moved[1:]))
    frozen = ptq.replace(model, optimizer=ptq.replace(model.optimizer, lr=ZERO))
    context = ptq.InferredContext(frozen).init(replay)
    assert not context.recall(replay, places[-100]).any()

    update = eqx.filter_jit(ptq.InferredContext.update)
    state = context.start(2)
    for index in range(8):
        context, state, _ = update(context, state, replay, places[-16:], jax.random.key(index))
    np.testing.assert_allclose(state.context[:, 0], [-1, 1], atol=0.5)
    np.testing.assert_allclose(context.recall(replay, places[-100])[:, 0], [1, -1], atol=0.5)
    np.testing.assert_allclose(context.recall(replay, places[-30])[:, 0], [-1, 1], atol=0.5)


def test_an_observed_context_averages_its_indices_and_refuses_others():
    context = ptq.ObservedContext([[0], [1, 2]])
    shown = context.current(None, jnp.array([[1.0, 0.5, 0.0]]))
    np.testing.assert_allclose(shown, [[4 / 3, -1 / 6]], rtol=1e-6)
    with pytest.raises(ptq.ConfigError, match="indices"):
        context.init(ptq.Replay(2, 40))
