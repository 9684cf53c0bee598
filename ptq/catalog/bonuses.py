"""Exploration bonuses and rare-event replay: the flags that the extended agents share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import ptq
from ptq.catalog.config import AgentConfig
from ptq.cli.fields import option
from ptq.cli.numbers import Fraction, Rate


@dataclass(frozen=True, kw_only=True)
class BonusFlags(AgentConfig):
    help_title: ClassVar[str] = "extension"

    novelty: Rate | None = option(None, needs=("learns_returns", "has_contexts"))
    """Initial scale of a count-based exploration bonus. It falls to 0 over --epsilon-horizon."""
    rarity: Rate | None = option(None, needs=("learns_returns", "has_milestones"))
    """The scale of a bonus for events that few episodes reach."""
    landmarks: Fraction | None = option(None, needs=("stretches", "has_milestones"))
    """The fraction of replayed sequences that lead up to rare events."""

    @property
    def has_contexts(self) -> bool:
        """The learner's input has features for the count-based bonus to count."""
        return True

    @property
    def has_milestones(self) -> bool:
        """The learner's input records which events the episode has reached."""
        return True

    @property
    def anneals_exploration(self) -> bool:
        has_novelty = self.novelty is not None and self.learns_returns and self.has_contexts
        return super().anneals_exploration or has_novelty


def make_novelty(
    scale: float | None, horizon: int, size: int, features: Sequence[int | list[int]]
) -> ptq.Novelty | None:
    """A count-based bonus on some of `size` features, which falls from `scale` to 0."""
    if scale is None:
        return None
    schedule = ptq.LinearSchedule(start=scale, end=0, horizon=float(horizon))
    return ptq.Novelty(ptq.ChosenTokens(size, features), schedule)


def make_rarity(c: BonusFlags, milestones: range) -> list[ptq.AbstractBonus]:
    return [] if c.rarity is None else [ptq.Rarity(milestones, c.rarity)]


def make_landmarks(c: BonusFlags, milestones: range) -> ptq.Landmarks | None:
    sequences = math.ceil((c.landmarks or 0) * c.stretches)
    return ptq.Landmarks(milestones, sequences) if sequences else None
