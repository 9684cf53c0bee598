"""Algorithms 3 to 6 of the paper, line by line: the oracle for tests and the baseline for speed.

Every call hashes its observation, the network runs twice a step, parallel environments are served
one after another, ages come from a clock, and a decay multiplies the whole table. Only the
tokenizer, the hash functions and the network are shared with the library. Where the pseudocode is
silent or differs, this follows docs/departures.md.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

import ptq
from ptq.recipes.craftax_online import Config


class Memory(NamedTuple):
    """The transient's tables."""

    values: Float[Array, "tables bins slots actions"]
    tags: UInt32[Array, "tables bins slots"]
    valid: Bool[Array, "tables bins slots"]
    ages: Int[Array, "tables bins slots"]  # The clock at each slot's last put.
    clock: Int[Array, ""]


class State(NamedTuple):
    """All that the learner changes."""

    network: Any
    optimizer: Any
    memory: Memory
    steps: Float[Array, ""]


class Literal:
    """The paper's learner, with the settings of `config` and the weights and hashes of `agent`."""

    def __init__(self, config: Config, agent: ptq.PTQ) -> None:
        assert isinstance(agent.transient, ptq.HashedMemory)
        self.config = config
        self.hash = agent.transient.address
        self.network = agent.permanent
        # The rate is 1 here, since `consolidate` scales each update by the scheduled one.
        self.optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_grad_norm or jnp.inf), optax.radam(1.0)
        )

    def start(self, obs: Array) -> State:
        """Algorithm 6, line 2."""
        shape = (self.config.num_tables, self.config.num_bins, self.config.num_slots)
        num_actions = len(self.network.values(obs[0]))
        memory = Memory(
            values=jnp.zeros((*shape, num_actions)),
            tags=jnp.zeros(shape, jnp.uint32),
            valid=jnp.zeros(shape, bool),
            ages=jnp.zeros(shape, jnp.int32),
            clock=jnp.int32(0),
        )
        return State(
            network=self.network,
            optimizer=self.optimizer.init(eqx.filter(self.network, eqx.is_inexact_array)),
            memory=self.put_each(memory, obs),
            steps=jnp.float32(0),
        )

    def put(self, memory: Memory, obs: Array) -> Memory:
        """Algorithm 3. A new tag takes an empty or the oldest slot, with the mean of the others."""
        address = self.hash(obs)
        for table in range(self.config.num_tables):
            bin_ = address.bins[table]
            valid = memory.valid[table, bin_]
            match = valid & (memory.tags[table, bin_] == address.tag)
            victim = jnp.argmin(jnp.where(valid, memory.ages[table, bin_], -1))
            slot = jnp.where(match.any(), jnp.argmax(match), victim)

            others = valid.at[slot].set(False)
            total = jnp.where(others[:, None], memory.values[table, bin_], 0).sum(axis=0)
            mean = total / jnp.maximum(jnp.count_nonzero(others), 1)
            values = jnp.where(match.any(), memory.values[table, bin_, slot], mean)
            memory = memory._replace(
                values=memory.values.at[table, bin_, slot].set(values),
                tags=memory.tags.at[table, bin_, slot].set(address.tag),
                valid=memory.valid.at[table, bin_, slot].set(True),
                ages=memory.ages.at[table, bin_, slot].set(memory.clock),
            )
        return memory._replace(clock=memory.clock + 1)

    def put_each(self, memory: Memory, observations: Array) -> Memory:
        def put_one(memory: Memory, obs: Array) -> tuple[Memory, None]:
            return self.put(memory, obs), None

        memory, _ = jax.lax.scan(put_one, memory, observations)
        return memory

    def weights(self, memory: Memory, table: int, address: ptq.Address) -> Float[Array, " slots"]:
        """ρ for the matching slot and 1 − ρ shared by the others. With no match, zeros."""
        rho = self.config.rho
        bin_ = address.bins[table]
        valid = memory.valid[table, bin_]
        match = valid & (memory.tags[table, bin_] == address.tag)
        others = valid & ~match
        num_others = jnp.count_nonzero(others)

        own_weight = jnp.where(num_others == 0, 1.0, rho)
        other_weight = (1 - rho) / jnp.maximum(num_others, 1)
        weights = jnp.where(match, own_weight, jnp.where(others, other_weight, 0.0))
        return jnp.where(match.any(), weights, 0.0)

    def get(self, memory: Memory, obs: Array) -> Float[Array, " actions"]:
        """Algorithm 4."""
        address = self.hash(obs)
        values = jnp.zeros(memory.values.shape[-1])
        for table in range(self.config.num_tables):
            slots = memory.values[table, address.bins[table]]
            values += self.weights(memory, table, address) @ slots
        return values

    def get_each(self, memory: Memory, observations: Array) -> Float[Array, "batch actions"]:
        return jax.vmap(self.get, in_axes=(None, 0))(memory, observations)

    def update(self, memory: Memory, obs: Array, action: Array, delta: Array) -> Memory:
        """Algorithm 5."""
        address = self.hash(obs)
        rate = self.config.transient_lr / self.config.num_tables
        for table in range(self.config.num_tables):
            change = rate * self.weights(memory, table, address) * delta
            values = memory.values.at[table, address.bins[table], :, action].add(change)
            memory = memory._replace(values=values)
        return memory

    def act(self, state: State, obs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        """Algorithm 6, lines 4 to 7. Returns the actions and Q_P(s, ·)."""
        c = self.config
        permanent = jax.vmap(state.network.values)(obs)
        q = permanent + self.get_each(state.memory, obs)
        num_envs, num_actions = q.shape
        epsilon = _ramp(c.epsilon_start, c.epsilon_end, state.steps / c.epsilon_horizon)
        coin_key, action_key = jax.random.split(key)
        random_actions = jax.random.randint(action_key, (num_envs,), 0, num_actions)
        explore = jax.random.uniform(coin_key, (num_envs,)) < epsilon
        return jnp.where(explore, random_actions, q.argmax(axis=1)), permanent

    def learn(
        self, state: State, obs: Array, permanent: Array, transition: ptq.envs.Transition
    ) -> tuple[State, tuple[Array, Array, Array]]:
        """Algorithm 6, lines 9 to 15. Returns the state and an entry for the buffer."""
        envs = jnp.arange(len(obs))
        actions = transition.action
        memory = self.put_each(state.memory, transition.reached_obs)
        q_next = jax.vmap(state.network.values)(transition.reached_obs)
        q_next += self.get_each(memory, transition.reached_obs)
        q = permanent + self.get_each(memory, obs)
        discounts = jnp.where(transition.terminated, 0.0, self.config.gamma)
        deltas = transition.reward + discounts * q_next.max(axis=1) - q[envs, actions]

        def update_one(memory: Memory, row: tuple[Array, Array, Array]) -> tuple[Memory, None]:
            obs, action, delta = row
            return self.update(memory, obs=obs, action=action, delta=delta), None

        def put_if_reset(env: Array, memory: Memory) -> Memory:
            def put_first(_: Array, memory: Memory) -> Memory:
                return self.put(memory, transition.next_obs[env])

            # A loop of one turn or none, since `cond` would copy the table.
            turns = jnp.where(transition.done[env], 1, 0)
            return jax.lax.fori_loop(0, turns, put_first, memory)

        memory, _ = jax.lax.scan(update_one, memory, (obs, actions, deltas))
        memory = jax.lax.fori_loop(0, len(obs), put_if_reset, memory)
        state = state._replace(memory=memory, steps=state.steps + len(obs))
        return state, (obs, actions, permanent[envs, actions])

    def consolidate(self, state: State, buffer: Any, key: PRNGKeyArray) -> State:
        """Algorithm 6, lines 17 to 19."""
        c = self.config
        obs, actions, permanent = jax.tree.map(_merge_steps_and_envs, buffer)
        transient = self.get_each(state.memory, obs)[jnp.arange(len(obs)), actions]
        targets = permanent + transient
        rate = _ramp(c.lr, c.lr_end, state.steps / c.lr_horizon)

        def loss(network: Any, batch: Array) -> tuple[Array, Any]:
            network, q = network.training_values(obs[batch])
            errors = q[jnp.arange(len(batch)), actions[batch]] - targets[batch]
            return 0.5 * jnp.mean(errors**2), network

        def descend(carry: Any, batch: Array) -> tuple[Any, None]:
            network, optimizer = carry
            gradients, network = eqx.filter_grad(loss, has_aux=True)(network, batch)
            updates, optimizer = self.optimizer.update(gradients, optimizer)
            updates = jax.tree.map(lambda update: rate * update, updates)
            return (eqx.apply_updates(network, updates), optimizer), None

        batches = jax.random.permutation(key, len(obs)).reshape(c.minibatches, -1)
        (network, optimizer), _ = jax.lax.scan(descend, (state.network, state.optimizer), batches)
        memory = state.memory._replace(values=state.memory.values * c.decay)
        return state._replace(network=network, optimizer=optimizer, memory=memory)

    def rollout(self, step_worlds: Any, carry: Any, key: PRNGKeyArray) -> Any:
        """Algorithm 6's loop for one period, on Craftax environments that reset themselves."""

        def step(carry: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
            state, worlds, obs = carry
            action_key, world_key = jax.random.split(key)
            actions, permanent = self.act(state, obs, action_key)
            next_obs, worlds, rewards, done = step_worlds(world_key, worlds, actions)
            # Auto-reset drops the final observation, and does not tell death from a time limit.
            transition = ptq.envs.Transition(
                action=actions,
                reward=rewards,
                terminated=done,
                truncated=jnp.zeros_like(done),
                reached_obs=next_obs,
                next_obs=next_obs,
            )
            state, entry = self.learn(state, obs, permanent, transition)
            return (state, worlds, next_obs), entry

        steps_key, shuffle_key = jax.random.split(key)
        keys = jax.random.split(steps_key, self.config.period)
        (state, worlds, obs), buffer = jax.lax.scan(step, carry, keys)
        return self.consolidate(state, buffer, shuffle_key), worlds, obs


def _merge_steps_and_envs(array: Array) -> Array:
    return array.reshape(-1, *array.shape[2:])


def _ramp(start: float, end: float | None, fraction: Array) -> Array:
    """A straight line from `start` to `end`, which then stays. With no `end`, a constant."""
    end = start if end is None else end
    return start + (end - start) * jnp.minimum(fraction, 1)
