"""Counts that are held in a float32 go on past 2²⁴."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import Transition

STEPS = 2**16


def test_stream_qs_deviation_stays_right():
    agent = ptq.StreamQ(1, 1, depth=0, gamma=0.0, key=jax.random.key(0))
    late = np.float32(2**24)
    agent = eqx.tree_at(
        lambda a: (a.return_moments.count, a.return_moments.squares), agent, (late, late)
    )
    obs = jnp.ones((1, 1))
    no = jnp.zeros(1, bool)

    def step(index, agent):
        # A cycle, which taking every 16th value would read as a constant.
        reward = jnp.where(index % 2 == 0, 3.0, -3.0)[None]
        return agent.learn(obs, Transition(jnp.zeros(1, jnp.int32), reward, no, no, obs, obs))[0]

    moments = jax.device_get(jax.lax.fori_loop(0, STEPS, step, agent).return_moments)
    assert moments.count - late == pytest.approx(STEPS, rel=0.05)
    assert moments.squares - late == pytest.approx(9 * float(moments.count - late), rel=1e-3)
    assert abs(moments.mean) < 0.001


@pytest.mark.parametrize("gem", [False, True])
def test_a_tables_step_size_goes_on_falling(gem):
    tables = ptq.QTables(1, 1, ptq.PowerSchedule(1.0, 1, 1.0))
    tables = eqx.tree_at(lambda t: t.updates, tables, jnp.full((2, 1, 1), 2.0**24))
    agent = ptq.TabularGEM(tables, max_length=2) if gem else ptq.QLearning(tables)
    obs = jnp.ones((1, 1))
    no = jnp.zeros(1, bool)
    step = Transition(jnp.zeros(1, jnp.int32), jnp.zeros(1), no, no, obs, obs)
    agent, view = agent.start(obs)
    agent = jax.lax.fori_loop(0, STEPS, lambda _, agent: agent.learn(view, step)[0], agent)
    assert np.sum(agent.tables.updates - 2**24) == pytest.approx(STEPS, rel=0.05)
