import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.rules.replay import ReplayBatch
from ptq.rules.targets import Backup
from tests.toys import SGD, Probe, play

KEY = jax.random.key(0)
STATES = np.eye(8, dtype=np.float32)


class Table(ptq.AbstractPermanent):
    """Q(s, ·) = (s, s − 1), and so max Q(s, ·) = s."""

    def values(self, obs):
        return obs @ jnp.arange(8.0) - jnp.arange(2.0)


@eqx.filter_jit
def rehearse(rehearsal, rewards, gap=None, draws=1):
    """0 → 1 → 2, truncated; 3 → 4 → terminal; 5 → 6, the newest. Only 3 takes action 1."""
    left, reached = np.array([0, 1, 3, 4, 5]), np.array([1, 2, 4, 7, 6])
    steps = ReplayBatch(
        *map(jnp.asarray, (STATES[left], 1 * (left == 3), rewards, left == 4, STATES[reached]))
    )
    rehearsal = rehearsal.store(*jax.tree.map(lambda x: x[:, None], (steps, jnp.array(left == 1))))

    def draw(rehearsal, key):
        return rehearsal.draw(Table(), Backup(jnp.float32(0.5), gap), jnp.float32(0.5), key)

    rehearsal, examples = jax.lax.scan(draw, rehearsal, jax.random.split(KEY, draws))
    obs, *rest = jax.tree.map(lambda x: x[-1], examples)
    return rehearsal, obs.argmax(axis=-1), *rest


def test_rehearsed_returns_stop_at_ends_and_skip_rows_without_a_step():
    rehearsal = ptq.Rehearsal(ptq.Replay(8, 11, as_bytes=True), 64, 4)
    _, *examples = rehearse(rehearsal, np.ones(5, np.float32), jnp.float32(0.25))
    states, _, targets, filled = map(np.asarray, examples[:4])
    assert {*states[filled]} == {0, 1, 3, 4, 5}
    # G(0) = 1 + ½ (½ · 1 + ½ · G(1)). G(3) = 1 + ½ (½ · 4 + ½ · G(4)), less ¼ of its shortfall.
    inner = np.array([1.75, 2, 0, 2.25 - 0.25, 1, 4, 0, 0])
    np.testing.assert_allclose(targets[:-1][filled[:-1]], inner[states[:-1][filled[:-1]]])
    at_end = np.array([1.5, 2, 0, 3 - 0.25, 1, 4, 0, 0])
    np.testing.assert_allclose(targets[-1][filled[-1]], at_end[states[-1][filled[-1]]])


def test_selectivity_favours_good_surprises_and_a_symmetry_changes_half_the_stretches():
    symmetry = ptq.Symmetry((7, 1, 2, 3, 4, 5, 6, 0), (1, 0))
    options = {"selectivity": 2, "symmetry": symmetry}
    rehearsal = ptq.Rehearsal(ptq.Replay(8, 11, as_bytes=True), 512, 1, **options)
    rewards = np.array([9, -9, -9, -9, -9], np.float32)
    _, *examples = rehearse(rehearsal, rewards, draws=2)
    states, actions, _, _ = map(np.ravel, examples[:4])
    assert np.isin(states, [0, 7]).mean() > 0.98
    assert 0.4 < (states == 7).mean() < 0.6
    assert actions[states == 7].all() and not actions[states == 0].any()
    with pytest.raises(ptq.ConfigError, match="replay's 9 features"):
        ptq.Rehearsal(ptq.Replay(9, 11), 1, 1, **options)


def test_novelty_pays_for_entering_a_seldom_visited_context():
    novelty = ptq.Novelty(ptq.ChosenTokens(8, [0, [1, 2]]), ptq.LinearSchedule(2.0, 0.0, 10.0))
    obs = jnp.asarray(STATES[[0, 1, 2, 1, 0, 5], None])  # 1 and 2 are one context.
    steps = ptq.RewardedSteps(obs[:-1], obs[1:], jnp.zeros((5, 1)), jnp.zeros((5, 1), bool), 5.0)
    bonus = eqx.filter_jit(lambda n: n.visit(n.contexts(obs[:4])).transform(steps))(novelty)
    np.testing.assert_allclose(bonus[:, 0], [4**-0.5, 0, 0, 2**-0.5, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("temperature", "epsilon", "chances"),
    [(2.0, 0.0, [1, 3, 3]), (0.0, 0.0, [0, 1, 1]), (0.0, 0.75, [2, 3, 3])],
)
def test_softmax_draws_in_proportion(temperature, epsilon, chances):
    values = jnp.tile(2 * jnp.log(jnp.array([1.0, 3, 3])), (20_000, 1))
    actions = eqx.filter_jit(ptq.Softmax.each)(ptq.Softmax(temperature, epsilon), values, 0, KEY)
    shares = np.bincount(actions, minlength=3) / len(actions)
    np.testing.assert_allclose(shares, np.divide(chances, sum(chances)), atol=0.01)


def test_duelling_values_and_weight_decay_by_hand():
    network = ptq.PermanentMLP(1, 3, depth=0, input_norm="none", key=KEY)
    duelling = ptq.Duelling(network, 0.5)
    assert duelling.values(np.ones(1)).tolist() == [0, 0]
    head = jnp.array([[1.0, 5, 7]]), jnp.array([0.0, 0, 1])
    duelling = eqx.tree_at(lambda d: (d.network.head.weight, d.network.head.bias), duelling, head)
    assert duelling.values(np.ones(1)).tolist() == [7, 9]
    optimizer = ptq.Optimizer(SGD, 0.5, weight_decay=1.0).init(duelling)
    _, decayed, _ = optimizer.step(duelling, lambda model: (jnp.float32(0), (model, {})), 0)
    assert decayed.values(np.ones(1)).tolist() == [4, 5]  # The bias and the scale are kept.


def test_every_array_that_a_rule_is_given_has_a_row_for_each_step():
    starts = set()

    class Looking(ptq.DecayOnly):
        def __call__(self, permanent, transient, rollout, steps, key):
            starts.update(x.shape[:2] for x in jax.tree.leaves(rollout))
            return super().__call__(permanent, transient, rollout, steps, key)

    env = ptq.envs.make("maze")
    network = ptq.PermanentMLP(env.obs_size, env.num_actions, depth=0, key=KEY)
    transient = ptq.LinearTransient(ptq.ColumnFeatures([0, 1]), env.num_actions)
    eqx.filter_eval_shape(
        play, ptq.PTQ(network, transient, Looking(5), 0.1, gap=0.5), env, 3, 1, KEY
    )
    assert starts == {(5, 3)}


def test_rewards_are_weighed_alike_when_fresh_when_rehearsed_and_for_the_transient():
    env = Probe([[-1, -1], [-1, -1]], [[-2.25, 3.0], [0.0, 0.0]])
    features = ptq.ColumnFeatures([0, 1])
    rehearsal = ptq.Rehearsal(ptq.Replay(2, 64), 2, 4)
    optimizer = ptq.Optimizer(SGD, 0.5)
    rule = ptq.ReturnConsolidation(
        optimizer, 8, 1, rehearsal=rehearsal, cost_weight=0.25, gain_weight=0.5
    )
    parts = ptq.LinearPermanent(features, 2), ptq.LinearTransient(features, 2)
    agent = ptq.PTQ(*parts, rule, 0.1, exploration=ptq.EpsilonGreedy(1.0))
    agent = play(agent, env, 1, 100, KEY)
    start = STATES[0, :2]
    np.testing.assert_allclose(agent.permanent.values(start), [-0.75, 2], atol=1e-3)
    np.testing.assert_allclose(agent.values(start), [-0.75, 2], atol=1e-3)
