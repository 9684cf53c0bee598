"""The permanent-transient agents: their flags, their builder and their rows of the table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq._core.errors import ConfigError
from ptq.catalog.exploration import EXPLORATION, ExplorationFlags, make_exploration
from ptq.catalog.network import LAYERS, make_permanent
from ptq.catalog.optimizer import OPTIMIZER, PENALTIES, make_optimizer
from ptq.catalog.replay import ReplayFlags, make_rehearsal
from ptq.catalog.spec import AgentSpec, Task
from ptq.catalog.transient import (
    HASHING,
    SECOND_NETWORK,
    SLOTS,
    TransientFlags,
    make_index_memory,
    make_slot_memory,
    make_transient_network,
    make_transient_optimizer,
    with_traces,
)
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count, Fraction, Rate

Q_NETWORK = (*EXPLORATION, *LAYERS, *OPTIMIZER, "duelling", "regularizer")
_RETURNS = ("q_lambda", "epochs", "cost_weight", "gain_weight", "terminal_cost", "averaging")
REPLAY_Q = (
    *Q_NETWORK,
    *_RETURNS,
    "gap",
    "recurrent",
    "auxiliary_weight",
    "stretches",
    "replay_capacity",
)
_TRANSIENT = ("transient_lr", "decay", "trace_lambda")


@dataclass(frozen=True, kw_only=True)
class PTQFlags(ReplayFlags, TransientFlags, ExplorationFlags):
    help_title: ClassVar[str] = "targets"

    q_lambda: Fraction | None = option(None, enables=True)
    """Learn from lambda-returns with this lambda. With None, pqn has one-step targets and the ptq
    agents consolidate as in the paper."""
    epochs: Count = option(1, enables=True)
    """Passes over each rollout. The ptq agents need --q-lambda for more than one."""
    gap: Annotated[float, Bounds(0.0, 0.999)] | None = option(
        None, enables=True, alias="advantage_learning"
    )
    """The coefficient of advantage learning, which widens the action gap."""
    unroll_length: Count | None = option(None, needs="recurrent")
    """Steps in each sequence that a recurrent network learns from. By default --stretch-length
    with --stretches, and otherwise --period."""
    averaging: Annotated[float, Bounds(1e-6, 1.0)] | None = option(
        None, needs="q_lambda", advanced=True
    )
    """Polyak averaging: the permanent moves this fraction of the way to a trained copy after each
    rollout."""
    auxiliary_weight: Rate | None = option(
        None, enables=True, requires="q_lambda", excludes=("recurrent",)
    )
    """The weight of an auxiliary loss: the network also predicts which values after the grid its
    action will raise or lower."""
    cost_weight: Fraction | None = option(None, enables=True, requires="q_lambda")
    """Reward shaping: the weight of each whole unit of a negative reward."""
    gain_weight: Fraction | None = option(None, needs="q_lambda", advanced=True)
    """Reward shaping: the weight of the part of a reward above 1."""
    terminal_cost: Rate | None = option(None, needs="q_lambda", advanced=True)
    """Reward shaping: a penalty on the step that terminates an episode."""


def build_ptq(
    c: PTQFlags,
    task: Task,
    key: PRNGKeyArray,
    *,
    transient: ptq.AbstractTransient | None = None,
    novelty: ptq.Novelty | None = None,
    bonuses: Sequence[ptq.AbstractBonus] = (),
    watched: Sequence[int | Sequence[int]] | None = None,
    **replay_extensions: Any,
) -> ptq.PTQ:
    """The paper's agent, or with `--q-lambda` one that consolidates toward λ-returns.

    Every builder splits its key in these three, so one seed gives all agents the same weights.
    """
    network_key, transient_key, regularizer_key = jax.random.split(key, 3)
    permanent = make_permanent(c, task, network_key)
    if c.auxiliary_weight is not None and c.q_lambda is not None:
        permanent = _with_auxiliary_loss(permanent, task, watched, c.auxiliary_weight, network_key)
    transient_lr = c.transient_rate
    if transient is None:
        transient, transient_lr = _make_transient(c, task, transient_key)
    optimizer = make_optimizer(c, regularizer_key)
    decay = 1.0 if isinstance(transient, ptq.ZeroTransient) else c.decay
    if c.q_lambda is None:
        consolidation = ptq.Consolidation(
            optimizer, period=c.period, minibatches=c.minibatches, decay=decay
        )
    else:
        consolidation = ptq.ReturnConsolidation(
            optimizer,
            period=c.period,
            minibatches=c.minibatches,
            decay=decay,
            lambda_=c.q_lambda,
            epochs=c.epochs,
            unroll_length=None if c.recurrent is None else c.unroll_length,
            averaging=c.averaging,
            rehearsal=make_rehearsal(c, task, permanent, **replay_extensions),
            gain_weight=c.gain_weight,
            cost_weight=c.cost_weight,
            terminal_cost=c.terminal_cost,
            novelty=novelty,
            bonuses=bonuses,
        )
    return ptq.PTQ(
        permanent=permanent,
        transient=with_traces(c, transient),
        consolidation=consolidation,
        transient_lr=transient_lr,
        gamma=c.gamma,
        exploration=make_exploration(c),
        gap=c.gap,
    )


def _with_auxiliary_loss(
    permanent: Any,
    task: Task,
    watched: Sequence[int | Sequence[int]] | None,
    weight: float,
    network_key: PRNGKeyArray,
) -> ptq.Predictive:
    """By default every value after the grid is watched."""
    if watched is None:
        watched = range(math.prod(task.layout.grid_shape), task.layout.size)
    # No network has split its key this many ways.
    key = jax.random.fold_in(network_key, 2**16)
    return ptq.Predictive(permanent, watched, weight, key=key)


def _make_transient(
    c: PTQFlags, task: Task, key: PRNGKeyArray
) -> tuple[ptq.AbstractTransient, float]:
    """The agent's transient, and the factor of the TD errors that it is handed."""
    if c.agent == "ptq-memory":
        return make_slot_memory(c, task, key), c.transient_rate
    if c.agent == "ptq-iht":
        return make_index_memory(c, task, key), c.transient_rate
    if c.agent == "ptq-neurips":  # Its optimiser applies --transient-lr.
        network = make_transient_network(c, task, key)
        return ptq.NetworkTransient(network, make_transient_optimizer(c)), 1.0
    return ptq.ZeroTransient(task.num_actions), 0.0


def build_memory_alone(c: PTQFlags, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    _, hash_key, _ = jax.random.split(key, 3)
    return ptq.PTQ(
        permanent=ptq.ZeroPermanent(task.num_actions),
        transient=with_traces(c, make_slot_memory(c, task, hash_key)),
        consolidation=ptq.DecayOnly(period=c.period, decay=c.decay),
        transient_lr=c.transient_lr,
        gamma=c.gamma,
        exploration=make_exploration(c),
        gap=c.gap,
    )


def check_minibatches(c: PTQFlags) -> None:
    """For an agent that splits each rollout into minibatches."""
    steps = c.period * c.num_envs + c.stretches * c.stretch_length
    if steps % c.minibatches:
        replayed = " + --stretches x --stretch-length" if c.stretches else ""
        raise ConfigError(
            f"--minibatches ({c.minibatches}) must divide a rollout of "
            f"--period x --num-envs{replayed} = {steps} steps"
        )


def check_ptq(c: PTQFlags) -> None:
    if c.q_lambda is None and c.epochs > 1:
        raise ConfigError(f"--epochs needs --q-lambda with {c.agent}")
    if c.recurrent is None:
        check_minibatches(c)
    else:
        _check_recurrent(c)


def check_replay_q(c: PTQFlags) -> None:
    if c.q_lambda is None:
        raise ConfigError(f"{c.agent} needs --q-lambda")
    check_ptq(c)


def _check_recurrent(c: PTQFlags) -> None:
    if c.regularizer not in PENALTIES:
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


AGENTS = (
    AgentSpec(
        name="ptq-memory",
        summary="Permanent-transient Q-learning with the MinHash slot memory",
        permanent="Network",
        transient="Hashed slots",
        settings=(*REPLAY_Q, "ablate", *_TRANSIENT, *SLOTS),
        build=build_ptq,
        check=check_ptq,
    ),
    AgentSpec(
        name="ptq-iht",
        summary="Permanent-transient Q-learning with one value in each bin, and no tags",
        permanent="Network",
        transient="Index hash table",
        settings=(*REPLAY_Q, "ablate", *_TRANSIENT, *HASHING),
        build=build_ptq,
        check=check_ptq,
    ),
    AgentSpec(
        name="tm-only",
        summary="The slot memory alone",
        transient="Hashed slots",
        settings=(*EXPLORATION, *_TRANSIENT, *SLOTS, "gap"),
        build=build_memory_alone,
    ),
    AgentSpec(
        name="ptq-neurips",
        summary="Permanent-transient Q-learning with a second network in place of the memory",
        permanent="Network",
        transient="Network",
        settings=(*REPLAY_Q, "ablate", *_TRANSIENT, *SECOND_NETWORK),
        build=build_ptq,
        check=check_ptq,
    ),
    AgentSpec(
        name="replay-q",
        summary="Q(lambda) on new and replayed sequences, with no transient",
        permanent="Network",
        settings=REPLAY_Q,
        defaults={"q_lambda": 0.5, "stretches": 8},
        build=build_ptq,
        check=check_replay_q,
    ),
)
