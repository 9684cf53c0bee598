"""A permanent part with a learned recurrent state."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

import ptq
from ptq._core.counter import Counter
from ptq._core.trees import replace
from ptq.envs import Transition
from ptq.permanent.network import Dense
from ptq.rules.replay import ReplayBatch
from ptq.rules.targets import Backup, squared_error, taken

_STATE, _LENGTH, _STRETCHES, _MINIBATCHES = 64, 16, 8, 8


class Network(eqx.Module):
    """A dense layer, a minimal GRU (Feng et al., 2024), and a duelling head that reads both."""

    encoder: ptq.PermanentMLP
    gates: Dense
    head: ptq.Duelling

    def __call__(
        self, inputs: Float[Array, "time batch inputs"], first: Bool[Array, "time batch"], h: Array
    ) -> tuple[Float[Array, "time batch actions"], Float[Array, "batch state"]]:
        x = jax.vmap(self.encoder.features)(inputs.reshape(first.size, -1))
        gate, proposal = jnp.split(self.gates(x).reshape(*first.shape, -1), 2, axis=-1)

        def advance(h: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
            share, proposal, first = step
            h = (1 - share) * jnp.where(first[:, None], 0.0, h) + share * proposal
            return h, h

        # The biases spread the units' spans from a few steps to a few hundred.
        shares = jax.nn.sigmoid(gate - jnp.linspace(0, 6, _STATE))
        h, states = jax.lax.scan(advance, h, (shares, jnp.tanh(proposal), first))
        both = jnp.concatenate([x, states.reshape(first.size, -1)], axis=1)
        return jax.vmap(self.head.values)(both).reshape(*first.shape, -1), h


class Recurrent(ptq.AbstractAgent):
    """Learns through stretches of 16 steps, each from the state that was stored while acting.

    The last action and whether it was rewarded are inputs. The rates, the exploration and the
    steps learned per step taken are those of `like`. It has no transient, and draws uniformly.
    """

    network: Network
    optimizer: ptq.Optimizer
    replay: ptq.Replay
    backup: Backup
    lambda_: Float[Array, ""]
    exploration: ptq.AbstractExploration
    steps: Counter
    period: int = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, like: Any, size: int, actions: int, width: int, key: PRNGKeyArray) -> None:
        keys, rule = jax.random.split(key, 3), like.consolidation
        encoder = ptq.PermanentMLP(size + actions + 1, 1, width, 1, input_norm="none", key=keys[0])
        top = ptq.PermanentMLP(
            width + _STATE, actions + 1, width, 1, input_norm="none", key=keys[1]
        )
        head = ptq.Duelling(top, like.permanent.scale.value)
        self.network = Network(encoder, Dense(width, 2 * _STATE, keys[2]), head)
        self.optimizer, self.lambda_ = rule.optimizer.init(self.network), rule.lambda_
        row = _STATE + size + actions + 1
        self.replay = ptq.Replay(row, rule.rehearsal.replay.rows, as_bytes=True)
        self.backup, self.exploration = Backup(like.gamma, like.gap), like.exploration
        self.steps, self.period, self.num_actions = Counter(), like.period, actions

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self._view(self._blank(jnp.asarray(obs)[None]))[1][0]

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Recurrent", Any]:
        return self, self._view(self._blank(jnp.asarray(obs)))

    def act(self, view: Any, key: PRNGKeyArray) -> Int[Array, " envs"]:
        return self.exploration.each(view[1], self.steps.to_float(), key)

    def learn(self, view: Any, transition: Transition) -> tuple["Recurrent", Any, None]:
        (row, _, h), t = view, transition
        last = jax.nn.one_hot(t.action, self.num_actions), t.reward[:, None] > 0.5
        reached = jnp.concatenate([(h + 1) / 2, t.reached_obs, *last], axis=1)
        replay = self.replay.add(
            ReplayBatch(row, t.action, t.reward, t.terminated, reached), t.truncated
        )
        ahead = self._view(jnp.where(t.done[:, None], self._blank(t.next_obs), reached))
        return replace(self, replay=replay, steps=self.steps.add(len(row))), ahead, None

    def end_rollout(
        self, view: Any, records: None, key: PRNGKeyArray
    ) -> tuple["Recurrent", Any, dict[str, Float[Array, ""]]]:
        def loss(network: Network, starts: Array) -> tuple[Array, Any]:
            rows, actions, *outcomes, filled = self.replay.stretch(starts, 0 * starts, _LENGTH)
            rewards, terminated, last = outcomes
            first = jnp.pad(terminated | ~filled, ((1, 0), (0, 0)))
            values, _ = network(rows[..., _STATE:], first, 2 * rows[0, :, :_STATE] - 1)
            ahead, shortfalls = (
                values[1:].max(axis=-1),
                self.backup.shortfalls(values[:-1], actions),
            )
            targets = self.backup.returns(
                rewards, terminated, last, ahead, shortfalls, self.lambda_
            )
            chosen = taken(values[:-1], actions)
            return squared_error(
                network, chosen.ravel(), jnp.where(filled, targets, chosen).ravel()
            )

        starts, steps = self.replay.sample((_MINIBATCHES, _STRETCHES), key), self.steps.to_float()
        optimizer, network, metrics = self.optimizer.fit(self.network, loss, starts, steps)
        return replace(self, network=network, optimizer=optimizer), view, metrics

    def _blank(self, obs: Array) -> Array:
        """A row holds the state before the step, mapped to [0, 1], and then the inputs."""
        row = jnp.pad(obs, ((0, 0), (_STATE, self.num_actions + 1)))
        return row.at[:, :_STATE].set(0.5)

    def _view(self, row: Array) -> tuple[Array, Array, Array]:
        first = jnp.zeros((1, len(row)), bool)
        values, h = self.network(row[None, :, _STATE:], first, 2 * row[:, :_STATE] - 1)
        return row, values[0], h
