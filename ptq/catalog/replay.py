"""Replay: its flags and its builders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import ptq
from ptq.catalog.rollout import RolloutFlags
from ptq.catalog.spec import Task
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count


@dataclass(frozen=True, kw_only=True)
class ReplayFlags(RolloutFlags):
    help_title: ClassVar[str] = "replay"

    replay_capacity: Count = option(
        100_000, needs=lambda c: c.stretches > 0 or c.agent_uses("batch_size")
    )
    """Steps in the replay buffer."""
    batch_size: Count = 64
    """Transitions in each gradient step."""
    stretches: Annotated[int, Bounds(0, 2**24)] = option(
        0, enables=True, requires="q_lambda", alias="sequences"
    )
    """Sequences replayed with each rollout."""
    stretch_length: Count = option(16, needs="stretches", alias="sequence_length")
    """Steps in each replayed sequence."""
    selectivity: Annotated[float, Bounds(0.0, 8.0)] = option(
        0.0, needs="stretches", alias="priority_exponent"
    )
    """The priority exponent. Replay prioritises sequences whose returns exceed their values."""
    stored_carry: bool = option(True, needs=("recurrent", "stretches"))
    """Start a replayed sequence from its stored recurrent state, and not from the initial one."""


def fits_bytes(layout: ptq.envs.Layout) -> bool:
    """A replay buffer loses nothing by storing such observations as bytes."""
    fields = layout.cell + layout.extras
    return all(isinstance(field, ptq.envs.OneHot) or field.is_byte for field in fields)


def make_replay(c: ReplayFlags, task: Task, carry: object = None) -> ptq.Replay:
    """A replay buffer, which has a column for carries like this one if it is given."""
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        as_bytes=fits_bytes(task.layout),
        extras=None if carry is None else {"carry": carry},
    )


def make_rehearsal(
    c: ReplayFlags, task: Task, permanent: ptq.AbstractPermanent, **extensions: Any
) -> ptq.Rehearsal | None:
    """Sequence replay, if there are `--stretches`. `extensions` are keywords of `Rehearsal`."""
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
        **extensions,
    )
