"""Each `--agent`, composed from the public parts."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import ptq
from ptq._core.deferred import jax, optax
from ptq.catalog.settings import AgentConfig

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray


class Task(NamedTuple):
    """What a learner is told of its environment, or of the perception that stands before it."""

    layout: ptq.envs.Layout
    num_actions: int
    symmetry: ptq.Symmetry | None = None
    novelty: ptq.Novelty | None = None


def build_agent(
    c: AgentConfig,
    env: ptq.envs.AbstractEnvironment,
    key: PRNGKeyArray,
    tokenizer: ptq.AbstractTokenizer | None = None,
) -> ptq.AbstractAgent:
    """The agent that the settings describe, sized for an environment.

    Args:
        c: The settings.
        env: The environment.
        key: Draws the weights and the hashes.
        tokenizer: For an agent with a hashed memory. By default `GridTokens`.
    """
    return build_learner(c, Task(env.layout, env.num_actions), key, tokenizer)


def build_learner(
    c: AgentConfig, task: Task, key: PRNGKeyArray, tokenizer: ptq.AbstractTokenizer | None
) -> ptq.AbstractAgent:
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    tokenizer = tokenizer or ptq.GridTokens(task.layout)
    common: dict[str, Any] = {"gamma": c.gamma, "exploration": _exploration(c)}
    if c.agent == "tm-only":
        memory = _memory(c, task, tokenizer, transient_key)
        zero, rule = ptq.ZeroPermanent(task.num_actions), ptq.DecayOnly(c.period, c.decay)
        return ptq.PTQ(zero, memory, rule, c.transient_lr, gap=c.gap, **common)
    if c.agent == "stream-q":
        sizes = task.layout.size, task.num_actions, c.width, c.depth, c.period
        rates = {"lr": c.lr, "kappa": c.kappa, "lambda_": c.q_lambda or 0.0}
        return ptq.StreamQ(*sizes, **rates, **common, key=network_key)

    outputs = task.num_actions + (c.agent == "ppo" or c.duelling is not None)
    layers = _network(c, Task(task.layout, outputs), (c.width, c.depth), c.input_norm, network_key)
    network = layers if c.duelling is None else ptq.Duelling(layers, c.duelling)
    optimizer = ptq.Optimizer(
        transformation("sgd" if c.agent == "pt-dqn" else c.optimizer),
        schedule(c.lr, c.lr_end, c.lr_horizon),
        c.max_grad_norm,
        _regularizer(c, regularizer_key),
        c.weight_decay,
    )
    rollout = c.period, c.minibatches
    if c.agent == "pqn":
        return ptq.PQN(network, optimizer, *rollout, lambda_=c.q_lambda, epochs=c.epochs, **common)
    if c.agent == "ppo":
        rates = {"gamma": c.gamma, "lambda_": c.q_lambda or 0.0, "entropy": c.entropy}
        return ptq.PPO(network, optimizer, *rollout, epochs=c.epochs, **rates)
    if c.agent == "dqn":
        return _dqn(c, task, network, optimizer, common)
    if c.agent == "nec":
        table = ptq.NeighbourTable(
            c.nec_entries,
            c.width if c.depth else task.layout.size,
            task.num_actions,
            neighbours=c.nec_neighbours,
            temperature=c.nec_temperature,
            threshold=c.nec_threshold,
            lr=c.transient_lr,
        )
        return ptq.NEC(layers, table, optimizer, *rollout, **common)
    if c.agent in ("ptq-memory", "ptq-iht"):
        memory = _memory(c, task, tokenizer, transient_key)
        rule = _consolidation(c, task, optimizer)
        return ptq.PTQ(network, memory, rule, c.transient_lr, gap=c.gap, **common)

    fast = _network(c, task, (c.transient_width, c.transient_depth), "none", transient_key)
    fast_optimizer = ptq.Optimizer(transformation(c.optimizer), c.transient_lr, c.max_grad_norm)
    if c.agent == "pt-dqn":
        dqn = _dqn(c, task, fast, fast_optimizer, common)
        return ptq.PTDQN(network, optimizer, dqn, c.consolidate_every, c.decay)
    transient, rule = ptq.NetworkTransient(fast, fast_optimizer), _consolidation(c, task, optimizer)
    return ptq.PTQ(network, transient, rule, 1.0, gap=c.gap, **common)


@functools.cache
def transformation(name: str) -> optax.GradientTransformation:
    """One object for each name, so that agents which differ only in rates share a program."""
    return getattr(optax, name)(1.0)


def fits_bytes(layout: ptq.envs.Layout) -> bool:
    """A replay buffer loses nothing by storing such observations as bytes."""
    fields = layout.cell + layout.extras
    return all(isinstance(field, ptq.envs.OneHot) or field.is_byte for field in fields)


def schedule(start: float, end: float | None, horizon: int) -> ptq.LinearSchedule:
    return ptq.LinearSchedule(start, start if end is None else end, float(horizon))


def _exploration(c: AgentConfig) -> ptq.AbstractExploration:
    epsilon = schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    if c.temperature is None:
        return ptq.EpsilonGreedy(epsilon)
    return ptq.Softmax(schedule(c.temperature, c.temperature_end, c.epsilon_horizon), epsilon)


def _consolidation(
    c: AgentConfig, task: Task, optimizer: ptq.Optimizer
) -> ptq.AbstractConsolidation:
    shared = optimizer, c.period, c.minibatches, c.decay
    if c.q_lambda is None:
        return ptq.Consolidation(*shared)
    rehearsal = None
    if c.stretches:
        sizes = _replay(c, task), c.stretches, c.stretch_length
        rehearsal = ptq.Rehearsal(*sizes, selectivity=c.selectivity, symmetry=task.symmetry)
    return ptq.ReturnConsolidation(
        *shared, lambda_=c.q_lambda, epochs=c.epochs, rehearsal=rehearsal, novelty=task.novelty
    )


def _replay(c: AgentConfig, task: Task) -> ptq.Replay:
    as_bytes = fits_bytes(task.layout)
    return ptq.Replay(task.layout.size, c.replay_capacity, c.num_envs, as_bytes=as_bytes)


def _network(
    c: AgentConfig, task: Task, size: tuple[int, int], norm: str, key: PRNGKeyArray
) -> ptq.PermanentMLP | ptq.PermanentConv:
    options: dict[str, Any] = {"input_norm": norm, "layer_norm": c.layer_norm, "key": key}
    if c.filters is None:
        return ptq.PermanentMLP(task.layout.size, task.num_actions, *size, **options)
    return ptq.PermanentConv(task.layout, task.num_actions, c.filters, *size, **options)


def _regularizer(c: AgentConfig, key: PRNGKeyArray) -> ptq.AbstractRegularizer | None:
    if c.regularizer == "ewc":
        return ptq.EWC(c.ewc_strength)
    if c.regularizer == "continual-backprop":
        return ptq.ContinualBackprop(c.replacement_rate, c.maturity, key=key)
    return ptq.Reset(c.regularizer.removeprefix("reset-"), key=key) if c.needs_boundaries else None


def _memory(
    c: AgentConfig, task: Task, tokenizer: ptq.AbstractTokenizer, key: PRNGKeyArray
) -> ptq.HashedMemory:
    if c.agent == "ptq-iht":
        tables = ptq.IndexHashTable(c.num_tables, c.num_bins, task.num_actions)
    else:
        tables = ptq.SlotTables(c.num_tables, c.num_bins, c.num_slots, task.num_actions, c.rho)
    return ptq.HashedMemory(tokenizer, ptq.MinHash(c.num_tables * c.band_length, key=key), tables)


def _dqn(
    c: AgentConfig,
    task: Task,
    network: ptq.AbstractPermanent,
    optimizer: ptq.Optimizer,
    common: dict[str, Any],
) -> ptq.DQN:
    sizes = {"batch_size": c.batch_size, "target_every": c.target_every}
    return ptq.DQN(network, optimizer, _replay(c, task), c.period, c.minibatches, **sizes, **common)
