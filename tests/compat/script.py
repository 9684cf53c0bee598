"""A user's script, with classes of its own. `format_1/script-*` are its runs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import ptq


class Pairs(ptq.AbstractTokenizer):
    """A token for each pair of neighbouring values of which one is set."""

    level: float = eqx.field(static=True)

    def __call__(self, obs):
        mask = (obs.reshape(-1, 2) > self.level).any(axis=1)
        return jnp.arange(len(mask), dtype=jnp.uint32), mask


def own_parts():
    network_key, hash_key, reset_key, order_key = jax.random.split(jax.random.key(0), 4)
    tasks = [ptq.envs.maze(0.0), ptq.envs.maze(0.5)]
    env = ptq.envs.TaskSequence(tasks, 24, order="random", announced=True, key=order_key)
    env = ptq.envs.FrameStack(ptq.envs.TimeLimit(env, 10), 2)
    network = ptq.PermanentMLP(env.obs_size, 4, 4, 1, input_norm="running", key=network_key)
    memory = ptq.HashedMemory(
        Pairs(0.5), ptq.MinHash(2, key=hash_key), ptq.SlotTables(1, 8, 2, 4, 0.8)
    )
    optimizer = ptq.Optimizer(optax.adam(1e-2), regularizer=ptq.Reset("all", key=reset_key))
    return ptq.PTQ(network, memory, ptq.Consolidation(optimizer, 16, 2), 0.5), env


def linear():
    features = ptq.FourierFeatures(2, 1)
    permanent = ptq.LinearPermanent(ptq.ColumnFeatures([0, 1], of=features), 4)
    transient = ptq.LinearTransient(features, 4)
    rule = ptq.BoundaryConsolidation(0.01)
    agent = ptq.PTQ(permanent, transient, rule, 0.1, exploration=ptq.EpsilonGreedy(1.0))
    return agent, ptq.envs.gridworld(2)


SCRIPTS = {"script-own-parts": own_parts, "script-linear": linear}
