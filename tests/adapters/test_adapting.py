"""The agents that wrap a learner: behind an adapter, and restless."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from tests.grove import Grove
from tests.toys import RADAM, Aim, Probe, assert_close, make_agent, rows, without_functions

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


class Witness(ptq.AbstractAgent):
    """Always takes action 0, and keeps the last step that it was given as its view."""

    period: int = eqx.field(static=True, default=1)

    def values(self, obs):
        return jnp.arange(3.0) + obs[-1]

    def start(self, obs):
        return self, None

    def act(self, view, key):
        return jnp.zeros(1, int)

    def learn(self, view, transition):
        return self, transition, None

    def end_rollout(self, view, records, key):
        return self, view, {}


class Rotating(ptq.AbstractAdapter):
    """Each step moves the actions round by one, and the learner is shown how many there were."""

    steps: jax.Array

    @property
    def actions(self):
        return (jnp.arange(3) + self.steps) % 3

    def show(self, obs):
        return jnp.append(obs, self.steps)

    def learn(self, step):
        return ptq.replace(self, steps=self.steps + 1)


def transition(action, reward=0.0, envs=1):
    never = jnp.zeros(envs, bool)
    obs = jnp.zeros((envs, 2))
    rewards = jnp.full(envs, reward, jnp.float32)
    return ptq.envs.Transition(jnp.full(envs, action), rewards, never, never, obs, obs)


def test_the_learner_gets_a_step_as_the_adapter_understands_it_afterwards():
    agent, view = ptq.Adapting(Rotating(jnp.int32(1)), Witness()).start(jnp.zeros((1, 2)))
    assert agent.act(view, KEY).tolist() == [1]
    assert agent.values(jnp.zeros(2)).tolist() == [3, 1, 2]

    watched = agent.observe(view, transition(1)).view
    assert (watched.action.tolist(), watched.next_obs.tolist()) == ([0], [[0, 0, 1]])
    agent, view, _ = agent.learn(view, transition(1))
    assert (view.view.action.tolist(), view.view.next_obs.tolist()) == ([2], [[0, 0, 2]])
    assert agent.act(view, KEY).tolist() == [2]


def test_an_adapter_learns_from_every_environment():
    agent, view = ptq.Adapting(Rotating(jnp.int32(0)), Witness()).start(jnp.zeros((5, 2)))
    agent, _, _ = agent.learn(view, transition(0, envs=5))
    assert agent.adapter.steps == 5


@pytest.mark.parametrize("mode", ["frozen", "transient"])
def test_in_evaluation_an_adapter_goes_on_inferring(mode):
    class Noticing(ptq.AbstractAdapter):
        """Swaps the two actions after any step that does not pay."""

        swapped: jax.Array

        @property
        def actions(self):
            return (jnp.arange(2) + self.swapped) % 2

        def learn(self, step):
            return ptq.replace(self, swapped=self.swapped + (step.reward <= 0))

    env = Probe(successors=[[0, 0], [0, 0]], rewards=[[0.0, 1.0], [0.0, 1.0]], limit=10)
    network = ptq.PermanentMLP(2, 2, depth=0, input_norm="none", key=KEY)
    head = ptq.replace(network.head, weight=jnp.array([[1.0, 0.0], [1.0, 0.0]]))
    parts = ptq.replace(network, head=head), ptq.ZeroTransient(2), ptq.DecayOnly(4, 1.0)
    learner = ptq.PTQ(*parts, 0.0, exploration=ptq.EpsilonGreedy(0.0))
    adapting = ptq.Adapting(Noticing(jnp.int32(0)), learner)
    agent = ptq.Restless(adapting, 2, patience=0, chance=1.0, key=KEY)

    def returns(**options):
        return ptq.evaluate(agent, env, episodes=3, **options).episodes["return"].tolist()

    assert returns(mode=mode, epsilon=0) == [9, 10, 10]
    assert sum(returns(mode=mode)) < 20  # It explores as in training.
    with pytest.raises(ptq.ConfigError, match="cannot take the regimes out of an adapter"):
        returns(mode="cleared")


@pytest.mark.parametrize("wrap", [ptq.Adapting, ptq.Restless])
def test_continuous_actions_are_refused(wrap):
    agent = make_agent("td3", Aim())
    with pytest.raises(ptq.ConfigError, match="continuous"):
        wrap(Rotating(jnp.int32(0)), agent) if wrap is ptq.Adapting else wrap(agent, 2, key=KEY)


def test_every_wrapper_together_resumes_exactly_loads_and_is_evaluated(tmp_path):
    changes = [ptq.envs.ShuffledActions(), ptq.envs.CostlyAchievements()]
    changes.append(ptq.envs.ShuffledChannels("block"))
    env = ptq.envs.ChangingRules(Grove(), changes, phase_steps=(300, 500), key=KEY)
    perception = ptq.LastStep(env.layout, env.num_actions, squashed=True)
    things = ptq.Things(env.obs_size, [range(80, 85)] * env.num_actions)
    belief = ptq.RewardRegimes(perception.layout, things, 3)
    payoffs = ptq.RecentPayoffs(belief.layout, things)
    size = payoffs.layout.size
    hindsight = ptq.Hindsight(things, belief.shown_at)
    rehearsal = ptq.Rehearsal(ptq.Replay(size, 256, 2), 2, 4, hindsight=hindsight)
    network = ptq.PermanentMLP(size, env.num_actions, 8, 2, input_norm="none", crelu=True, key=KEY)
    optimizer = ptq.Optimizer(RADAM, 0.01, regularizer=ptq.L2Init(0.01))
    rule = ptq.ReturnConsolidation(optimizer, 16, 2, rehearsal=rehearsal)
    agent = ptq.PTQ(network, ptq.ZeroTransient(9), rule, 0.0, exploration=ptq.EpsilonGreedy(0.8))
    agent = ptq.Perceiving(perception, ptq.Adapting(belief, ptq.Adapting(payoffs, agent)))
    effects = ptq.Effects(env.layout)
    agent = ptq.Adapting(
        ptq.ChannelRoles(effects), ptq.Adapting(ptq.ActionRoles(effects, 9), agent)
    )
    agent = ptq.Curious(agent, [ptq.ChosenTokens(env.obs_size, range(80, 85))], 9, tries=20)
    agent = ptq.Restless(agent, 9, key=KEY)

    def train(name, steps):
        return ptq.train(
            agent, env, steps=steps, num_envs=2, log_every=32, out=tmp_path / name, resume=True
        )

    long = train("long", 3200)
    train("short", 1120)
    assert train("short", 3200).summary["state_digest"] == long.summary["state_digest"]
    metrics = rows(long.out / "metrics.csv")
    assert sum(row["action_alarms"] for row in metrics) > 0
    assert sum(row["channel_alarms"] for row in metrics) > 0
    returns = [row["return"] for row in rows(long.out / "episodes.csv")]
    assert long.summary["lifetime_return"] == pytest.approx(np.mean(returns))

    loaded = ptq.load(long.out)
    assert without_functions(loaded) == without_functions(long.agent)
    assert_close(loaded, long.agent, 0)
    assert len(ptq.evaluate(loaded, env, episodes=3, task=0).episodes["return"]) == 3
