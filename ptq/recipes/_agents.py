"""Each `--agent`, composed from the public parts."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import PRNGKeyArray

import ptq
from ptq.envs import AbstractEnvironment, Layout, OneHot
from ptq.recipes._settings import AgentConfig

# One object each, so that agents which differ only in their rates share a compiled program.
OPTIMIZERS = {"radam": optax.radam(1.0), "adam": optax.adam(1.0), "sgd": optax.sgd(1.0)}


def build_agent(
    c: AgentConfig,
    env: AbstractEnvironment,
    tokenizer: Callable[[], ptq.AbstractTokenizer],
    key: PRNGKeyArray,
) -> ptq.AbstractAgent:
    """`tokenizer` is called only if the agent has a hashed memory."""
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    epsilon = _schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    common: dict[str, Any] = {"gamma": c.gamma, "exploration": ptq.EpsilonGreedy(epsilon)}
    if c.agent == "tm-only":
        memory, zero = (
            _memory(c, env, tokenizer(), transient_key),
            ptq.ZeroPermanent(env.num_actions),
        )
        return ptq.PTQ(zero, memory, ptq.DecayOnly(c.period, c.decay), c.transient_lr, **common)

    network = _network(c, env, (c.width, c.depth), c.input_norm, network_key)
    optimizer = ptq.Optimizer(
        OPTIMIZERS["sgd" if c.agent == "pt-dqn" else c.optimizer],
        _schedule(c.lr, c.lr_end, c.lr_horizon),
        c.max_grad_norm,
        _regularizer(c, regularizer_key),
    )
    rollout = c.period, c.minibatches
    if c.agent == "pqn":
        return ptq.PQN(network, optimizer, *rollout, lambda_=c.q_lambda, **common)
    if c.agent == "dqn":
        return _dqn(c, env, network, optimizer, common)
    if c.agent == "nec":
        table = ptq.NeighbourTable(
            c.nec_entries,
            c.width if c.depth else env.obs_size,
            env.num_actions,
            neighbours=c.nec_neighbours,
            temperature=c.nec_temperature,
            threshold=c.nec_threshold,
            rate=c.transient_lr,
        )
        return ptq.NEC(network, table, optimizer, *rollout, **common)
    if c.agent in ("ptq-memory", "ptq-iht"):
        memory = _memory(c, env, tokenizer(), transient_key)
        rule = ptq.Consolidation(optimizer, *rollout, c.decay)
        return ptq.PTQ(network, memory, rule, c.transient_lr, **common)

    fast = _network(c, env, (c.transient_width, c.transient_depth), "none", transient_key)
    fast_optimizer = ptq.Optimizer(OPTIMIZERS[c.optimizer], c.transient_lr, c.max_grad_norm)
    if c.agent == "pt-dqn":
        dqn = _dqn(c, env, fast, fast_optimizer, common)
        return ptq.PTDQN(network, optimizer, dqn, c.consolidate_every, c.decay)
    rule = ptq.Consolidation(optimizer, *rollout, c.decay)
    return ptq.PTQ(network, ptq.NetworkTransient(fast, fast_optimizer), rule, 1.0, **common)


def fits_bytes(layout: Layout) -> bool:
    """A replay buffer loses nothing by storing such observations as bytes."""
    return all(isinstance(field, OneHot) or field.is_byte for field in layout.cell + layout.extras)


def _schedule(start: float, end: float | None, horizon: int) -> ptq.LinearSchedule:
    return ptq.LinearSchedule(start, start if end is None else end, float(horizon))


def _network(
    c: AgentConfig, env: AbstractEnvironment, size: tuple[int, int], norm: str, key: PRNGKeyArray
) -> ptq.PermanentMLP | ptq.PermanentConv:
    options: dict[str, Any] = {"input_norm": norm, "layer_norm": c.layer_norm, "key": key}
    if c.filters is None:
        return ptq.PermanentMLP(env.obs_size, env.num_actions, *size, **options)
    return ptq.PermanentConv(env.layout, env.num_actions, c.filters, *size, **options)


def _regularizer(c: AgentConfig, key: PRNGKeyArray) -> ptq.AbstractRegularizer | None:
    if c.regularizer == "ewc":
        return ptq.EWC(c.ewc_strength)
    if c.regularizer == "continual-backprop":
        return ptq.ContinualBackprop(c.replacement_rate, c.maturity, key=key)
    return ptq.Reset(c.regularizer.removeprefix("reset-"), key=key) if c.needs_boundaries else None


def _memory(
    c: AgentConfig, env: AbstractEnvironment, tokenizer: ptq.AbstractTokenizer, key: PRNGKeyArray
) -> ptq.HashedMemory:
    if c.agent == "ptq-iht":
        tables = ptq.IndexHashTable(c.num_tables, c.num_bins, env.num_actions)
    else:
        tables = ptq.SlotTables(c.num_tables, c.num_bins, c.num_slots, env.num_actions, c.rho)
    return ptq.HashedMemory(tokenizer, ptq.MinHash(c.num_tables * c.band_length, key=key), tables)


def _dqn(
    c: AgentConfig,
    env: AbstractEnvironment,
    network: ptq.AbstractPermanent,
    optimizer: ptq.Optimizer,
    common: dict[str, Any],
) -> ptq.DQN:
    as_bytes = fits_bytes(env.layout)
    replay = ptq.Replay(env.obs_size, c.replay_capacity, c.num_envs, as_bytes=as_bytes)
    sizes = {"batch_size": c.batch_size, "target_every": c.target_every}
    return ptq.DQN(network, optimizer, replay, c.period, c.minibatches, **sizes, **common)
