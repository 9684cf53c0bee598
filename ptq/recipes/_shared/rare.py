"""The aids that steer a learner to what few episodes reach."""

from __future__ import annotations

import dataclasses
import math

import ptq
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import Task


def seeking_the_rare(
    c: AgentConfig, task: Task, milestones: range, *, rarity: float | None, landmarks: float | None
) -> Task:
    """The task, with a bonus and more replay for the milestones that few episodes reach."""
    if rarity is not None:
        bonuses = (*task.bonuses, ptq.Rarity(milestones, rarity))
        task = dataclasses.replace(task, bonuses=bonuses)
    stretches = math.ceil((landmarks or 0) * c.stretches)
    if stretches:
        task = dataclasses.replace(task, landmarks=ptq.Landmarks(milestones, stretches))
    return task
