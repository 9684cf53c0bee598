"""The parts that several agents share, each made from the flags."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import ptq
from ptq._core.deferred import optax

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ptq.catalog.settings import AgentConfig
    from ptq.catalog.spec import Task


@functools.cache
def transformation(name: str, **options: float) -> optax.GradientTransformation:
    """One object for each choice, so that agents which differ only in rates share a program."""
    if name == "muon":
        return ptq.muon(**options)
    return getattr(optax, name)(1.0, **options)


def fits_bytes(layout: ptq.envs.Layout) -> bool:
    """A replay buffer loses nothing by storing such observations as bytes."""
    fields = layout.cell + layout.extras
    return all(isinstance(field, ptq.envs.OneHot) or field.is_byte for field in fields)


def schedule(start: float, end: float | None, horizon: int) -> ptq.LinearSchedule:
    """A straight line from `start` to `end`, or a constant if there is no end."""
    return ptq.LinearSchedule(start, start if end is None else end, float(horizon))


def make_exploration(c: AgentConfig) -> ptq.AbstractExploration:
    epsilon = schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    if c.temperature is None:
        return ptq.EpsilonGreedy(epsilon)
    temperature = schedule(c.temperature, c.temperature_end, c.epsilon_horizon)
    return ptq.Softmax(temperature=temperature, epsilon=epsilon)


def make_layers(
    c: AgentConfig,
    task: Task,
    key: PRNGKeyArray,
    *,
    outputs: int,
    width: int,
    depth: int,
    input_norm: str,
) -> ptq.AbstractNetwork:
    """Dense layers, after `--windows` or the convolutions of `--filters`, if there are any."""
    if c.windows is not None:
        network = functools.partial(
            ptq.PermanentWindows, task.layout, windows=c.windows, embedding=task.embedding
        )
    elif c.filters is not None:
        kernels = [3] * len(c.filters)
        strides = [1] * len(c.filters)
        if task.tile is not None:  # The first convolution makes one cell of each tile.
            kernels[0] = task.tile
            strides[0] = task.tile
        network = functools.partial(
            ptq.PermanentConv, task.layout, filters=c.filters, kernel=kernels, stride=strides
        )
    else:
        network = functools.partial(ptq.PermanentMLP, task.layout.size)
    return network(
        num_actions=outputs,
        width=width,
        depth=depth,
        input_norm=input_norm,
        layer_norm=c.layer_norm,
        crelu=c.crelu,
        key=key,
    )


def make_network(
    c: AgentConfig, task: Task, key: PRNGKeyArray, outputs: int
) -> ptq.AbstractNetwork:
    """The layers of the permanent part."""
    return make_layers(
        c, task, key, outputs=outputs, width=c.width, depth=c.depth, input_norm=c.input_norm
    )


def make_permanent(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.AbstractPermanent:
    """The network of action values: plain, duelling or recurrent."""
    if c.recurrent is not None:
        recurrent = ptq.PermanentGRU if c.recurrent == "gru" else ptq.PermanentRTU
        return recurrent(
            obs_size=task.layout.size,
            num_actions=task.num_actions,
            width=c.width,
            depth=c.depth,
            carry_size=c.carry_size,
            input_norm=c.input_norm,
            layer_norm=c.layer_norm,
            crelu=c.crelu,
            duelling=c.duelling,
            key=key,
        )
    if c.duelling is None:
        return make_network(c, task, key, outputs=task.num_actions)
    network = make_network(c, task, key, outputs=task.num_actions + 1)  # The extra one is V(s).
    return ptq.Duelling(network, c.duelling)


def make_transient_network(c: AgentConfig, task: Task, key: PRNGKeyArray) -> ptq.AbstractNetwork:
    return make_layers(
        c,
        task,
        key,
        outputs=task.num_actions,
        width=c.transient_width,
        depth=c.transient_depth,
        input_norm="none",
    )


def make_optimizer(c: AgentConfig, key: PRNGKeyArray, name: str | None = None) -> ptq.Optimizer:
    """The permanent's optimiser. `name` replaces `--optimizer`, and `key` is the regulariser's."""
    return ptq.Optimizer(
        transformation(name) if name else _adaptive(c),
        lr=schedule(c.lr, c.lr_end, c.lr_horizon),
        max_grad_norm=c.max_grad_norm,
        regularizer=_make_regularizer(c, key),
        weight_decay=c.weight_decay,
    )


def make_transient_optimizer(c: AgentConfig) -> ptq.Optimizer:
    return ptq.Optimizer(_adaptive(c), lr=c.transient_lr, max_grad_norm=c.max_grad_norm)


def _adaptive(c: AgentConfig) -> optax.GradientTransformation:
    return transformation(c.optimizer, eps=c.adam_eps)


def _make_regularizer(c: AgentConfig, key: PRNGKeyArray) -> ptq.AbstractRegularizer | None:
    if c.regularizer == "ewc":
        return ptq.EWC(c.ewc_strength)
    if c.regularizer == "l2-init":
        return ptq.L2Init(c.l2_strength)
    if c.regularizer == "continual-backprop":
        return ptq.ContinualBackprop(c.replacement_rate, maturity=c.maturity, key=key)
    if c.regularizer == "reset-head":
        return ptq.Reset("head", key=key)
    if c.regularizer == "reset-all":
        return ptq.Reset("all", key=key)
    return None


def make_slot_tables(c: AgentConfig, task: Task) -> ptq.SlotTables:
    return ptq.SlotTables(
        num_tables=c.num_tables,
        num_bins=c.num_bins,
        num_slots=c.num_slots,
        num_actions=task.num_actions,
        rho=c.rho,
    )


def make_memory(
    c: AgentConfig, task: Task, tables: ptq.AbstractTable, key: PRNGKeyArray
) -> ptq.HashedMemory:
    tokenizer = task.tokenizer or ptq.GridTokens(task.layout)
    minhash = ptq.MinHash(c.num_tables * c.band_length, key=key)
    return ptq.HashedMemory(tokenizer, minhash, tables)


def with_traces(c: AgentConfig, transient: ptq.AbstractTransient) -> ptq.AbstractTransient:
    """The transient, with eligibility traces if there is a `--trace-lambda`."""
    if c.trace_lambda is None:
        return transient
    return ptq.EligibilityTraces(transient, lambda_=c.trace_lambda, length=c.trace_length)


def make_replay(c: AgentConfig, task: Task, carry: object = None) -> ptq.Replay:
    """A replay buffer, which has a column for carries like this one if it is given."""
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        as_bytes=fits_bytes(task.layout),
        extras=None if carry is None else {"carry": carry},
    )


def make_consolidation(
    c: AgentConfig, task: Task, permanent: ptq.AbstractPermanent, key: PRNGKeyArray
) -> ptq.AbstractConsolidation:
    """The paper's rule, or with `--q-lambda` one toward returns. `key` is the regulariser's."""
    optimizer = make_optimizer(c, key)
    if c.q_lambda is None:
        return ptq.Consolidation(
            optimizer, period=c.period, minibatches=c.minibatches, decay=c.decay
        )
    return make_return_consolidation(c, task, permanent, optimizer, decay=c.decay)


def make_return_consolidation(
    c: AgentConfig,
    task: Task,
    permanent: ptq.AbstractPermanent,
    optimizer: ptq.Optimizer,
    decay: float,
) -> ptq.ReturnConsolidation:
    return ptq.ReturnConsolidation(
        optimizer,
        period=c.period,
        minibatches=c.minibatches,
        decay=decay,
        lambda_=c.q_lambda or 0.0,
        epochs=c.epochs,
        rehearsal=_make_rehearsal(c, task, permanent),
        novelty=task.novelty,
        unroll_length=None if c.recurrent is None else c.unroll_length,
        cost_weight=c.cost_weight,
        bonuses=task.bonuses,
        terminal_cost=c.terminal_cost,
        averaging=c.averaging,
        gain_weight=c.gain_weight,
    )


def _make_rehearsal(
    c: AgentConfig, task: Task, permanent: ptq.AbstractPermanent
) -> ptq.Rehearsal | None:
    if not c.stretches:
        return None
    carry = None
    if c.stored_carry and isinstance(permanent, ptq.AbstractRecurrentPermanent):
        carry = permanent.initial_carry()
    return ptq.Rehearsal(
        make_replay(c, task, carry),
        stretches=c.stretches,
        stretch_length=c.stretch_length,
        selectivity=c.selectivity,
        symmetry=task.symmetry,
        hindsight=task.hindsight,
        landmarks=task.landmarks,
    )
