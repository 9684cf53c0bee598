"""GEM's theorems on small MDPs, and what sets its agents and their baselines apart."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import FiniteTasks
from ptq.rules.targets import squared_error
from tests.toys import CONTINUOUS, Aim, Probe, make_agent, play

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
GAMMA = 0.7


def random_mdp(seed, slip):
    """Five states. With chance `slip`, a step goes to a second successor."""
    random = np.random.default_rng(seed)
    usual, other = np.eye(5)[random.integers(5, size=(2, 5, 2))]
    rewards = random.random((5, 2, 1)) * np.array([0.05, 1])[:, None] + random.random(5)
    moves = (1 - slip) * usual + slip * other
    return FiniteTasks(moves, rewards, np.eye(5), np.full(5, 0.2), 1, time_limit=10)


def learned_and_bounds(env):
    tables = ptq.QTables(5, 2, ptq.PowerSchedule(1, 10, 0.8))
    agent = ptq.TabularGEM(tables, max_length=10, gamma=GAMMA, exploration=ptq.EpsilonGreedy(0.5))
    return (
        np.asarray(play(agent, env, 1, 2500, KEY).tables.values),
        ptq.theory.optimal_action_values(env.transitions[0], env.expected_rewards[0], GAMMA),
        ptq.theory.best_case_action_values(env.transitions[0], env.rewards[0], GAMMA),
    )


@pytest.mark.parametrize("seed", range(3))
def test_theorem_2_it_converges_to_the_optimal_values_if_deterministic(seed):
    learned, optimal, best_case = learned_and_bounds(random_mdp(seed, 0))
    np.testing.assert_allclose(learned, [optimal, optimal], atol=1e-3)
    np.testing.assert_allclose(best_case, optimal, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_theorem_3_it_lies_between_the_optimal_and_the_best_case_values_if_stochastic(seed):
    learned, optimal, best_case = learned_and_bounds(random_mdp(seed, 0.4))
    assert (optimal - 0.03 <= learned).all() and (learned <= best_case + 0.03).all()
    assert (learned - optimal).max() > 0.05  # Luck is rewarded, so the first bound is not tight.


def policy_loss(env, optimal, actions):
    """The most that a deterministic policy loses in any state."""
    transitions, rewards = env.matrices(np.eye(2)[list(actions)])
    values = ptq.theory.exact_values(transitions, rewards, GAMMA)[0]
    return (optimal.max(axis=1) - values).max()


def loss_within_theorem_4s_bound(env):
    """What GEM's greedy policy loses, on a task where another policy does break the bound."""
    learned, optimal, best_case = learned_and_bounds(env)
    bound = 2 * (best_case - optimal).max() / (1 - GAMMA)
    every_policy = itertools.product(range(2), repeat=5)
    assert max(policy_loss(env, optimal, actions) for actions in every_policy) > bound > 0.01

    greedy = learned.mean(axis=0).argmax(axis=1)
    loss = policy_loss(env, optimal, greedy)
    assert loss <= bound
    return loss


def nearly_deterministic_mdp(seed):
    """States 3 and 4 are alike but for 0.02 of reward, and a coin decides which one is entered."""
    random = np.random.default_rng(seed)
    rows = [0, 1, 2, 3, 3]
    moves = np.eye(5)[random.integers(4, size=(4, 2))][rows]
    moves[:, :, 3:] = moves[:, :, 3:4] / 2
    rewards = random.random((4, 2, 1))[rows]
    rewards[4] += 0.02
    return FiniteTasks(moves, rewards, np.eye(5), np.full(5, 0.2), 1, time_limit=10)


@pytest.mark.parametrize("seed", [0, 1, 7])
def test_theorem_4_its_policy_loses_at_most_the_bound(seed):
    env = nearly_deterministic_mdp(seed)
    loss = loss_within_theorem_4s_bound(env)
    # On these tasks the bound cannot be met by taking the larger reward at each step.
    optimal = ptq.theory.optimal_action_values(env.transitions[0], env.expected_rewards[0], GAMMA)
    myopic = np.argmax(env.expected_rewards[0], axis=1)
    assert policy_loss(env, optimal, myopic) > loss + 0.3


def test_theorem_4_holds_where_luck_misleads_it():
    # From state 0, action 0 pays `safe` and ends. Action 1 leads on, through two states, to a coin
    # that pays 1 or -1. GEM keeps the lucky tosses and bootstraps past the others, so it gambles.
    safe = 0.1
    moves = np.zeros((5, 2, 5))
    moves[0, 0, 3] = 1
    moves[0, 1, 1] = 1
    moves[1, :, 2] = 1
    moves[2:, :, 3:] = 0.5
    rewards = np.zeros((5, 2, 5))
    rewards[0, 0] = safe
    rewards[1, 0] = -10  # A blunder on the way, which costs more than the bound of 6.67.
    rewards[2, :, 3:] = [1, -1]
    ends = np.arange(5) >= 3
    env = FiniteTasks(moves, rewards, np.eye(5), np.eye(5)[0], 1, terminal=ends, time_limit=10)
    assert loss_within_theorem_4s_bound(env) == pytest.approx(safe)


def corridor(time_limit):
    """Six steps to a reward of 1, whatever the action."""
    moves = np.eye(7, k=1)[:, None]
    rewards = np.eye(7)[6]
    end = np.arange(7) == 6
    return FiniteTasks(
        moves, rewards, np.eye(7), np.eye(7)[0], 1, terminal=end, time_limit=time_limit
    )


@pytest.mark.parametrize(("horizon", "length", "reach"), [(None, 6, 6), (2, 6, 2), (None, 3, 3)])
def test_one_episode_carries_a_reward_as_far_back_as_the_horizon(horizon, length, reach):
    tables = ptq.QTables(7, 1, 1.0)
    agent = ptq.TabularGEM(tables, ptq.Planner(horizon), length, period=6, gamma=0.5)
    tables = play(agent, corridor(None), 1, 1, KEY).tables
    expected = np.where(np.arange(6) >= 6 - reach, 0.5 ** np.arange(5, -1, -1), 0)
    np.testing.assert_array_equal(tables.values.sum(axis=0)[:6, 0], expected)
    np.testing.assert_array_equal(tables.updates.sum(axis=0)[:, 0], [1] * 6 + [0])


def test_each_step_of_cut_and_parallel_episodes_is_learned_once():
    agent = ptq.TabularGEM(ptq.QTables(7, 1, 1.0), max_length=4, num_envs=2, period=12)
    updates = play(agent, corridor(4), 2, 1, KEY).tables.updates
    np.testing.assert_array_equal(updates.sum(axis=0)[:, 0], [6, 6, 6, 6, 0, 0, 0])


def test_double_q_learning_lets_one_table_choose_and_the_other_evaluate():
    values = jnp.array([[[0.0, 0.0], [4.0, 1.0]], [[0.0, 0.0], [2.0, 6.0]]])
    tables = eqx.tree_at(lambda t: t.values, ptq.QTables(2, 2, 1.0), values)
    env = Probe([[1, 1], [1, 1]], np.zeros((2, 2)))
    seen = set()
    for seed in range(8):
        agent = ptq.QLearning(tables, 1, gamma=0.5)
        agent = eqx.tree_at(lambda agent: agent.key, agent, jax.random.key(seed))
        seen.add(tuple(play(agent, env, 1, 1, KEY).tables.values[:, 0].sum(axis=1).tolist()))
    assert seen == {(1.0, 0.0), (0.0, 0.5)}


@pytest.mark.parametrize(("kind", "target"), [("dqn", 3), ("double-dqn", 1)])
def test_double_dqn_values_the_learning_networks_choice(kind, target):
    def with_values(values):
        zero = jax.tree.map(jnp.zeros_like, agent.permanent)
        return eqx.tree_at(lambda network: network.head.bias, zero, jnp.array(values))

    env = Probe([[0, 0], [0, 0]], np.zeros((2, 2)))
    agent = play(make_agent(kind, env, lr=0, norm="none"), env, 2, 1, KEY)
    networks = with_values([1e-3, 0]), with_values([2.0, 6.0])
    agent = eqx.tree_at(lambda agent: (agent.permanent, agent.target), agent, networks)
    metrics = eqx.filter_jit(agent.update)(jnp.array(False), KEY)[1]
    assert metrics["td_error"] == pytest.approx(target, abs=2e-3)


def test_an_underestimate_counts_for_less():
    loss = squared_error(None, jnp.array([0.0, 4.0]), jnp.array([4.0, 2.0]), jnp.float32(0.25))[0]
    assert loss == (0.25 * 16 + 4) / 4


def test_each_pair_of_critics_learns_its_own_targets_and_bootstraps_from_its_lesser():
    networks = make_agent("gem-continuous", Aim(), norm="none", lr=0.02).networks
    obs = jnp.ones((2, 1, 2))
    targets = jnp.broadcast_to(jnp.array([[[1.0]], [[-2.0]]]), (2, 2, 1))

    def update(networks, _):
        return networks.update(obs, jnp.zeros((2, 1, 1)), targets, steps=0, actor_critics=4)

    networks = jax.lax.scan(update, networks, length=200)[0]
    values = [critic.values(np.array([1.0, 1, 0]))[0] for critic in networks.critics]
    np.testing.assert_allclose(values, [1, 1, -2, -2], atol=0.02)

    flat = jax.tree.map(jnp.zeros_like, networks)
    biases = [jnp.full(1, value) for value in (6.0, 2.0, 8.0, 10.0)]
    flat = eqx.tree_at(lambda n: [critic.head.bias for critic in n.critics], flat, biases)
    assert flat.polyak_update(jnp.float32(0.5)).bootstrap(obs[0], KEY).tolist() == [[1], [4]]


@pytest.mark.parametrize("kind", CONTINUOUS)
def test_continuous_agents_find_the_best_actions_and_their_values(kind):
    lr = ptq.LinearSchedule(0.01, 0, 1500 * 16)
    agent = play(make_agent(kind, Aim(), lr=lr, norm="none", width=32), Aim(), 2, 1500, KEY)
    np.testing.assert_allclose(jax.vmap(agent.preferences)(jnp.eye(2))[:, 0], [0.5, -0.5], atol=0.1)
    # n-step targets are lowered by the exploring actions that they follow.
    values = jax.vmap(agent.values)(jnp.eye(2))[:, 0]
    np.testing.assert_allclose(values, [1.5, 1], atol=0.15 if kind == "td3-n" else 0.06)
    assert ptq.evaluate(agent, Aim(), episodes=2, epsilon=0).summary["mean_return"] > 1.98


def test_nothing_is_learned_and_actions_are_uniform_until_learning_starts():
    agent = make_agent("td3", Aim(), learn_after=4000)
    before = play(agent, Aim(), 2, 249, KEY)
    assert eqx.tree_equal(before.networks, agent.networks)
    assert not eqx.tree_equal(play(agent, Aim(), 2, 250, KEY).networks, agent.networks)
    actions = before.replay.actions[before.replay.filled]
    assert actions.min() < -0.9 and actions.max() > 0.9 and abs(actions.mean()) < 0.15


def test_mismatched_parts_are_refused():
    env = Probe([[0, 0], [0, 0]], np.zeros((2, 2)))
    td3 = make_agent("td3", Aim())
    with pytest.raises(ptq.ConfigError, match="TD3 takes continuous actions, but the env"):
        play(td3, env, 2, 1, KEY)
    with pytest.raises(ptq.ConfigError, match="needs 4 critics, got 2"):
        ptq.ContinuousGEM(td3.networks, td3.replay)
    with pytest.raises(ptq.ConfigError, match="epsilon can only be 0"):
        ptq.evaluate(td3, Aim(), epsilon=0.1)
