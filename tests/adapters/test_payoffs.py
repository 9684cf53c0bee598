"""The adapters for rewards, and replay in hindsight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from tests.toys import one_hot_layout

KEY = jax.random.key(0)
LAYOUT = one_hot_layout(3)
THINGS = ptq.Things(3, [range(3)] * 2, by_action=False)
PAYOFFS = np.array([[1, 1, -1], [-1, 1, 1], [4, -1, -1]], np.float32)  # By regime and thing.


@jax.jit
def shown_after(adapter, things, rewards):
    def step(adapter, inputs):
        thing, reward = inputs
        obs = jax.nn.one_hot(thing, 3)
        adapter = adapter.learn(ptq.Experience(obs, jnp.int32(0), reward, reward > 9, obs, obs))
        return adapter, adapter.show(obs)[3:]

    return jax.lax.scan(step, adapter, (things, rewards))[1]


def believed(order, places=8, noise=0.0):
    """The place that is believed at each of 90 payoffs in each phase."""
    things = np.tile(np.arange(3), 30 * len(order))
    rewards = PAYOFFS[np.repeat(order, 90), things]
    rewards *= np.where(np.random.default_rng(0).random(len(rewards)) < noise, -1, 1)
    beliefs = shown_after(ptq.RewardRegimes(LAYOUT, THINGS, places), things, rewards + 0.2)
    return np.asarray(beliefs).argmax(axis=1).reshape(len(order), 90)


def test_a_new_regime_gets_a_place_and_a_known_one_is_recalled_sooner():
    places = believed([0, 1, 0, 2, 1, 2])
    assert (places[:, 3:] == np.array([0, 1, 0, 2, 1, 2])[:, None]).all()
    assert (places[[2, 4, 5], 2] == [0, 1, 2]).all()
    assert places[1, 2] == places[3, 2] == 0


def test_a_stray_payoff_opens_no_regime():
    assert not believed([0] * 6, noise=0.03).any()


def test_the_regime_unused_for_longest_gives_way():
    assert believed([0, 1, 0, 2, 0, 1], places=2)[:, -1].tolist() == [0, 1, 0, 1, 0, 1]


def test_recent_payoffs_are_kept_by_thing_and_grow_stale():
    adapter = ptq.RecentPayoffs(LAYOUT, THINGS, decay=0.5)
    shown = shown_after(adapter, np.array([0, 2, 0]), np.array([3.0, -1.0, 0.0], np.float32))
    assert adapter.layout.size == 3 + shown.shape[1]
    gains, losses, freshness = shown[-1].reshape(3, 4)
    np.testing.assert_allclose(gains, [0, 0.75, 0, 0], atol=1 / 255)
    np.testing.assert_allclose(losses, [0, 0, 0, 0.5], atol=1 / 255)
    np.testing.assert_allclose(freshness, [0, 0.25, 0, 0.5], atol=1 / 255)


def test_a_deed_meets_the_last_of_its_things_that_is_on():
    things = ptq.Things(4, [[0, 1], [3, 2]])
    obs = jnp.array([1.0, 1.0, 0.0, 0.0])
    assert things.shape == (2, 3)
    assert [int(number) for number in things(obs, jnp.int32(0))] == [0, 2]
    assert [int(number) for number in things(obs, jnp.int32(1))] == [1, 0]


def test_hindsight_swaps_regimes_and_their_known_payoffs_and_keeps_the_rest_of_a_reward():
    def shown(things, regimes):
        return jnp.array(np.c_[np.eye(3)[things], np.eye(3)[regimes]], jnp.float32)[:, None]

    # Regime 1 is the newest, and has not met thing 2.
    things, regimes = [0, 1, 2, 0, 1], [0, 0, 0, 1, 1]
    obs = shown(things, regimes)
    actions = jnp.zeros((5, 1), int)
    rewards = jnp.array(PAYOFFS[regimes, things])[:, None]
    steps = ptq.ReplayBatch(obs, actions, rewards, actions > 0, obs)
    hindsight = ptq.Hindsight(THINGS, range(3, 6), present=1.0).counted(steps)

    sequences = ptq.Sequences(
        obs=shown([0, 2, 0, 0, 0], [0, 0, 0, 0, 1]),
        actions=actions[:4],
        rewards=jnp.array([[0.8], [-1.0], [0.1], [-1.0]]),
        terminated=actions[:4] > 0,
        last=actions[:4] > 0,
        filled=actions[:4] == 0,
        extras=None,
    )
    rewritten = hindsight(sequences, jnp.zeros(1), KEY)
    np.testing.assert_allclose(rewritten.rewards[:, 0], [-1.2, -1, 0.1, 1], atol=1e-6)
    np.testing.assert_array_equal(rewritten.obs, shown([0, 2, 0, 0, 0], [1, 1, 1, 1, 0]))

    many = jax.tree.map(lambda rows: jnp.repeat(rows, 400, axis=1), sequences)
    drawn = ptq.replace(hindsight, present=jnp.float32(0.5))(many, jnp.zeros(1), KEY).obs[0, :, 3:]
    np.testing.assert_allclose(drawn.mean(axis=0), [0.25, 0.75, 0], atol=0.06)


def rehearsal(replay):
    return ptq.Rehearsal(replay, 2, 2, hindsight=ptq.Hindsight(THINGS, range(3, 6)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ptq.Things(3, [[0], [0, 1]]), "as many objects"),
        (lambda: ptq.Things(3, [[3]]), "from 0 to 2"),
        (lambda: ptq.Hindsight(THINGS, [3, 5]), "consecutive"),
        (lambda: rehearsal(ptq.Replay(5, 10)), "past the replay's 5 features"),
        (lambda: rehearsal(ptq.Replay(6, 10, clip_rewards=True)), "clips none"),
    ],
)
def test_bad_arguments_are_refused(make, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        make()
