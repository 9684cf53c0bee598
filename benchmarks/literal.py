"""Algorithms 3 to 6 of the paper, line by line: the oracle for tests and the baseline for speed.

Every call hashes its observation, the network runs twice a step, parallel environments are served
one after another, ages come from a clock, and a decay multiplies the whole table. Only the
tokenizer, the hash functions and the network are shared with the library. Where the pseudocode is
silent or differs, this follows docs/algorithm.md.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

import ptq
from ptq.recipes.craftax_online import Config


class Memory(NamedTuple):
    values: Array
    tags: Array
    valid: Array
    ages: Array
    clock: Array


class State(NamedTuple):
    network: Any
    optimizer: Any
    memory: Memory
    steps: Array


class Literal:
    """The paper's learner, with the settings of `config` and the weights and hashes of `agent`."""

    def __init__(self, config: Config, agent: ptq.PTQ) -> None:
        assert isinstance(agent.transient, ptq.HashedMemory)
        self.c, self.hash, self.network = config, agent.transient.address, agent.permanent
        self.optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_grad_norm or jnp.inf), optax.radam(1.0)
        )

    def start(self, obs: Array) -> State:
        """Algorithm 6, line 2."""
        shape = (self.c.num_tables, self.c.num_bins, self.c.num_slots)
        memory = Memory(
            values=jnp.zeros((*shape, len(self.network.values(obs[0])))),
            tags=jnp.zeros(shape, jnp.uint32),
            valid=jnp.zeros(shape, bool),
            ages=jnp.zeros(shape, jnp.int32),
            clock=jnp.int32(0),
        )
        optimizer = self.optimizer.init(eqx.filter(self.network, eqx.is_inexact_array))
        return State(self.network, optimizer, self.put_each(memory, obs), jnp.float32(0))

    def put(self, m: Memory, x: Array) -> Memory:
        """Algorithm 3."""
        address = self.hash(x)
        for t in range(self.c.num_tables):
            b = address.bins[t]
            match = m.valid[t, b] & (m.tags[t, b] == address.tag)
            victim = jnp.argmin(jnp.where(m.valid[t, b], m.ages[t, b], -1))
            slot = jnp.where(match.any(), jnp.argmax(match), victim)
            others = m.valid[t, b].at[slot].set(False)
            mean = (m.values[t, b] * others[:, None]).sum(0) / jnp.maximum(others.sum(), 1)
            values = jnp.where(match.any(), m.values[t, b, slot], mean)
            m = m._replace(
                values=m.values.at[t, b, slot].set(values),
                tags=m.tags.at[t, b, slot].set(address.tag),
                valid=m.valid.at[t, b, slot].set(True),
                ages=m.ages.at[t, b, slot].set(m.clock),
            )
        return m._replace(clock=m.clock + 1)

    def put_each(self, m: Memory, xs: Array) -> Memory:
        return jax.lax.scan(lambda m, x: (self.put(m, x), None), m, xs)[0]

    def weights(self, m: Memory, t: int, address: ptq.Address) -> Array:
        valid = m.valid[t, address.bins[t]]
        match = valid & (m.tags[t, address.bins[t]] == address.tag)
        others = valid & ~match
        n = others.sum()
        shared = self.c.rho * match + (1 - self.c.rho) * others / jnp.maximum(n, 1)
        return match.any() * jnp.where(n == 0, 1.0 * match, shared)

    def get(self, m: Memory, x: Array) -> Array:
        """Algorithm 4."""
        address = self.hash(x)
        values = jnp.zeros(m.values.shape[-1])
        for t in range(self.c.num_tables):
            values += self.weights(m, t, address) @ m.values[t, address.bins[t]]
        return values

    def update(self, m: Memory, x: Array, action: Array, delta: Array) -> Memory:
        """Algorithm 5."""
        address = self.hash(x)
        for t in range(self.c.num_tables):
            change = self.c.transient_lr / self.c.num_tables * self.weights(m, t, address) * delta
            m = m._replace(values=m.values.at[t, address.bins[t], :, action].add(change))
        return m

    def get_each(self, m: Memory, xs: Array) -> Array:
        return jax.vmap(self.get, (None, 0))(m, xs)

    def act(self, state: State, obs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        """Algorithm 6, lines 4 to 7. Returns the actions and Q_P(s, ·)."""
        c = self.c
        permanent = jax.vmap(state.network.values)(obs)
        q = permanent + self.get_each(state.memory, obs)
        epsilon = _ramp(c.epsilon_start, c.epsilon_end, state.steps / c.epsilon_horizon)
        coin_key, action_key = jax.random.split(key)
        random = jax.random.randint(action_key, (len(obs),), 0, q.shape[1])
        explore = jax.random.uniform(coin_key, (len(obs),)) < epsilon
        return jnp.where(explore, random, q.argmax(1)), permanent

    def learn(
        self, state: State, obs: Array, permanent: Array, t: ptq.envs.Transition
    ) -> tuple[State, tuple[Array, Array, Array]]:
        """Algorithm 6, lines 9 to 15. Returns the state and an entry for the buffer."""
        rows = jnp.arange(len(obs))
        memory = self.put_each(state.memory, t.reached_obs)
        q_next = jax.vmap(state.network.values)(t.reached_obs)
        q_next += self.get_each(memory, t.reached_obs)
        q = (permanent + self.get_each(memory, obs))[rows, t.action]
        delta = t.reward + self.c.gamma * ~t.terminated * q_next.max(1) - q
        memory = jax.lax.scan(
            lambda m, x: (self.update(m, *x), None), memory, (obs, t.action, delta)
        )[0]

        def put_if_new(env: Array, m: Memory) -> Memory:  # A loop, since `cond` copies the table.
            times = t.done[env].astype(int)
            return jax.lax.fori_loop(0, times, lambda _, m: self.put(m, t.next_obs[env]), m)

        memory = jax.lax.fori_loop(0, len(obs), put_if_new, memory)
        state = state._replace(memory=memory, steps=state.steps + len(obs))
        return state, (obs, t.action, permanent[rows, t.action])

    def consolidate(self, state: State, buffer: Any, key: PRNGKeyArray) -> State:
        """Algorithm 6, lines 17 to 19."""
        c = self.c
        obs, actions, stored = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), buffer)
        targets = stored + self.get_each(state.memory, obs)[jnp.arange(len(obs)), actions]
        rate = _ramp(c.lr, c.lr_end, state.steps / c.lr_horizon)

        def loss(network: Any, batch: Array) -> tuple[Array, Any]:
            network, q = network.training_values(obs[batch])
            errors = q[jnp.arange(len(batch)), actions[batch]] - targets[batch]
            return 0.5 * jnp.mean(errors**2), network

        def descend(carry: Any, batch: Array) -> tuple[Any, None]:
            gradients, network = eqx.filter_grad(loss, has_aux=True)(carry[0], batch)
            updates, optimizer = self.optimizer.update(gradients, carry[1])
            network = eqx.apply_updates(network, jax.tree.map(lambda u: rate * u, updates))
            return (network, optimizer), None

        batches = jax.random.permutation(key, len(obs)).reshape(c.minibatches, -1)
        (network, optimizer), _ = jax.lax.scan(descend, (state.network, state.optimizer), batches)
        memory = state.memory._replace(values=state.memory.values * c.decay)
        return State(network, optimizer, memory, state.steps)

    def rollout(self, step_worlds: Any, carry: Any, key: PRNGKeyArray) -> Any:
        """Algorithm 6's loop for one period, on Craftax environments that reset themselves."""

        def step(carry: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
            state, worlds, obs = carry
            action_key, world_key = jax.random.split(key)
            actions, permanent = self.act(state, obs, action_key)
            next_obs, worlds, rewards, done = step_worlds(world_key, worlds, actions)
            # Auto-reset drops the final observation, and does not tell death from a time limit.
            t = ptq.envs.Transition(actions, rewards, done, done & False, next_obs, next_obs)
            state, entry = self.learn(state, obs, permanent, t)
            return (state, worlds, next_obs), entry

        steps_key, shuffle_key = jax.random.split(key)
        keys = jax.random.split(steps_key, self.c.period)
        (state, worlds, obs), buffer = jax.lax.scan(step, carry, keys)
        return self.consolidate(state, buffer, shuffle_key), worlds, obs


def _ramp(start: float, end: float | None, fraction: Array) -> Array:
    end = start if end is None else end
    return start + (end - start) * jnp.minimum(fraction, 1)
