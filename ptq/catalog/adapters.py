"""The agent of `craftax_continual`: hand-made features, behind adapters that infer the regime."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.errors import ConfigError
from ptq.catalog.best import check_features, novelty_features
from ptq.catalog.bonuses import make_novelty
from ptq.catalog.config import AgentConfig, build_learner
from ptq.catalog.permanent_transient import REPLAY_Q, build_ptq, check_replay_q
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.fields import option
from ptq.cli.numbers import Fraction, Rate

Adapter = Literal["channels", "actions", "rewards", "payoffs"]

PTQ_ADAPTERS = AgentSpec(
    name="ptq-adapters",
    summary="replay-q as the permanent, behind adapters for channels, actions and rewards",
    settings=(*REPLAY_Q, "ablate"),
    build=build_ptq,
    check=check_replay_q,
)


@dataclass(frozen=True, kw_only=True)
class AdapterFlags(AgentConfig):
    help_title: ClassVar[str] = "extension"

    told_regime: bool = False
    """The oracle, in place of adapters: a permutation is undone, and the reward regime is part
    of the observation."""
    adapters: tuple[Adapter, ...] | None = option(
        None, needs=lambda c: not (c.ablate or c.told_regime)
    )
    """What the adapters infer: the permutation of observation channels or of actions, the reward
    regime, or the latest reward of each object."""
    hazard: Fraction = option(0.01, needs=lambda c: "rewards" in c.active_adapters, advanced=True)
    """The reward adapter's prior probability of a switch between two nonzero rewards."""
    hindsight: Fraction | None = option(None, needs=("stretches", "knows_reward_regime"))
    """Relabel replayed sequences with the rewards of other regimes. This fraction of the
    sequences is relabelled for the current regime."""
    mirror: bool = option(False, needs="stretches")
    """Data augmentation: swap left and right in half of the replayed sequences."""
    novelty: Rate | None = None
    """Initial scale of a count-based exploration bonus. It falls to 0 over --epsilon-horizon."""

    @property
    def active_adapters(self) -> tuple[Adapter, ...]:
        return () if self.ablate or self.told_regime else self.adapters or ()

    @property
    def knows_reward_regime(self) -> bool:
        """The learner's input has the reward regime, whether inferred or observed."""
        return "rewards" in self.active_adapters

    @property
    def anneals_exploration(self) -> bool:
        return super().anneals_exploration or self.novelty is not None

    def check(self) -> None:
        super().check()
        check_features(self, mirror=self.mirror)
        if self.novelty is not None and not self.learns_returns:
            raise ConfigError("--novelty is for replay-q and the ptq agents with --q-lambda")
        if self.hindsight is not None and {"rewards", "payoffs"} <= set(self.active_adapters):
            raise ConfigError("--hindsight cannot rewrite the payoffs: give --hindsight None")


def build_reward_learner(
    c: AdapterFlags, view: ptq.EgocentricView, features: ptq.History, key: PRNGKeyArray
) -> ptq.AbstractAgent:
    """The learner of the features, behind any adapters for rewards."""
    # Waking up is rewarded whatever the action, so sleep counts as the first of all objects.
    asleep = view.at_least(1)[-1]
    things = ptq.Things(view.layout.size, [[*view.faced, asleep]] * view.num_actions)
    layout = features.layout
    adapters = []
    regimes = None
    if "rewards" in c.active_adapters:
        belief = ptq.RewardRegimes(layout, things, hazard=c.hazard)
        adapters.append(belief)
        layout = belief.layout
        regimes = belief.shown_at
    elif c.knows_reward_regime:
        # The regime is the observation's last field, and so ends the view's features too.
        regimes = range(view.layout.size - view.source.extras[-1].size, view.layout.size)
    if "payoffs" in c.active_adapters:
        by_thing = ptq.Things(view.layout.size, things.indices, by_action=False)
        payoffs = ptq.RecentPayoffs(layout, by_thing)
        adapters.append(payoffs)
        layout = payoffs.layout

    hindsight = None
    if regimes is not None and c.hindsight is not None:
        hindsight = ptq.Hindsight(things, regimes, c.hindsight)
    symmetry = None
    if c.mirror:
        own = features.mirror()
        added = range(len(own.features), layout.size)  # These have no left or right.
        symmetry = ptq.Symmetry(features=(*own.features, *added), actions=own.actions)

    tokenizer = ptq.ChosenTokens(layout.size, [*view.faced, *view.at_least(1)])
    learner = build_learner(
        c,
        Task(layout=layout, num_actions=view.num_actions, tokenizer=tokenizer),
        key,
        novelty=make_novelty(c.novelty, c.epsilon_horizon, layout.size, novelty_features(view)),
        hindsight=hindsight,
        symmetry=symmetry,
    )
    for adapter in reversed(adapters):
        learner = ptq.Adapting(adapter, learner)
    return learner
