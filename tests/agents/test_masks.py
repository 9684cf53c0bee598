"""Action masks, in every agent that can have one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.agents.base import respecting_mask
from ptq.catalog.spec import task_of
from ptq.envs import AbstractEnvironment, Layout, OneHot, Outcome
from ptq.recipes import gymnax_online
from ptq.rules.masks import only_legal
from ptq.run import loop
from tests.catalog.tiny import SPECS, spec_id, tiny_agent
from tests.toys import assert_close

KEY = jax.random.key(0)
BY_ID = {spec_id(spec): spec for spec in SPECS if spec.family in ("discrete", "gem_discrete")}
CASES = {name: (name, {}) for name in BY_ID} | {
    "returns": ("discrete/pqn", {"q_lambda": 0.5}),
    "replay": (
        "discrete/ptq-memory",
        {"q_lambda": 0.5, "stretches": 2, "stretch_length": 2, "gap": 0.5, "temperature": 1.0},
    ),
    "traces": ("discrete/ptq-memory", {"trace_lambda": 0.5, "trace_length": 2}),
}


class Gates(AbstractEnvironment):
    """Action 2 is never legal, and action 0 only at even times. An illegal action costs 100."""

    layout = Layout(extras=(OneHot("time", 4),)).with_action_mask(3)
    num_actions = 3

    def reset(self, key):
        return jnp.int32(0), self.shown(0)

    def step(self, time, action, key):
        reward = jnp.where(self.shown(time)[4 + action] > 0, 0.25 * action, -100.0)
        ends = (time == 1) & (jax.random.uniform(key) < 0.5)
        obs = self.shown(time + 1) * ~ends  # A terminal state allows nothing.
        return time + 1, Outcome(obs, reward, terminated=ends, truncated=time == 2)

    def shown(self, time):
        mask = jnp.array([time % 2 == 0, True, False], jnp.float32)
        return jnp.concatenate([jax.nn.one_hot(time, 4), mask])


@eqx.filter_jit
def lived(agent, env):
    arrays, static = eqx.partition(loop.initial_state(agent, env, 1, KEY), eqx.is_array)

    def advance(arrays, _):
        state, trace = loop.rollout(eqx.combine(arrays, static), env)
        return eqx.filter(state, eqx.is_array), trace["returns"]

    arrays, returns = jax.lax.scan(advance, arrays, length=12)
    return eqx.combine(arrays, static).agent, returns


def with_illegal_bias(agent, change):
    def is_head(node):
        return isinstance(node, ptq.Dense) and len(node.bias) in (3, 4)

    def changed(node):
        return ptq.replace(node, bias=change(node.bias.at[2])) if is_head(node) else node

    networks = ("permanent", "target", "twins", "targets", "layers")
    fields = {name: getattr(agent, name) for name in networks if hasattr(agent, name)}
    return ptq.replace(agent, **jax.tree.map(changed, fields, is_leaf=is_head))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_illegal_action_is_never_taken_and_its_value_reaches_no_target(case):
    name, options = CASES[case]
    env = Gates()
    options = options | {"width": 5, "epsilon_start": 0.5}
    agent = respecting_mask(tiny_agent(BY_ID[name], env, **options), env.layout)
    plain, returns = lived(agent, env)
    assert returns.min() >= 0 and returns.max() > 0

    tempted, same_returns = lived(with_illegal_bias(agent, lambda bias: bias.add(64.0)), env)
    np.testing.assert_array_equal(same_returns, returns)
    obs = env.shown(0)
    assert_close(tempted.preferences(obs), plain.preferences(obs), tolerance=1e-4)
    assert np.isfinite(plain.values(obs)).all()


def test_a_mask_that_allows_nothing_counts_as_no_mask():
    obs = jnp.array([[9.0, 0, 1], [9.0, 0, 0]])
    values = only_legal(jnp.array([[1.0, 2], [3, 4]]), obs, mask_at=(1, 2))
    np.testing.assert_array_equal(values, [[-np.inf, 2], [3, 4]])


@pytest.mark.parametrize("rule", [ptq.EpsilonGreedy(1.0), ptq.Softmax(1.0, 1.0), ptq.Softmax(9.0)])
def test_exploration_reaches_each_legal_action_and_no_other(rule):
    values = jnp.tile(jnp.array([0.0, -jnp.inf, 1.0]), (64, 1))
    assert set(rule.each(values, 0, KEY).tolist()) == {0, 2}


@pytest.mark.slow
def test_training_evaluation_and_the_export_need_not_be_told_of_the_mask(tmp_path):
    env = Gates()
    agent = tiny_agent(BY_ID["discrete/pqn"], env, width=5)
    agent = with_illegal_bias(agent, lambda bias: bias.add(64.0))
    result = ptq.train(agent, env, steps=64, out=tmp_path / "run", progress=False)
    assert result.summary["lifetime_reward"] >= 0
    assert ptq.load(tmp_path / "run").mask_at == (4, 5, 6)
    for act in ("own", "preferences"):
        played = ptq.evaluate(agent, env, episodes=20, epsilon=0.5, act=act)
        assert played.episodes["return"].min() >= 0

    ptq.export_policy(agent, env, tmp_path / "policy.bin", epsilon=0.5)
    policy = jax.export.deserialize(bytearray((tmp_path / "policy.bin").read_bytes()))
    memory = tuple(np.zeros(like.shape, like.dtype) for like in policy.in_avals[:-3])
    for _ in range(10):
        memory, action = policy.call(memory, env.shown(1), np.float32(0), False)
        assert action == 1


def test_wrappers_of_the_environment_keep_the_mask_true():
    shuffled = ptq.envs.ChangingRules(
        Gates(), [ptq.envs.ShuffledActions()], 3, (2, 3), shown=True, distinct=True, key=KEY
    )
    for env in (ptq.envs.FrameStack(shuffled, 2), ptq.envs.TaskSequence([Gates()] * 2, 5)):
        agent = tiny_agent(BY_ID["discrete/pqn"], env, epsilon_start=1.0)
        assert lived(agent, env)[1].min() <= -100
        assert lived(respecting_mask(agent, env.layout), env)[1].min() >= 0


def test_the_general_agent_finds_the_mask_among_its_features():
    env = Gates()
    flags = "--preset general --width 4 --replay-capacity 256 --sequences 8"
    config = ptq.recipes.parse(gymnax_online.Config, flags.split())
    agent = respecting_mask(gymnax_online.build_for(config, task_of(env), KEY), env.layout)
    assert np.isfinite(agent.preferences(env.shown(1))).tolist() == [False, True, False]


def test_whatever_would_ignore_the_mask_is_refused():
    class Negated(ptq.AbstractAgentWrapper):
        agent: ptq.AbstractAgent

        def inner_obs(self, obs):
            return -obs

    class First(ptq.AbstractExploration):
        def __call__(self, values, steps, key):
            return jnp.int32(0)

    env = Gates()
    agent = tiny_agent(BY_ID["discrete/pqn"], env)
    tabular = ptq.QLearning(ptq.QTables(env.obs_size, 3, 0.5, 1), 8)
    for unfit in (Negated(agent), agent.with_exploration(First()), tabular):
        with pytest.raises(ptq.ConfigError, match=r"has an action mask, and .*action_mask=False"):
            ptq.train(unfit, env, steps=8)
    with pytest.raises(ptq.ConfigError, match="sticky action may be illegal"):
        ptq.envs.StickyActions(env)
    with pytest.raises(ptq.ConfigError, match="tasks with an action mask must"):
        ptq.envs.TaskSequence([env, ptq.envs.maze()], 5)
