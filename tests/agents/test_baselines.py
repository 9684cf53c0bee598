"""What the contract suite cannot see of DQN, PT-DQN and NEC."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.run import loop
from tests.toys import SGD, Probe

KEY = jax.random.key(0)
ENV = Probe([[0, 0], [0, 0]], [[1.0, 1.0], [0.0, 0.0]], num_actions=1)


def table():
    return ptq.LinearPermanent(ptq.ColumnFeatures([0, 1]))


def dqn():
    """Each rollout of one step moves Q all the way to its target."""
    return ptq.DQN(table(), SGD, ptq.Replay(2, 8), batch_size=2, target_every=2, gamma=0.5)


def history(agent, rollouts):
    state, rollout = loop.initial_state(agent, ENV, 1, KEY), eqx.filter_jit(loop.rollout)
    return [(state := rollout(state, ENV)[0]).agent for _ in range(rollouts)]


def test_dqn_bootstraps_from_a_copy_that_is_renewed_on_time():
    values = [float(agent.permanent.weights[0, 0]) for agent in history(dqn(), 5)]
    assert values == [1, 1, 1.5, 1.5, 1.75]


def test_pt_dqn_learns_the_sum_then_teaches_the_old_sum_and_shrinks():
    agent = ptq.PTDQN(table(), ptq.Optimizer(SGD, 0.25), dqn(), consolidate_every=4, decay=0.25)
    parts = [
        (float(a.permanent.weights[0, 0]), float(a.transient.permanent.weights[0, 0]))
        for a in history(agent, 5)
    ]
    # The loss is the whole square, so a rate of a quarter goes half of the way.
    # Two steps of half the way to a frozen 1.5. Then Q_T = 1 + γ (Q_P + its target copy) − Q_P.
    assert parts[2:] == [(0, 1.5), (1.125, 0.375), (1.125, 1 + (1.125 + 1.5) / 2 - 1.125)]


def test_the_neighbour_table_by_hand():
    table = ptq.NeighbourTable(2, 2, 2, temperature=1.0, threshold=0.9, lr=0.5)
    east, north, west = jnp.array([[2.0, 0], [0, 3], [-1, 0]])

    def write(key, action, target):
        return table.write(key, jnp.int32(action), jnp.float32(target))

    assert table.get(east).tolist() == [0, 0]
    table = write(east, 0, 4)
    assert table.get(north).tolist() == [4, 0]  # Empty entries have no say.
    table = write(north, 1, 2)
    table = write(east + north / 10, 0, 8)  # Near enough to be the same entry.
    assert table.values.tolist() == [[6, 0], [4, 2]] and table.keys[0].tolist() == [1, 0]
    near = np.e / (np.e + 1)
    assert table.get(east)[1] == pytest.approx(2 * (1 - near))
    table = write(west, 0, 1)  # North was written longest ago.
    np.testing.assert_allclose(table.keys, [[1, 0], [-1, 0]], atol=1e-6)
