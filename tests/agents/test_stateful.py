"""The contracts of parts with state: recurrent permanents, online transients and replay columns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import Transition
from ptq.rules.examples import as_sequences, sequence_loss
from ptq.run import loop
from tests.toys import SGD, Walk, assert_close, make_transient

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
RANDOM = ptq.EpsilonGreedy(1.0)
FEATURES = ptq.ColumnFeatures(range(7))
NETWORKS = [ptq.PermanentGRU, ptq.PermanentRTU]


class Summing(ptq.AbstractRecurrentPermanent):
    """A user's, with a carry of two leaves. Every value is gain · the episode's observations."""

    gain: jax.Array = eqx.field(default_factory=lambda: jnp.ones(2))

    def initial_carry(self):
        return {"total": jnp.float32(0), "count": jnp.int32(0)}

    def advance(self, carry, obs):
        carry = {"total": carry["total"] + obs.sum(), "count": carry["count"] + 1}
        return carry, self.gain * carry["total"]


def step(action=0, reward=0.0, terminated=False, truncated=False, reached=0, following=None):
    """Of one environment, whose observations are one-hot."""
    following = reached if following is None else following
    fields = action, jnp.float32(reward), terminated, truncated, jnp.eye(7)[reached]
    return Transition(*(jnp.asarray(field)[None] for field in (*fields, jnp.eye(7)[following])))


def test_a_gru_follows_its_equation():
    network = ptq.PermanentGRU(3, 2, 4, carry_size=2, key=KEY)
    obs, h = jnp.array([1.0, -2.0, 0.5]), np.array([0.3, -0.6], np.float32)
    x = np.asarray(network.encoder.values(obs))
    own = h @ np.asarray(network.recurrent.weight) + np.asarray(network.recurrent.bias)
    r, z = 1 / (1 + np.exp(-(x + own)[:4].reshape(2, 2)))
    expected = (1 - z) * h + z * np.tanh(x[4:] + r * own[4:])
    np.testing.assert_allclose(network.advance(jnp.asarray(h), obs)[0], expected, 1e-5)
    np.testing.assert_allclose(jax.nn.sigmoid(network.recurrent.bias[2:4]), [1 / 2, 1 / 200], 1e-4)


def test_a_trace_unit_follows_its_equation():
    network = ptq.PermanentRTU(3, 2, 4, carry_size=2, key=KEY)
    obs, h = jnp.array([1.0, -2.0, 0.5]), np.array([0.3 + 0.1j, -0.6 + 0.2j])
    x = np.asarray(network.encoder.values(obs))
    r = np.exp(-np.array([1 / 2, 1 / 200]))
    h_next = r * np.exp(1j * np.asarray(network.turn)) * h + np.sqrt(1 - r**2) * (
        x[:2] + 1j * x[2:]
    )
    carry, _ = network.advance(jnp.float32(np.r_[h.real, h.imag]), obs)
    np.testing.assert_allclose(carry, np.r_[h_next.real, h_next.imag], 1e-4)


@pytest.mark.parametrize("make", [*NETWORKS, None])
def test_unrolling_equals_advancing_and_forgets_at_an_episodes_start(make):
    network = make(3, 2, 4, key=KEY) if make else Summing()
    obs = jax.random.normal(KEY, (4, 3))
    advance = eqx.filter_jit(network.advance)
    start, _ = advance(network.initial_carry(), obs[3])
    carry, expected = start, []
    for time, row in enumerate(obs):
        carry, values = advance(network.initial_carry() if time == 2 else carry, row)
        expected.append(values)
    batch = jax.tree.map(lambda leaf: leaf[None], start)
    first = (jnp.arange(4) == 2)[:, None]
    _, values = eqx.filter_jit(network.unroll)(batch, obs[:, None], first)
    np.testing.assert_allclose(values[:, 0], expected, atol=1e-5)
    np.testing.assert_allclose(expected[2], network.values(obs[2]), atol=1e-5)
    assert not np.allclose(expected[1], network.values(obs[1]), atol=1e-3)


def recurrent_agent(network=None, rehearsal=None, lr=0.0, **options):
    rule = ptq.ReturnConsolidation(
        ptq.Optimizer(SGD, lr), 8, 1, lambda_=0, rehearsal=rehearsal, **options
    )
    transient = ptq.LinearTransient(FEATURES, 2)
    return ptq.PTQ(network or Summing(), transient, rule, 0.0, gamma=0.5, exploration=RANDOM)


def test_the_agent_restarts_the_carry_and_bootstraps_a_cut_episode_from_the_old_one():
    agent, view = recurrent_agent().start(jnp.eye(7)[:1])
    learn = eqx.filter_jit(lambda view, transition: agent.learn(view, transition)[1:])
    view, (_, error) = learn(view, step())
    assert (view.permanent_values[0, 0], error[0]) == (2, 0.5 * 2 - 1)
    view, (visits, error) = learn(view, step(truncated=True))
    assert (view.permanent_values[0, 0], error[0]) == (1, 0.5 * 3 - 2)
    assert visits.carry["count"] == 1
    view, (_, error) = learn(view, step(terminated=True))
    assert (view.permanent_values[0, 0], error[0]) == (1, -1)


@pytest.mark.parametrize("stored", [True, False])
def test_sequences_are_valued_as_they_were_while_acting_if_the_carry_is_stored(stored, monkeypatch):
    extras = {"carry": Summing().initial_carry()} if stored else None
    rehearsal = ptq.Rehearsal(ptq.Replay(7, 64, 2, extras=extras), 8, 4)
    env = ptq.envs.TimeLimit(Walk(), 7)
    seen = []

    def spy(examples):
        rows = as_sequences(examples)
        seen.append((examples, sequence_loss(Summing(), rows)[0]))
        return rows

    @eqx.filter_jit
    def run(key):
        loop.rollout(loop.initial_state(recurrent_agent(rehearsal=rehearsal), env, 2, key), env)
        return [(x, Summing().unroll(x.carry, x.obs, x.first)[1][..., 0]) for x, _ in seen]

    monkeypatch.setattr("ptq.consolidation.returns.as_sequences", spy)
    (fresh, values), (rehearsed, again) = run(KEY)
    # No walk ends in under four steps, so each value is the step's number in its episode.
    assert values[:, :2].T.tolist() == [[1, 2, 3, 4]] * 2
    assert values[0, 2:].tolist() == [5, 5]
    np.testing.assert_allclose(fresh.targets[:3, 0], -0.125 + 0.5 * np.array([2, 3, 4]))
    mid_episode = rehearsed.counted[0] & (again[0] > 1)
    assert mid_episode.any() == stored


def test_the_gradient_reaches_back_through_a_sequence_and_no_further():
    network = ptq.PermanentGRU(1, 1, 4, key=KEY)

    @jax.jit
    def sensitivity(first):
        def last_value(obs):
            return network.unroll(jnp.zeros((1, 4)), obs, first[:, None])[1][-1, 0, 0]

        return jax.grad(last_value)(jnp.array([0.1, -0.3, 0.2]).reshape(3, 1, 1)).ravel() != 0

    assert sensitivity(jnp.array([False, False, False])).tolist() == [True, True, True]
    assert sensitivity(jnp.array([False, True, False])).tolist() == [False, True, True]


def test_what_cannot_carry_a_recurrent_permanent_refuses_it_by_name():
    network, replay = Summing(), ptq.Replay(7, 16)
    transient = ptq.LinearTransient(FEATURES, 2)
    mirror = ptq.Symmetry(tuple(range(7)), (1, 0))
    refusals = {
        "PQN": lambda: ptq.PQN(network, SGD),
        "PPO": lambda: ptq.PPO(network, SGD),
        "DQN": lambda: ptq.DQN(network, SGD, replay),
        "DiscreteGEM": lambda: ptq.DiscreteGEM([network, network], SGD, replay),
        "NetworkTransient": lambda: ptq.NetworkTransient(network, SGD),
        "Consolidation learns": lambda: ptq.PTQ(network, transient, ptq.Consolidation(SGD), 0.1),
        "cannot learn single steps": lambda: network.training_values(jnp.eye(7)),
        "must divide period": lambda: recurrent_agent(unroll_length=3),
        "must equal": lambda: recurrent_agent(
            rehearsal=ptq.Rehearsal(replay, 1, 4), unroll_length=2
        ),
        "symmetry": lambda: recurrent_agent(rehearsal=ptq.Rehearsal(replay, 1, 4, symmetry=mirror)),
        "is for a recurrent": lambda: recurrent_agent(ptq.ZeroPermanent(2), unroll_length=4),
    }
    for words, make in refusals.items():
        with pytest.raises(ptq.ConfigError, match=words):
            make()


def with_traces(transient, lambda_):
    traces = ptq.EligibilityTraces(transient, lambda_, length=3)
    return ptq.PTQ(ptq.ZeroPermanent(2), traces, ptq.DecayOnly(8, 1.0), 0.5, gamma=0.5)


@pytest.mark.parametrize("kind", ["linear", "slots", "custom"])
def test_traces_by_hand(kind):
    agent, view = with_traces(make_transient(kind, Walk(), rho=1), 0.5).start(jnp.eye(7)[:1])
    learn = eqx.filter_jit(lambda agent, view, transition: agent.learn(view, transition)[:2])

    def values():
        return np.array([agent.values(obs) for obs in jnp.eye(7)])

    for reached in (1, 2, 3):
        agent, view = learn(agent, view, step(reached=reached))
    agent, view = learn(agent, view, step(reward=8, terminated=True, reached=6, following=4))
    # α δ = 4 for the last step, and a quarter of that for each before it, of the three kept.
    np.testing.assert_allclose(values()[:4, 0], [0, 0.25, 1, 4])

    # The new episode has no trace of the old, and a non-greedy action cuts off the step before.
    agent, view = learn(agent, view, step(reached=3))
    before = values()
    agent, view = learn(agent, view, step(action=1, reward=2, terminated=True, reached=6))
    assert before[:5, 0].tolist() == [0, 0.25, 1, 4, 1]
    assert np.argwhere(values() != before).tolist() == [[3, 1]]


def test_traces_of_zero_leave_a_network_transient_as_it_is():
    traced = with_traces(make_transient("network", Walk()), 0.0)
    plain = ptq.replace(traced, transient=traced.transient.transient)

    @eqx.filter_jit
    def learned(agent):
        agent, view = agent.start(jnp.eye(7)[:1])
        return agent.learn(view, step(reward=0.5, reached=1))[0].transient

    assert_close(learned(traced).transient, learned(plain))


class Drifting(ptq.AbstractOnlineTransient):
    """Its addresses change with every step and decay. It counts those that were out of date."""

    learned_addresses = True
    version: jax.Array
    stale: jax.Array

    def address(self, obs):
        return self.version

    def get(self, address):
        return jnp.full(2, jnp.float32(self.version - address))

    def decay(self, factor):
        return ptq.replace(self, version=self.version + 1)

    def learn(self, carry, step):
        stale = (step.address != self.version).sum() + (step.reached_address != self.version).sum()
        return Drifting(self.version + 1, self.stale + stale), carry


def test_learned_addresses_are_never_out_of_date():
    transient = Drifting(jnp.int32(0), jnp.int32(0))
    agent = ptq.PTQ(ptq.ZeroPermanent(2), transient, ptq.DecayOnly(8), 0.1)
    state = loop.initial_state(agent, Walk(), 2, KEY)
    for _ in range(2):
        state, trace = eqx.filter_jit(loop.rollout)(state, Walk())
        assert trace["metrics"]["q_transient"] == 0
    assert (state.agent.transient.version, state.agent.transient.stale) == (18, 0)


def test_a_replays_own_columns_keep_their_types_and_follow_their_steps():
    extras = {"tag": jnp.uint8(0), "pair": (jax.ShapeDtypeStruct((2,), jnp.float32), False)}
    replay = ptq.Replay(1, 4, extras=extras)
    no = jnp.zeros(1, bool)

    def batch(number, **changes):
        obs = jnp.full((1, 1), float(number))
        own = {"tag": jnp.array([number]), "pair": (jnp.tile(obs, 2), no | (number == 4))}
        return ptq.ReplayBatch(obs, jnp.zeros(1, int), jnp.zeros(1), no, obs + 1, own | changes)

    for number in range(6):
        replay = eqx.filter_jit(ptq.Replay.add)(replay, batch(number), no)
    drawn = replay.get(replay.sample((16,), KEY))
    assert drawn.extras["tag"].dtype == jnp.uint8
    assert drawn.extras["tag"].tolist() == drawn.obs[:, 0].tolist()
    wrapped = replay.sequences(jnp.array([3]), 3)
    assert wrapped.obs.ravel().tolist() == [3, 4, 5, 6]
    assert wrapped.extras["pair"][0][:, 0].tolist() == [[3, 3], [4, 4], [5, 5]]
    assert wrapped.extras["pair"][1].ravel().tolist() == [False, True, False]

    with pytest.raises(ptq.ConfigError, match="holds uint8, and was given float32"):
        replay.add(batch(0, tag=jnp.array([0.5])), no)
    with pytest.raises(ptq.ConfigError, match=r"extra columns \['pair', 'tag'\]"):
        replay.add(batch(0, other=no), no)


class Ticking(ptq.AbstractAgent):
    """Acts on a count in its view, and has no method for evaluation. Its values say to go left."""

    replay: ptq.Replay | None = None
    period = 8

    def values(self, obs):
        return jnp.array([1.0, 0.0])

    def start(self, obs):
        return self, jnp.zeros(len(obs), jnp.int32)

    def act(self, view, key):
        return jnp.minimum(view, 1)

    def learn(self, view, t):
        if self.replay is not None:
            steps = ptq.ReplayBatch(t.next_obs, t.action, t.reward, t.terminated, t.reached_obs)
            self.replay.add(steps, t.truncated)
        return self, view + 1, None

    def end_rollout(self, view, records, key):
        return self, view, {}


def test_evaluation_uses_an_agents_own_act_or_says_that_it_cannot(capsys):
    def wins(agent, **options):
        return ptq.evaluate(agent, Walk(), episodes=20, **options).episodes["won"].mean()

    assert wins(Ticking()) > 0.9
    assert wins(Ticking(), act="preferences") == 0
    assert not capsys.readouterr().err
    with pytest.raises(ptq.ConfigError, match=r"own act \(the Replay was built for num_envs=4"):
        wins(Ticking(ptq.Replay(7, 16, num_envs=4)))
    with pytest.raises(ptq.ConfigError, match="has no field `exploration`"):
        wins(Ticking(), epsilon=0)
    with pytest.raises(ptq.ConfigError, match="has no field `exploration`"):
        ptq.train(Ticking(), Walk(), steps=8, eval_every=8, eval_epsilon=0)
