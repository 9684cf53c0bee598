"""The transient learner: its flags and its builders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.network import Depth, NetworkFlags, make_layers
from ptq.catalog.optimizer import OptimizerFlags, adaptive
from ptq.catalog.spec import Task
from ptq.cli.fields import option
from ptq.cli.numbers import Count, Fraction, Rate

HASHING = ("num_tables", "band_length", "num_bins")
SLOTS = (*HASHING, "num_slots", "rho")
SECOND_NETWORK = ("transient_width", "transient_depth")


@dataclass(frozen=True, kw_only=True)
class TransientFlags(OptimizerFlags, NetworkFlags):
    help_title: ClassVar[str] = "transient"

    ablate: Literal["transient"] | None = None
    """Switch off every transient part, and change nothing else."""
    transient_lr: Rate = option(1.3, needs=lambda c: not c.ablate)
    """The transient's learning rate. A memory's tables share it, and for nec it is eta."""
    decay: Fraction = 0.95
    """Factor applied to the transient's values after each consolidation."""
    num_tables: Count = 2
    """Hash tables in the memory."""
    band_length: Count = 128
    """MinHash values per table. With fewer, more observations share a bin."""
    num_bins: Count = 2048
    """Bins in each table."""
    num_slots: Count = 32
    """Slots in each bin."""
    rho: Fraction = 0.85
    """The weight of an observation's own slot. The other slots of its bin share the rest."""
    transient_width: Count = 1024
    """Units in each dense hidden layer of the transient network."""
    transient_depth: Depth = 2
    """Number of dense hidden layers of the transient network."""
    trace_lambda: Fraction | None = option(None, enables=True)
    """Give the transient eligibility traces, with this lambda."""
    trace_length: Count = option(16, needs="trace_lambda")
    """Steps after which an eligibility trace is truncated."""

    @property
    def transient_rate(self) -> float:
        """The transient's learning rate, which is 0 in its ablation."""
        return 0.0 if self.ablate else self.transient_lr


def make_slot_memory(c: TransientFlags, task: Task, key: PRNGKeyArray) -> ptq.HashedMemory:
    tables = ptq.SlotTables(
        num_tables=c.num_tables,
        num_bins=c.num_bins,
        num_slots=c.num_slots,
        num_actions=task.num_actions,
        rho=c.rho,
    )
    return _hashed(c, task, tables, key)


def make_index_memory(c: TransientFlags, task: Task, key: PRNGKeyArray) -> ptq.HashedMemory:
    tables = ptq.IndexHashTable(
        num_tables=c.num_tables, num_bins=c.num_bins, num_actions=task.num_actions
    )
    return _hashed(c, task, tables, key)


def _hashed(
    c: TransientFlags, task: Task, tables: ptq.AbstractTable, key: PRNGKeyArray
) -> ptq.HashedMemory:
    tokenizer = task.tokenizer or ptq.GridTokens(task.layout)
    minhash = ptq.MinHash(c.num_tables * c.band_length, key=key)
    return ptq.HashedMemory(tokenizer, minhash, tables)


def make_transient_network(c: TransientFlags, task: Task, key: PRNGKeyArray) -> ptq.AbstractNetwork:
    network = make_layers(
        c,
        task,
        key,
        outputs=task.num_actions,
        width=c.transient_width,
        depth=c.transient_depth,
        input_norm="none",
    )
    if c.ablate:  # Or its first, random values would still be added to the permanent's.
        return ptq.replace(network, head=jax.tree.map(lambda weights: 0 * weights, network.head))
    return network


def make_transient_optimizer(c: TransientFlags) -> ptq.Optimizer:
    return ptq.Optimizer(adaptive(c), lr=c.transient_rate, max_grad_norm=c.max_grad_norm)


def with_traces(c: TransientFlags, transient: ptq.AbstractTransient) -> ptq.AbstractTransient:
    """The transient, with eligibility traces if there is a `--trace-lambda`."""
    if c.trace_lambda is None:
        return transient
    return ptq.EligibilityTraces(transient, lambda_=c.trace_lambda, length=c.trace_length)
