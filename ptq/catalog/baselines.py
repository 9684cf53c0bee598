"""The baselines for discrete actions: their flags, their builders and their rows of the table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq._core.errors import ConfigError
from ptq.catalog.exploration import EXPLORATION, make_exploration
from ptq.catalog.network import LAYERS, make_network, make_permanent
from ptq.catalog.optimizer import OPTIMIZER, make_optimizer
from ptq.catalog.permanent_transient import Q_NETWORK, PTQFlags, check_minibatches
from ptq.catalog.replay import make_replay
from ptq.catalog.spec import AgentSpec, Task
from ptq.catalog.transient import SECOND_NETWORK, make_transient_network, make_transient_optimizer
from ptq.cli.fields import option
from ptq.cli.numbers import Count, Fraction, Rate

_NETWORK = (*EXPLORATION, *LAYERS, *OPTIMIZER)
_DQN = ("replay_capacity", "batch_size", "target_every", "huber")
_PT_DQN = ("ablate", "transient_lr", "decay", "consolidate_every")
_NEC = ("transient_lr", "nec_entries", "nec_neighbours", "nec_temperature", "nec_threshold")


@dataclass(frozen=True, kw_only=True)
class BaselineFlags(PTQFlags):
    help_title: ClassVar[str] = "baseline"

    target_every: Count = 1000
    """Steps between updates of the target network."""
    huber: bool = option(False, enables=True)
    """Use the Huber loss in place of the squared error."""
    consolidate_every: Count = 50_000
    """pt-dqn: steps between consolidations."""
    entropy: Rate = 0.01
    """ppo: the coefficient of the entropy bonus."""
    kappa: Rate = 2.0
    """stream-q: a larger value bounds the step size more tightly."""
    nec_entries: Count = 1024
    """nec: entries in the episodic memory."""
    nec_neighbours: Count = 16
    """nec: nearest neighbours in a lookup."""
    nec_temperature: Rate = 0.1
    """nec: the temperature of the softmax over cosine similarities."""
    nec_threshold: Fraction = 0.85
    """nec: a write updates an entry that is at least this similar, or else adds an entry."""


def build_pqn(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.PQN:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    return ptq.PQN(
        make_permanent(c, task, network_key),
        make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=make_exploration(c),
        lambda_=c.q_lambda,
        epochs=c.epochs,
    )


def build_componet(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.PQN:
    network_key, heads_key, regularizer_key = jax.random.split(key, 3)
    trunk = make_network(c, task, network_key, outputs=task.num_actions)
    optimizer = make_optimizer(c, regularizer_key)
    return ptq.PQN(
        ptq.CompoNet(trunk, key=heads_key),
        ptq.replace(optimizer, regularizer=ptq.ComposeAtBoundary()),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=make_exploration(c),
    )


def build_dqn(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.DQN:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    network = make_permanent(c, task, network_key)
    return _dqn(c, task, network, make_optimizer(c, regularizer_key))


def build_pt_dqn(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.PTDQN:
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    transient_network = make_transient_network(c, task, transient_key)
    return ptq.PTDQN(
        permanent=make_permanent(c, task, network_key),
        optimizer=make_optimizer(c, regularizer_key, name="sgd"),
        transient=_dqn(c, task, transient_network, make_transient_optimizer(c)),
        consolidate_every=c.consolidate_every,
        decay=c.decay,
    )


def _dqn(
    c: BaselineFlags, task: Task, network: ptq.AbstractPermanent, optimizer: ptq.Optimizer
) -> ptq.DQN:
    return ptq.DQN(
        network,
        optimizer,
        make_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        target_every=c.target_every,
        huber=c.huber,
        gamma=c.gamma,
        exploration=make_exploration(c),
    )


def build_nec(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.NEC:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    network = make_network(c, task, network_key, outputs=task.num_actions)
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
        make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        gamma=c.gamma,
        exploration=make_exploration(c),
    )


def build_ppo(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.PPO:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    outputs = task.num_actions + 1  # The logits, and then V(s).
    return ptq.PPO(
        make_network(c, task, network_key, outputs),
        make_optimizer(c, regularizer_key),
        period=c.period,
        minibatches=c.minibatches,
        epochs=c.epochs,
        gamma=c.gamma,
        lambda_=c.q_lambda or 0.0,
        entropy=c.entropy,
    )


def build_stream_q(c: BaselineFlags, task: Task, key: PRNGKeyArray) -> ptq.StreamQ:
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
        exploration=make_exploration(c),
        key=network_key,
    )


def check_ppo(c: BaselineFlags) -> None:
    if c.q_lambda is None:
        raise ConfigError("ppo needs --q-lambda")
    check_minibatches(c)


def check_stream_q(c: BaselineFlags) -> None:
    if c.q_lambda is None:
        raise ConfigError("stream-q needs --q-lambda")
    if c.num_envs > 1:
        raise ConfigError("stream-q learns from one environment: give --num-envs 1")


# It needs task boundaries, so only the recipes with a sequence of tasks offer it.
COMPONET = AgentSpec(
    name="componet",
    summary="PQN that attends over its old head and a new one after a task boundary",
    permanent="Network",
    settings=_NETWORK,
    build=build_componet,
    check=check_minibatches,
)

AGENTS = (
    AgentSpec(
        name="pqn",
        summary="Parallelised Q-network: Q-learning on rollouts, with no replay or target network",
        permanent="Network",
        settings=(*Q_NETWORK, "q_lambda", "epochs"),
        build=build_pqn,
        check=check_minibatches,
    ),
    AgentSpec(
        name="dqn",
        summary="Q-learning with replay and a target network",
        permanent="Network",
        settings=(*Q_NETWORK, *_DQN),
        build=build_dqn,
    ),
    AgentSpec(
        name="pt-dqn",
        summary="The permanent-transient DQN of Anand and Precup (2023)",
        permanent="Network, by SGD",
        transient="DQN",
        settings=(*_NETWORK, *_DQN, *SECOND_NETWORK, *_PT_DQN),
        build=build_pt_dqn,
    ),
    AgentSpec(
        name="nec",
        summary="Neural episodic control",
        permanent="Network",
        transient="Nearest neighbours",
        settings=(*_NETWORK, *_NEC),
        build=build_nec,
        check=check_minibatches,
    ),
    AgentSpec(
        name="ppo",
        summary="Proximal policy optimisation",
        permanent="Policy and value network",
        settings=(*LAYERS, *OPTIMIZER, "regularizer", "q_lambda", "epochs", "entropy"),
        defaults={"q_lambda": 0.9, "epochs": 4},
        build=build_ppo,
        check=check_ppo,
    ),
    AgentSpec(
        name="stream-q",
        summary="Streaming Q(lambda), which learns from each step once",
        permanent="Network",
        settings=(*EXPLORATION, "width", "depth", "lr", "q_lambda", "kappa"),
        defaults={"q_lambda": 0.8, "lr": 1.0, "num_envs": 1},
        build=build_stream_q,
        check=check_stream_q,
    ),
)
