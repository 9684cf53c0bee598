"""The agent of `--preset best`: hand-made features of Craftax, reward shaping and replay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.errors import ConfigError
from ptq.catalog.bonuses import BonusFlags, make_landmarks, make_novelty, make_rarity
from ptq.catalog.config import AgentConfig, build_learner
from ptq.catalog.spec import Task
from ptq.cli.fields import option
from ptq.cli.numbers import Count, Rate

_MATERIALS = ("wood", "stone", "coal", "iron", "diamond")
_GEAR = ("bow", "arrows", *(f"potion_{index}" for index in range(6)))  # Of the full game.
_TABLE = 11  # The numbers of these blocks, in both games.
_FURNACE = 12


@dataclass(frozen=True, kw_only=True)
class FeatureFlags(BonusFlags):
    help_title: ClassVar[str] = "extension"

    view: Literal["grid", "egocentric", "upright", "journal"] = "grid"
    """The learner's input. grid: the observation. journal: the observation and a summary of the
    episode. egocentric: hand-made features, rotated with the player. upright: not rotated."""
    radius: Count = option(2, needs="has_features")
    """The distance within which the features describe each cell separately."""
    own_cell: bool = option(False, needs="has_features")
    """Add features of the cell that the player stands on."""
    history: bool = option(False, needs="has_features")
    """Add features of the items held and the rewards earned so far in the episode."""
    mirror: bool = option(False, needs=("has_features", "stretches"))
    """Data augmentation: swap left and right in half of the replayed sequences."""
    tokens: Literal["faced", "near"] = option("faced", needs=("has_features", "has_memory"))
    """The cells that address the memory, together with the inventory."""
    supplies: Rate | None = option(None, needs=("has_features", "learns_returns"))
    """Reward shaping: this factor times the change in the square root of the wood held. Stone,
    coal and iron have half the factor."""
    upkeep: Rate | None = option(None, needs=("has_features", "learns_returns"))
    """Reward shaping: this factor times the change in the square roots of food and drink."""
    survey: Rate | None = option(None, needs="has_features")
    """Keep a map of the cells seen. Reward shaping then adds this factor times the change in the
    square root of the fraction of the world that is mapped."""
    tries: Count | None = option(None, needs="has_features")
    """Directed exploration: try each action this often in each new context, such as a block
    faced or a mix of materials."""

    @property
    def has_features(self) -> bool:
        return self.view in ("egocentric", "upright")

    @property
    def has_milestones(self) -> bool:
        return self.history or self.view == "journal"

    def check(self) -> None:
        super().check()
        if self.view == "grid" and (self.history or self.mirror or self.novelty is not None):
            raise ConfigError("--history, --mirror and --novelty cannot have --view grid")
        if self.view == "journal" and (self.history or self.mirror):
            raise ConfigError("--history and --mirror cannot have --view journal")
        if self.has_features:
            check_features(self, mirror=self.mirror)
        if self.novelty is not None and not self.learns_returns:
            raise ConfigError("--novelty is for replay-q and the ptq agents with --q-lambda")
        if self.has_features and self.tries is not None and self.agent == "ppo":
            raise ConfigError("ppo learns only from its own actions, and cannot have --tries")


def check_features(c: AgentConfig, mirror: bool) -> None:
    """Refuse the networks that a learner of hand-made features cannot have."""
    if c.filters or c.windows:
        raise ConfigError("--filters and --windows need a grid, and hand-made features have none")
    if mirror and c.stretches and c.recurrent is not None:
        raise ConfigError("--recurrent cannot replay mirrored sequences: give --no-mirror")


def build_best(
    c: FeatureFlags, env: ptq.envs.AbstractEnvironment, key: PRNGKeyArray
) -> ptq.AbstractAgent:
    """Any agent, whose input is hand-made features. `quick` and `basic` are built here too."""
    survey = None
    if c.survey is not None:
        side = 64 if isinstance(env, ptq.envs.CraftaxClassic) else 48
        survey = ptq.Survey(env.layout, env.num_actions, side=side)
    view = ptq.EgocentricView(
        env.layout if survey is None else survey.layout,
        num_actions=env.num_actions,
        radius=c.radius,
        turn=c.view == "egocentric",
        own_cell=c.own_cell,
    )
    inventory = view.at_least(1)
    features = view
    if c.history:
        features = ptq.History(view, env.num_actions, causes=view.faced, marks=inventory)
    size = features.layout.size

    bonuses = _stockpiles(c, view)
    landmarks = None
    if isinstance(features, ptq.History):
        bonuses += make_rarity(c, features.milestones)
        landmarks = make_landmarks(c, features.milestones)

    cells = view.faced if c.tokens == "faced" else view.near
    tokenizer = ptq.ChosenTokens(size, [*cells, *inventory])
    agent = build_learner(
        c,
        Task(layout=features.layout, num_actions=env.num_actions, tokenizer=tokenizer),
        key,
        novelty=make_novelty(c.novelty, c.epsilon_horizon, size, novelty_features(view)),
        bonuses=bonuses,
        landmarks=landmarks,
        symmetry=features.mirror() if c.mirror else None,
    )
    if c.tries is not None:
        contexts = _contexts_to_try(view, size)
        agent = ptq.Curious(agent, contexts, num_actions=env.num_actions, tries=c.tries)
    agent = ptq.Perceiving(features, agent)
    return agent if survey is None else ptq.Perceiving(survey, agent)


def novelty_features(view: ptq.EgocentricView) -> list[int | list[int]]:
    """What the count-based bonus counts: the blocks near the player, and the inventory."""
    return [*view.faced, *view.around, *view.at_least(1), *view.at_least(2)]


def _stockpiles(c: FeatureFlags, view: ptq.EgocentricView) -> list[ptq.AbstractBonus]:
    """The shaping rewards for the materials of tools, for food and drink, and for the map."""
    bonuses = []
    if c.supplies is not None:
        # Every tool and every table takes wood, and none is found where the ores are.
        bonuses.append(_stockpile(view, ["wood"], scale=c.supplies, enough=9))
        bonuses.append(_stockpile(view, ["stone", "coal", "iron"], scale=c.supplies / 2, enough=4))
    if c.upkeep is not None:
        bonuses.append(_stockpile(view, ["food", "drink"], scale=c.upkeep, enough=9))
    if c.survey is not None:
        bonuses.append(ptq.Stockpile([view.share("surveyed")], scale=c.survey))
    return bonuses


def _stockpile(
    view: ptq.EgocentricView, names: Sequence[str], *, scale: float, enough: int
) -> ptq.Stockpile:
    """`scale` and `enough` are for counts, and the view shows fractions of the largest."""
    (top,) = {field.levels - 1 for field in view.source.extras if field.name in names}
    features = [view.share(name) for name in names]
    return ptq.Stockpile(features, scale=scale * math.sqrt(top), enough=enough / top)


def _contexts_to_try(view: ptq.EgocentricView, size: int) -> list[ptq.ChosenTokens]:
    """Three tokenizers of what an action may act on, for `size` features.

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
