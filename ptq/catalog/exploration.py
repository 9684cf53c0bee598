"""Exploration: its flags and its builder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import ptq
from ptq.catalog.rollout import RolloutFlags, schedule
from ptq.cli.fields import option
from ptq.cli.numbers import Fraction, Rate, StepCount

EXPLORATION = ("epsilon_start", "epsilon_end", "epsilon_horizon", "temperature", "temperature_end")


@dataclass(frozen=True, kw_only=True)
class EpsilonFlags(RolloutFlags):
    help_title: ClassVar[str] = "exploration"

    epsilon_start: Fraction = 0.1
    """Initial epsilon: the probability of a random action."""
    epsilon_end: Fraction | None = 0.005
    """Final epsilon. None keeps epsilon constant."""
    epsilon_horizon: StepCount = option(100_000_000, needs="anneals_exploration")
    """Steps over which exploration is annealed, linearly."""

    @property
    def anneals_exploration(self) -> bool:
        return self.epsilon_end is not None


@dataclass(frozen=True, kw_only=True)
class ExplorationFlags(EpsilonFlags):
    help_title: ClassVar[str] = "exploration"

    temperature: Rate | None = option(None, advanced=True)
    """Initial softmax temperature of the actions that are not random. None acts greedily."""
    temperature_end: Rate | None = option(None, requires="temperature", advanced=True)
    """Final softmax temperature. None keeps the temperature constant."""

    @property
    def anneals_exploration(self) -> bool:
        return super().anneals_exploration or self.temperature_end is not None


def make_epsilon_greedy(c: EpsilonFlags) -> ptq.EpsilonGreedy:
    return ptq.EpsilonGreedy(schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon))


def make_exploration(c: ExplorationFlags) -> ptq.AbstractExploration:
    epsilon = schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    if c.temperature is None:
        return ptq.EpsilonGreedy(epsilon)
    temperature = schedule(c.temperature, c.temperature_end, c.epsilon_horizon)
    return ptq.Softmax(temperature=temperature, epsilon=epsilon)
