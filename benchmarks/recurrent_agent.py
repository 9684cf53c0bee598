"""The recipe `continual`, with a recurrent baseline for the general continual agent.

    python benchmarks/recurrent_agent.py --env Pendulum-v1 --change actions --num-regimes 2

It is the same agent, except that its context comes from a GRU that the learner's loss trains. The
GRU sees a summary of the observation, the previous action and reward, and whether an episode has
ended. Its state lasts across episodes, as in RL² (Duan et al., 2016), and a replayed sequence
starts from its stored state, as in R2D2 (Kapturowski et al., 2019).
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

import ptq
from ptq.envs import Transition
from ptq.recipes import Count, Rate, Task, continual, launch

CONTEXTUAL = continual.Config.agent_spec("contextual")
UNITS = 64


class View(NamedTuple):
    obs: Shaped[Array, "envs obs"]
    state: Float[Array, "envs units"]  # After the steps that led to `obs`.


class Memory(eqx.Module):
    """A GRU over steps, and a context that is read from its state."""

    cell: eqx.nn.GRUCell
    readout: ptq.Dense

    def advance(
        self, states: Float[Array, "batch units"], inputs: Float[Array, "batch inputs"]
    ) -> Float[Array, "batch units"]:
        return jax.vmap(self.cell)(inputs, states)

    def context(self, states: Float[Array, "*batch units"]) -> Float[Array, "*batch size"]:
        return jnp.tanh(self.readout(states))


class RecurrentAgent(ptq.AbstractAgent):
    """Uses the learner, the sampler, the scales and the exploration of a `ContextualAgent`."""

    base: ptq.ContextualAgent
    memory: Memory
    optimizer: ptq.Optimizer
    moments: ptq.GridMoments
    moments_norm: ptq.CumulativeNorm
    num_actions: int = eqx.field(static=True)
    burn_in: int = eqx.field(static=True)

    def __init__(
        self,
        base: ptq.ContextualAgent,
        num_actions: int,
        lr: float,
        burn_in: int,
        key: PRNGKeyArray,
    ) -> None:
        assert isinstance(base.context, ptq.InferredContext)
        cell_key, readout_key = jax.random.split(key)
        self.num_actions = num_actions
        self.burn_in = burn_in
        self.moments = base.context.model.moments
        self.moments_norm = ptq.CumulativeNorm(2 * self.moments.size, clip=3.0)
        cell = eqx.nn.GRUCell(2 * self.moments.size + num_actions + 2, UNITS, key=cell_key)
        self.memory = Memory(cell, ptq.Dense(UNITS, base.context.size, readout_key))
        self.optimizer = ptq.Optimizer(optax.adam(1.0), lr, max_grad_norm=1.0).init(self.memory)
        states = jnp.zeros((len(base.replay.filled), UNITS), jnp.float32)
        replay = ptq.replace(base.replay, extras={"state": states})
        self.base = ptq.replace(base, context=None, replay=replay)

    @property
    def period(self) -> int:
        return self.base.period

    @property
    def continuous(self) -> bool:
        return self.base.continuous

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        inputs = self._inputs(self.memory, jnp.asarray(obs), jnp.zeros(UNITS, jnp.float32))
        return self.base.learner.values(inputs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["RecurrentAgent", View]:
        obs = jnp.asarray(obs)
        return self, View(obs, jnp.zeros((len(obs), UNITS), jnp.float32))

    def act(self, view: View, key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        inputs = self._inputs(self.memory, view.obs, view.state)
        preferences = jax.vmap(self.base.learner.preferences)(inputs)
        return self.base.exploration.each(preferences, self.base.steps.to_float(), key)

    def learn(
        self, view: View, transition: Transition
    ) -> tuple["RecurrentAgent", View, Int[Array, " envs"]]:
        step = ptq.ReplayBatch(
            obs=view.obs,
            action=transition.action,
            reward=transition.reward,
            terminated=transition.terminated,
            reached_obs=transition.reached_obs,
            extras={"state": view.state},
        )
        state = self.memory.advance(view.state, self._memory_inputs(step))
        replay = self.base.replay.add(step, transition.truncated)
        base = ptq.replace(self.base, replay=replay, steps=self.base.steps.add(len(state)))
        places = self.base.replay.next_places
        return ptq.replace(self, base=base), View(transition.next_obs, state), places

    def end_rollout(
        self, view: View, records: Int[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple["RecurrentAgent", View, dict[str, Float[Array, ""]]]:
        sample_key, update_key = jax.random.split(key)
        base = self.base
        fresh = base.replay.get(records.ravel())
        base = ptq.replace(
            base,
            input_norm=base.input_norm.train(fresh.obs)[0],
            reward_scale=base.reward_scale.add(fresh.reward),
            sampler=base.sampler.stored(records),
        )
        moments_norm, _ = self.moments_norm.train(self._summaries(fresh))
        agent = ptq.replace(self, base=base, moments_norm=moments_norm)
        places = base.sampler.sample(base.replay, base.sequences, sample_key)

        def loss(memory: Memory) -> tuple[Array, tuple[Memory, ptq.Sequences]]:
            sequences = agent._sequences_around(memory, places)
            errors = base.learner.errors(sequences, update_key)
            return 0.5 * jnp.square(errors).mean(), (memory, sequences)

        steps = base.steps.to_float()
        optimizer, memory, sequences = self.optimizer.step(self.memory, loss, steps)
        learner, priorities, metrics = base.learner.update(sequences, steps, update_key)
        sampler = base.sampler.reweighted(places, priorities)
        base = ptq.replace(base, learner=learner, sampler=sampler)
        return ptq.replace(agent, base=base, memory=memory, optimizer=optimizer), view, metrics

    def _sequences_around(self, memory: Memory, places: Int[Array, " batch"]) -> ptq.Sequences:
        """Stored sequences, with the contexts that this memory gives them."""
        length = self.base.sequence_length
        burn_in = self.burn_in
        drawn = self.base.replay.sequences(places, burn_in + length, -burn_in - length // 2)
        steps = ptq.ReplayBatch(
            drawn.obs[:-1], drawn.actions, drawn.rewards, drawn.terminated, drawn.obs[1:]
        )

        def advance(states: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs, filled = row
            states = jnp.where(filled[:, None], memory.advance(states, inputs), states)
            return states, states

        assert drawn.extras is not None
        rows = (jax.vmap(self._memory_inputs)(steps), drawn.filled)
        _, states = jax.lax.scan(advance, drawn.extras["state"][0], rows)
        drawn = jax.tree.map(lambda column: column[burn_in:], drawn)
        inputs = self._inputs(memory, drawn.obs, states[burn_in - 1 :])
        return drawn._replace(obs=inputs, rewards=self.base.reward_scale(drawn.rewards))

    def _inputs(
        self, memory: Memory, obs: Shaped[Array, "*batch obs"], states: Float[Array, "*batch units"]
    ) -> Float[Array, "*batch inputs"]:
        normalised = jnp.vectorize(self.base.input_norm, signature="(n)->(n)")(obs)
        return jnp.concatenate([normalised, memory.context(states)], axis=-1)

    def _summaries(self, steps: ptq.ReplayBatch) -> Float[Array, "batch summaries"]:
        """The moments before each step, and their change, as the inferred context has them."""
        before = jax.vmap(self.moments)(steps.obs)
        changes = jax.vmap(self.moments)(steps.reached_obs) - before
        return jnp.column_stack([before, jnp.where(steps.terminated[:, None], 0.0, changes)])

    def _memory_inputs(self, steps: ptq.ReplayBatch) -> Float[Array, "batch inputs"]:
        summaries = jax.vmap(self.moments_norm)(self._summaries(steps))
        actions = steps.action
        if not self.continuous:
            actions = jax.nn.one_hot(actions, self.num_actions)
        rewards = self.base.reward_scale(steps.reward)
        return jnp.column_stack([summaries, actions, rewards, steps.terminated])


def build_recurrent(c: Any, task: Task, key: PRNGKeyArray) -> ptq.AbstractAgent:
    if c.num_envs > 1:
        raise ptq.ConfigError("the recurrent baseline takes one environment: drop --num-envs")

    def made_recurrent(agent: Any) -> ptq.AbstractAgent:
        if isinstance(agent, ptq.ContextualAgent):
            memory_key = jax.random.fold_in(key, 2)
            return RecurrentAgent(agent, task.num_actions, c.gru_lr, c.gru_burn_in, memory_key)
        return ptq.replace(agent, agent=made_recurrent(agent.agent))

    return made_recurrent(CONTEXTUAL.build(c, task, key))


RECURRENT = dataclasses.replace(
    CONTEXTUAL,
    name="recurrent",
    summary="The general continual agent, with a GRU in place of its inferred context",
    settings=(*sorted(CONTEXTUAL.flags - {"ablate"}), "gru_lr", "gru_burn_in"),
    build=build_recurrent,
)


@dataclass(frozen=True, kw_only=True)
class Config(continual.Config):
    extra_agents = (RECURRENT,)

    agent: str = RECURRENT.name
    gru_lr: Rate = 1e-3
    """The learning rate of the GRU and its readout."""
    gru_burn_in: Count = 32
    """Steps before a replayed sequence, through which the gradient also passes."""

    @property
    def keeps_actions_continuous(self) -> bool:
        return self.agent == RECURRENT.name


build = continual.build


def main(args: Sequence[str] | None = None) -> None:
    launch("recurrent_agent", Config, build, args)


if __name__ == "__main__":
    main()
