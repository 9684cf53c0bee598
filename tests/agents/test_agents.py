"""What holds for every agent."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq._core.counter import Counter
from ptq._core.trees import scan
from ptq.run import loop
from ptq.run.program import Program, Start
from tests.toys import AGENTS, Probe, Walk, assert_close, make_agent, play

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)

# With γ = 0.5. A row of None is a state that is never acted in.
PROBES = {
    "one step": (Probe([[-1, -1], [-1, -1]], [[1.0, -1.0], [0.0, 0.0]]), [[1, -1], None]),
    "delayed reward": (Probe([[1, -1], [-1, -1]], [[0.0, 0.2], [0.0, 2.0]]), [[1, 0.2], [0, 2]]),
    # Cut after two steps, always in state 1. Ending there would give Q(1, 1) = 1, and
    # bootstrapping from the next episode's first state would give 4/3.
    "time limit": (Probe([[1, 1], [1, 1]], [[0.0, 0.0], [0.0, 1.0]], 2), [[1, 1], [1, 2]]),
}


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize(("kind", "num_envs"), [*((kind, 2) for kind in AGENTS), ("slots", 1)])
def test_agents_reach_known_values(kind, num_envs, probe):
    env, expected = PROBES[probe]
    lr = ptq.LinearSchedule(0.02, 0, 1500 * 8 * num_envs)
    # Traces would follow the random policy, and so are tested apart.
    options = {"lambda_": 0} if kind == "pqn-lambda" else {}
    agent = make_agent(kind, env, lr=lr, epsilon=1, norm="none", **options)
    if kind.endswith("backprop"):  # The toy's rate is set to show in a few rollouts.
        agent = eqx.tree_at(
            lambda a: a.optimizer.regularizer.replacement_rate, agent, jnp.float32(1e-4)
        )
    agent = play(agent, env, num_envs, 1500, KEY)
    for obs, values in zip(np.eye(2), expected, strict=True):
        if values is not None:
            np.testing.assert_allclose(agent.values(obs), values, atol=0.03)
            # The knowledge has moved into the permanent part, if there is one.
            if kind not in ("nec", "pt-dqn") and hasattr(agent, "permanent"):
                permanent = 0 if kind == "alone" else values
                np.testing.assert_allclose(agent.permanent.values(obs), permanent, atol=0.03)


def test_q_lambda_follows_the_behaviour_until_an_episode_or_a_rollout_ends():
    env = Probe([[1, 1], [-1, -1]], [[0.0, 0.0], [0.0, 2.0]])
    lr = ptq.LinearSchedule(0.02, 0, 1500 * 8 * 2)
    agent = make_agent("pqn-lambda", env, lr=lr, epsilon=1, norm="none", lambda_=0.5)
    values = jax.vmap(play(agent, env, 2, 1500, KEY).values)(jnp.eye(2))
    # γ · ((1 − λ) · the best value, 2, + λ · the random policy's, 1).
    np.testing.assert_allclose(values, [[0.75, 0.75], [0, 2]], atol=0.04)


def test_many_environments_redo_only_the_rows_that_ended_with_the_same_result(monkeypatch):
    def run():
        state = loop.initial_state(make_agent("slots", Walk(), epsilon=1), Walk(), 64, KEY)
        return scan(lambda state, _: loop.rollout(state, Walk()), state, jnp.arange(3))[0].agent

    pooled = eqx.filter_jit(run)()
    monkeypatch.setattr(ptq.agents.permanent_transient, "_FEW", 64)
    assert_close(pooled, eqx.filter_jit(lambda: run())())


def test_a_users_own_scan_learns_and_counts_past_32_bits():
    env = Walk()
    agent = make_agent("slots", env, epsilon=0.3, norm="none")
    agent = eqx.tree_at(lambda agent: agent.steps, agent, Counter(2**32 - 100))

    def step(carry, keys):
        agent, view, states = carry
        states, transition, _ = env.step_batch(states, agent.act(view, keys[0]), keys[1])
        agent, view, record = agent.learn(view, transition)
        return (agent, view, states), record

    def rollout(carry, key):
        keys = jax.random.split(key, (agent.period + 1, 2))
        (learner, view, states), records = jax.lax.scan(step, carry, keys[1:])
        learner, view, metrics = learner.end_rollout(view, records, keys[0, 0])
        return (learner, view, states), metrics

    states, obs = env.reset_batch(4, KEY)
    (agent, _, _), _ = jax.lax.scan(
        rollout, (*agent.start(obs), states), jax.random.split(KEY, 400)
    )
    assert int(agent.steps) == 2**32 - 100 + 400 * 8 * 4
    assert jax.vmap(agent.values)(jnp.eye(7)[3:6]).argmax(axis=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize("num_envs", [1, 2])
@pytest.mark.parametrize("kind", ["slots", "iht", "alone"])
def test_the_compiled_loop_copies_no_table(kind, num_envs):
    program = Program([Start(make_agent(kind, Walk(), bins=4099), Walk(), KEY)], num_envs)
    operations = re.findall(r"%(\S+) = \w+\[2,4099\S* ([\w-]+)\(", program.compile().as_text())
    assert operations
    assert [name for name, operation in operations if "copy" in name + operation] == []


@pytest.mark.parametrize("kind", ["dqn", "pt-dqn", "gem-discrete", "returns"])
def test_the_compiled_loop_copies_no_replay(kind):
    agent = make_agent(kind, Walk())
    where = (lambda a: a.transient.replay) if kind == "pt-dqn" else (lambda a: a.replay)
    where = (lambda a: a.consolidation.rehearsal.replay) if kind == "returns" else where
    agent = eqx.tree_at(where, agent, ptq.Replay(7, 4098, as_bytes=True))
    text = Program([Start(agent, Walk(), KEY)], 1).compile().as_text()
    operations = re.findall(r"%(\S+) = \w+\[4099,7\S* ([\w-]+)\(", text)
    assert operations
    assert [name for name, operation in operations if "copy" in name + operation] == []


def test_parts_that_disagree_on_the_actions_are_refused():
    agent = make_agent("custom", Walk())
    agent = eqx.tree_at(lambda agent: agent.transient.values, agent, jnp.zeros((7, 1)))
    with pytest.raises(ValueError, match=r"transient.get.* shape \(1,\), expected \(2,\)"):
        agent.values(np.zeros(7))
