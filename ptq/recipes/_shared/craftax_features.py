"""The hand-made features of Craftax, and what a learner of them is told."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ptq
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import Task

_MATERIALS = ("wood", "stone", "coal", "iron", "diamond")
_GEAR = ("bow", "arrows", *(f"potion_{index}" for index in range(6)))  # Of the full game.
_TABLE = 11  # The numbers of these blocks, in both games.
_FURNACE = 12


def check_aids(c: AgentConfig, *, mirror: bool, novelty: float | None) -> None:
    """Refuse the mirror and the bonus for a learner that cannot use them."""
    if novelty is not None and not c.learns_bonuses:
        raise ptq.ConfigError("--novelty is for replay-q and the ptq agents with --q-lambda")
    if mirror and c.stretches and c.recurrent is not None:
        raise ptq.ConfigError("--recurrent cannot replay mirrored sequences: give --no-mirror")


def perception_of(
    view: ptq.EgocentricView, *, history: bool, either_sign: bool = False
) -> ptq.AbstractPerception:
    """The view, if asked with what has been held and rewarded in the episode."""
    if not history:
        return view
    return ptq.History(
        view, view.num_actions, causes=view.faced, marks=view.at_least(1), either_sign=either_sign
    )


def stockpiles(
    view: ptq.EgocentricView, *, supplies: float | None, upkeep: float | None
) -> list[ptq.Stockpile]:
    """The bonuses for what tools are made of, and for what keeps the agent alive."""
    bonuses = []
    if supplies is not None:
        # Every tool and every table takes wood, and none is found where the ores are.
        bonuses.append(_stockpile(view, ["wood"], scale=supplies, enough=9))
        bonuses.append(_stockpile(view, ["stone", "coal", "iron"], scale=supplies / 2, enough=4))
    if upkeep is not None:
        bonuses.append(_stockpile(view, ["food", "drink"], scale=upkeep, enough=9))
    return bonuses


def _stockpile(
    view: ptq.EgocentricView, names: Sequence[str], *, scale: float, enough: int
) -> ptq.Stockpile:
    """Pays for counts, although the view shows shares of a top level, which these fields share."""
    (top,) = {field.levels - 1 for field in view.source.extras if field.name in names}
    features = [view.share(name) for name in names]
    return ptq.Stockpile(features, scale=scale * math.sqrt(top), enough=enough / top)


def contexts_to_try(view: ptq.EgocentricView, size: int) -> list[ptq.ChosenTokens]:
    """Three views of what an action may act on, for `size` features that begin with the view's.

    Taken together they would make thousands of contexts, and apart they make hundreds.
    """
    names = {field.name for field in view.source.extras}
    cells = [*view.faced, *view.underfoot]
    workshop = [view.around[_TABLE], view.around[_FURNACE]]
    materials = [view.has(name) for name in _MATERIALS]
    # Actions do nothing in sleep, so tries made then must not count for the waking agent.
    asleep = view.has("sleeping")
    gear = [view.has(name) for name in _GEAR if name in names]
    groups = [cells, [*materials, *workshop], gear]
    return [ptq.ChosenTokens(size, [*group, asleep]) for group in groups]


def task_of_features(
    view: ptq.EgocentricView,
    perception: ptq.AbstractPerception,
    layout: ptq.envs.Layout,
    *,
    cells: range,
    mirror: bool,
    novelty: float | None,
    novelty_horizon: int,
) -> Task:
    """What a builder is told.

    Args:
        view: The view inside the perception.
        perception: Makes the features.
        layout: The perception's, followed by whatever adapters add to it.
        cells: The features that address a memory, with what the agent holds.
        mirror: Replay sequences mirrored too.
        novelty: The first scale of a count-based bonus, if there is one.
        novelty_horizon: The steps over which it falls to 0.
    """
    held = view.at_least(1)
    bonus = None
    if novelty is not None:
        choices = [*view.faced, *view.around, *held, *view.at_least(2)]
        scale = ptq.LinearSchedule(start=novelty, end=0, horizon=float(novelty_horizon))
        bonus = ptq.Novelty(ptq.ChosenTokens(layout.size, choices), scale)

    symmetry = None
    if mirror:
        own = perception.mirror()
        added = range(len(own.features), layout.size)  # These have no left or right.
        symmetry = ptq.Symmetry(features=(*own.features, *added), actions=own.actions)
    return Task(
        layout=layout,
        num_actions=view.num_actions,
        tokenizer=ptq.ChosenTokens(layout.size, [*cells, *held]),
        symmetry=symmetry,
        novelty=bonus,
    )
