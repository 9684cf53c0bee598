"""The flags that every agent reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, ClassVar

import ptq
from ptq.cli.config import RunConfig
from ptq.cli.fields import option
from ptq.cli.numbers import Count, Fraction

# A config that declares `agent` with another type has names, and a `build`, of its own.
AgentName = Annotated[str, "a name in the table of agents"]


@dataclass(frozen=True, kw_only=True)
class RolloutFlags(RunConfig):
    help_title: ClassVar[str] = "agent"

    agent: AgentName
    """The learning algorithm."""
    gamma: Fraction = 0.99
    """The discount factor."""
    period: Count = option(32, alias="rollout_length")
    """Steps per environment in a rollout. The networks are updated after each rollout."""


def schedule(start: float, end: float | None, horizon: int) -> ptq.LinearSchedule:
    """A straight line from `start` to `end`, or a constant if there is no end."""
    return ptq.LinearSchedule(start, start if end is None else end, float(horizon))
