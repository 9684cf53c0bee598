"""The agent of `--preset general`, which knows nothing of the task but its layout."""

from __future__ import annotations

from typing import Any

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.bonuses import BonusFlags, make_landmarks, make_novelty, make_rarity
from ptq.catalog.config import build_learner
from ptq.catalog.spec import Task

_EMBEDDING = 32  # Units in the embedding of an image's patch.


def build_general(
    c: BonusFlags, given: Task, key: PRNGKeyArray, recentre: bool = True
) -> ptq.AbstractAgent:
    """Any agent, whose input is the observation and a `Journal` of the episode."""
    is_image = ptq.Mosaic.suits(given.layout)
    preprocessor = None
    if is_image:
        preprocessor = ptq.Mosaic(given.layout, given.num_actions)
    elif recentre and ptq.Recentred.suits(given.layout):
        preprocessor = ptq.Recentred(given.layout, given.num_actions)
    layout = given.layout if preprocessor is None else preprocessor.layout

    # A mosaic's values after the grid are its patches' brightness, which varies with the light.
    # So they get one bin, for "not black", and no count-based bonus.
    journal = (
        ptq.Journal(layout, given.num_actions, bins=1)
        if is_image
        else ptq.Journal(layout, given.num_actions)
    )
    size = journal.layout.size
    task = Task(
        layout=journal.layout,
        num_actions=given.num_actions,
        tokenizer=ptq.ChosenTokens(size, range(size)),
        embedding=_EMBEDDING if is_image else None,
    )

    # Brightness rises or falls at nearly every step, and that noise would drown the auxiliary loss.
    watched = journal.milestones if is_image else journal.bins_by_value
    extensions: dict[str, Any] = {"watched": watched}

    # The bonuses and the landmarks act on the values after the grid, if there are any.
    if is_image or given.layout.extras:
        extensions["bonuses"] = make_rarity(c, journal.milestones)
        extensions["landmarks"] = make_landmarks(c, journal.milestones)
    if given.layout.extras and not is_image:
        contexts = [*journal.bin(0), *journal.bin(1)]
        extensions["novelty"] = make_novelty(c.novelty, c.epsilon_horizon, size, contexts)

    agent = ptq.Perceiving(journal, build_learner(c, task, key, **extensions))
    return agent if preprocessor is None else ptq.Perceiving(preprocessor, agent)
