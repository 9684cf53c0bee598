"""The permanent-transient agents and their baselines: each one's builder, and then its row.

Every builder splits its key in three, for the permanent, the transient and the regulariser,
whether or not it has them all. One seed then gives all agents the same first weights.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import ptq
from ptq._core.deferred import jax
from ptq._core.errors import ConfigError
from ptq.catalog import groups, parts
from ptq.catalog.spec import AgentSpec, Task

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ptq.catalog.settings import AgentConfig


def build_ptq_memory(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    network_key, hash_key, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    memory = parts.make_memory(c, task, parts.make_slot_tables(c, task), hash_key)
    consolidation = parts.make_consolidation(c, task, permanent, regularizer_key)
    return _ptq(c, permanent, memory, consolidation, c.transient_lr)


def build_ptq_iht(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    network_key, hash_key, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    tables = ptq.IndexHashTable(
        num_tables=c.num_tables, num_bins=c.num_bins, num_actions=task.num_actions
    )
    memory = parts.make_memory(c, task, tables, hash_key)
    consolidation = parts.make_consolidation(c, task, permanent, regularizer_key)
    return _ptq(c, permanent, memory, consolidation, c.transient_lr)


def build_tm_only(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    _, hash_key, _ = jax.random.split(key, 3)
    permanent = ptq.ZeroPermanent(task.num_actions)
    memory = parts.make_memory(c, task, parts.make_slot_tables(c, task), hash_key)
    consolidation = ptq.DecayOnly(period=c.period, decay=c.decay)
    return _ptq(c, permanent, memory, consolidation, c.transient_lr)


def build_ptq_neurips(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    transient = ptq.NetworkTransient(
        parts.make_transient_network(c, task, transient_key), parts.make_transient_optimizer(c)
    )
    consolidation = parts.make_consolidation(c, task, permanent, regularizer_key)
    # The transient's optimiser applies --transient-lr, so it is handed the whole TD error.
    return _ptq(c, permanent, transient, consolidation, transient_lr=1.0)


def _ptq(
    c: AgentConfig,
    permanent: ptq.AbstractPermanent,
    transient: ptq.AbstractTransient,
    consolidation: ptq.AbstractConsolidation,
    transient_lr: float,
) -> ptq.PTQ:
    return ptq.PTQ(
        permanent=permanent,
        transient=parts.with_traces(c, transient),
        consolidation=consolidation,
        transient_lr=transient_lr,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
        gap=c.gap,
    )


def build_replay_q(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    optimizer = parts.make_optimizer(c, regularizer_key)
    return ptq.PTQ(
        permanent=permanent,
        transient=ptq.ZeroTransient(task.num_actions),
        consolidation=parts.make_return_consolidation(c, task, permanent, optimizer, decay=1.0),
        transient_lr=0.0,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
        gap=c.gap,
    )


def build_pqn(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PQN:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    return ptq.PQN(
        parts.make_permanent(c, task, network_key),
        parts.make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
        lambda_=c.q_lambda,
        epochs=c.epochs,
    )


def build_componet(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PQN:
    network_key, heads_key, regularizer_key = jax.random.split(key, 3)
    trunk = parts.make_network(c, task, network_key, outputs=task.num_actions)
    optimizer = parts.make_optimizer(c, regularizer_key)
    return ptq.PQN(
        ptq.CompoNet(trunk, key=heads_key),
        ptq.replace(optimizer, regularizer=ptq.ComposeAtBoundary()),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
    )


def build_dqn(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.DQN:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    network = parts.make_permanent(c, task, network_key)
    return _dqn(c, task, network, parts.make_optimizer(c, regularizer_key))


def build_pt_dqn(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PTDQN:
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    transient_network = parts.make_transient_network(c, task, transient_key)
    return ptq.PTDQN(
        permanent=parts.make_permanent(c, task, network_key),
        optimizer=parts.make_optimizer(c, regularizer_key, name="sgd"),
        transient=_dqn(c, task, transient_network, parts.make_transient_optimizer(c)),
        consolidate_every=c.consolidate_every,
        decay=c.decay,
    )


def _dqn(
    c: AgentConfig, task: Task, network: ptq.AbstractPermanent, optimizer: ptq.Optimizer
) -> ptq.DQN:
    return ptq.DQN(
        network,
        optimizer,
        parts.make_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        target_every=c.target_every,
        huber=c.huber,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
    )


def build_nec(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.NEC:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    network = parts.make_network(c, task, network_key, outputs=task.num_actions)
    table = ptq.NeighbourTable(
        entries=c.nec_entries,
        key_size=len(network.head.weight),  # A key is the last hidden layer.
        num_actions=task.num_actions,
        neighbours=c.nec_neighbours,
        temperature=c.nec_temperature,
        threshold=c.nec_threshold,
        lr=c.transient_lr,
    )
    return ptq.NEC(
        network,
        table,
        parts.make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
    )


def build_ppo(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.PPO:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    outputs = task.num_actions + 1  # The logits, and then V(s).
    return ptq.PPO(
        parts.make_network(c, task, network_key, outputs),
        parts.make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        epochs=c.epochs,
        gamma=c.gamma,
        lambda_=c.q_lambda or 0.0,
        entropy=c.entropy,
    )


def build_stream_q(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.StreamQ:
    network_key, _, _ = jax.random.split(key, 3)
    return ptq.StreamQ(
        obs_size=task.layout.size,
        num_actions=task.num_actions,
        width=c.width,
        depth=c.depth,
        period=c.period,
        lr=c.lr,
        kappa=c.kappa,
        gamma=c.gamma,
        lambda_=c.q_lambda or 0.0,
        exploration=parts.make_exploration(c),
        key=network_key,
    )


def check_minibatches(c: AgentConfig) -> None:
    """For an agent that deals each rollout into minibatches."""
    steps = c.period * c.num_envs + c.stretches * c.stretch_length
    if steps % c.minibatches:
        replayed = " + --stretches x --stretch-length" if c.stretches else ""
        raise ConfigError(
            f"--minibatches ({c.minibatches}) must divide a rollout of "
            f"--period x --num-envs{replayed} = {steps} steps"
        )


def check_ptq(c: AgentConfig) -> None:
    if c.q_lambda is None and (c.stretches or c.epochs > 1):
        raise ConfigError(f"--stretches and --epochs need --q-lambda with {c.agent}")
    if c.q_lambda is None and c.cost_weight is not None:
        raise ConfigError(f"--cost-weight needs --q-lambda with {c.agent}")
    if c.recurrent is None:
        check_minibatches(c)
    else:
        _check_recurrent(c)


def check_replay_q(c: AgentConfig) -> None:
    if c.q_lambda is None:
        raise ConfigError("replay-q needs --q-lambda")
    check_ptq(c)


def _check_recurrent(c: AgentConfig) -> None:
    if c.q_lambda is None:
        raise ConfigError("--recurrent needs --q-lambda: the paper's rule shuffles single steps")
    if c.filters is not None:
        raise ConfigError("--recurrent has no convolutions: give --filters None")
    if c.windows is not None:
        raise ConfigError("--recurrent has no windows: give --windows None")
    if c.regularizer not in ("none", "ewc", "l2-init"):
        raise ConfigError(f"--recurrent cannot be used with --regularizer {c.regularizer}")

    length = c.unroll_length or c.period
    length_flag = "--unroll-length"
    if c.stretches:
        if c.unroll_length not in (None, c.stretch_length):
            raise ConfigError(
                f"--unroll-length ({length}) must equal --stretch-length ({c.stretch_length})"
            )
        length = c.stretch_length
        length_flag = "--stretch-length"
    if c.period % length:
        raise ConfigError(
            f"with --recurrent, {length_flag} ({length}) must divide --period ({c.period})"
        )

    sequences = c.period * c.num_envs // length + c.stretches
    if sequences % c.minibatches:
        replayed = " + --stretches" if c.stretches else ""
        raise ConfigError(
            f"with --recurrent, --minibatches ({c.minibatches}) must divide the number of "
            f"sequences, --period x --num-envs / {length_flag} ({length}){replayed} = {sequences}"
        )


def check_ppo(c: AgentConfig) -> None:
    if c.q_lambda is None:
        raise ConfigError("ppo needs --q-lambda")
    check_minibatches(c)


def check_stream_q(c: AgentConfig) -> None:
    if c.q_lambda is None:
        raise ConfigError("stream-q needs --q-lambda")
    if c.num_envs > 1:
        raise ConfigError("stream-q learns from one environment: give --num-envs 1")


_NETWORK = (groups.LayerSettings, groups.NetworkSettings)
_Q_NETWORK = (*_NETWORK, groups.DuellingSettings, groups.RegularizerSettings)
_TRANSIENT = (groups.TransientSettings, groups.DecaySettings)
_DQN = (
    groups.ReplaySettings,
    groups.BatchSettings,
    groups.TargetCopySettings,
    groups.HuberSettings,
)
REPLAY_Q_SETTINGS = (
    groups.ExplorationSettings,
    *_Q_NETWORK,
    groups.RecurrentSettings,
    groups.GapSettings,
    groups.CostSettings,
    groups.TeachingSettings,
    groups.ReturnSettings,
    groups.EpochSettings,
    groups.RehearsalSettings,
    groups.ReplaySettings,
)
_PTQ = (*REPLAY_Q_SETTINGS, *_TRANSIENT, groups.TraceSettings)

# It must be told of a switch, so only the recipes whose tasks take turns offer it.
COMPONET = AgentSpec(
    name="componet",
    summary="PQN that attends over its old head and a new one, once it is told of a switch",
    permanent="Network",
    settings=(groups.ExplorationSettings, *_NETWORK),
    build=build_componet,
    check=check_minibatches,
)

AGENTS = (
    AgentSpec(
        name="ptq-memory",
        summary="PT Q-learning with the MinHash slot memory",
        permanent="Network",
        transient="Hashed slots",
        settings=(*_PTQ, groups.HashSettings, groups.SlotSettings),
        build=build_ptq_memory,
        check=check_ptq,
    ),
    AgentSpec(
        name="ptq-iht",
        summary="PT Q-learning with one value in each bin, and no tags",
        permanent="Network",
        transient="Index hash table",
        settings=(*_PTQ, groups.HashSettings),
        build=build_ptq_iht,
        check=check_ptq,
    ),
    AgentSpec(
        name="tm-only",
        summary="The slot memory alone",
        transient="Hashed slots",
        settings=(
            groups.ExplorationSettings,
            *_TRANSIENT,
            groups.GapSettings,
            groups.TraceSettings,
            groups.HashSettings,
            groups.SlotSettings,
        ),
        build=build_tm_only,
    ),
    AgentSpec(
        name="ptq-neurips",
        summary="PT Q-learning with a second network in place of the memory",
        permanent="Network",
        transient="Network",
        settings=(*_PTQ, groups.TransientNetworkSettings),
        build=build_ptq_neurips,
        check=check_ptq,
    ),
    AgentSpec(
        name="replay-q",
        summary="Q(lambda) on new and replayed sequences: the ptq agents without a transient",
        permanent="Network",
        settings=REPLAY_Q_SETTINGS,
        defaults={"q_lambda": 0.5, "stretches": 8},
        build=build_replay_q,
        check=check_replay_q,
    ),
    AgentSpec(
        name="pqn",
        summary="Q-learning on each rollout, with no replay or target network",
        permanent="Network",
        settings=(
            groups.ExplorationSettings,
            *_Q_NETWORK,
            groups.ReturnSettings,
            groups.EpochSettings,
        ),
        build=build_pqn,
        check=check_minibatches,
    ),
    AgentSpec(
        name="dqn",
        summary="Q-learning with replay and a target network",
        permanent="Network",
        settings=(groups.ExplorationSettings, *_Q_NETWORK, *_DQN),
        build=build_dqn,
    ),
    AgentSpec(
        name="pt-dqn",
        summary="The permanent-transient DQN of Anand and Precup (2023)",
        permanent="Network, by SGD",
        transient="DQN",
        settings=(
            groups.ExplorationSettings,
            *_NETWORK,
            *_TRANSIENT,
            *_DQN,
            groups.TransientNetworkSettings,
            groups.PTDQNSettings,
        ),
        build=build_pt_dqn,
    ),
    AgentSpec(
        name="nec",
        summary="Neural episodic control",
        permanent="Network",
        transient="Nearest neighbours",
        settings=(
            groups.ExplorationSettings,
            *_NETWORK,
            groups.TransientSettings,
            groups.NECSettings,
        ),
        build=build_nec,
        check=check_minibatches,
    ),
    AgentSpec(
        name="ppo",
        summary="Proximal policy optimisation",
        permanent="Policy and value network",
        settings=(
            *_NETWORK,
            groups.RegularizerSettings,
            groups.ReturnSettings,
            groups.EpochSettings,
            groups.PPOSettings,
        ),
        defaults={"q_lambda": 0.9, "epochs": 4},
        build=build_ppo,
        check=check_ppo,
    ),
    AgentSpec(
        name="stream-q",
        summary="Streaming Q(lambda), which learns from each step once",
        permanent="Network",
        settings=(
            groups.ExplorationSettings,
            groups.LayerSettings,
            groups.ReturnSettings,
            groups.StreamSettings,
        ),
        defaults={"q_lambda": 0.8, "lr": 1.0, "num_envs": 1},
        build=build_stream_q,
        check=check_stream_q,
    ),
)
