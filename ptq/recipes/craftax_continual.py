"""Learn a Craftax-Classic whose rules change without warning."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog import discrete
from ptq.catalog.learner import AgentName, build_for_task
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import AgentSpec
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes._shared.continual_presets import AGENT_DEFAULTS, PRESETS
from ptq.recipes._shared.craftax_features import check_aids, perception_of, task_of_features
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

Adapter = Literal["channels", "actions", "rewards", "payoffs"]

_PTQ_ADAPTERS = AgentSpec(
    name="ptq-adapters",
    summary="replay-q as the permanent, behind adapters for channels, actions and rewards",
    settings=discrete.REPLAY_Q_SETTINGS,
    build=discrete.build_replay_q,
    check=discrete.check_replay_q,
)


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn Craftax-Classic while its rules change every 8k to 24k steps. `--preset best` is a life
    of 500k steps, which takes two or three minutes, and `--preset quick` one of 150k. Every agent
    is shown the same hand-made features."""

    presets: ClassVar[dict[str, dict[str, Any]]] = PRESETS
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = AGENT_DEFAULTS
    extra_agents: ClassVar[tuple[AgentSpec, ...]] = (_PTQ_ADAPTERS,)

    preset: str = "best"
    """A named set of defaults."""
    agent: AgentName = "ptq-adapters"
    """The learner."""
    log_every: StepCount = 512
    scenario: Literal["controls", "rewards", "looks", "novel", "still"] = "controls"
    """What a regime decides: what actions do, which achievements cost 1, or which channel shows
    which block. novel is controls with no regime twice, and still never changes."""
    shortest_phase: Count = 8000
    """The fewest steps of each environment between two switches."""
    longest_phase: Count = 24_000
    """And the most."""
    ablate: Literal["transient"] | None = None
    """Switch off the adapters, and any transient values."""
    told_regime: bool = False
    """The ceiling: the true regime in place of adapters. A shuffle is undone, and a regime of
    rewards is shown."""
    adapters: tuple[Adapter, ...] | None = None
    """Transients that infer what is true now: which channel shows what, which action does what,
    which regime of rewards holds, and what each thing last paid."""
    hazard: Fraction = 0.01
    """For the adapter of rewards: the chance of a switch between two payoffs."""
    hindsight: Fraction | None = None
    """Where the regime of rewards is inferred or told, replay steps as they would pay in others.
    This share of them is for the present regime."""
    mirror: bool = False
    """Swap left and right in half of the replayed sequences."""
    novelty: Rate | None = None
    """The first scale of a bonus for seldom visited contexts. It falls to 0 over
    --epsilon-horizon."""

    @property
    def task_name(self) -> str:
        return f"changing Craftax ({self.scenario})"

    @property
    def active_adapters(self) -> tuple[Adapter, ...]:
        return () if self.ablate or self.told_regime else self.adapters or ()

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.ablate or self.told_regime:
            unused.add("adapters")
        if self.ablate and self.agent_uses("transient_lr"):
            unused.add("transient_lr")
        if "rewards" not in self.active_adapters:
            unused.add("hazard")
            if not (self.told_regime and self.scenario == "rewards"):
                unused.add("hindsight")
        if not self.stretches:
            unused |= {"mirror", "hindsight"}
        if self.novelty is not None:
            unused.discard("epsilon_horizon")
        return unused

    def hidden_flags(self) -> set[str]:
        return super().hidden_flags() | {"filters", "windows"}

    def minor_flags(self) -> set[str]:
        return super().minor_flags() | {"shortest_phase", "longest_phase", "hazard"}

    def check(self) -> None:
        super().check()
        if self.shortest_phase > self.longest_phase:
            raise ptq.ConfigError("--shortest-phase must be at most --longest-phase")
        if self.ablate and not self.agent.startswith("ptq-"):
            raise ptq.ConfigError(f"--ablate is for the ptq agents, not {self.agent}")
        check_aids(self, mirror=self.mirror, novelty=self.novelty)
        if self.hindsight is not None and {"rewards", "payoffs"} <= set(self.active_adapters):
            raise ptq.ConfigError("--hindsight cannot rewrite the payoffs: give --hindsight None")
        if self.filters or self.windows:
            raise ptq.ConfigError("--filters and --windows need a grid, and the features have none")
        if self.needs_boundaries:
            raise ptq.ConfigError(f"{self.regularizer} needs switches that are announced")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. A seed's regimes and phases are the same for every agent.

    From the outside in: channels and actions are put back in their first order, features are made,
    a belief about the rewards is added to them, and the learner learns from that.
    """
    agent_key, regime_key = jax.random.split(key)
    env = ptq.envs.changing_craftax(
        c.scenario,
        told=c.told_regime,
        phase_steps=(c.shortest_phase, c.longest_phase),
        key=regime_key,
    )
    view = ptq.EgocentricView(env.layout, env.num_actions)
    perception = perception_of(view, history=True, either_sign=True)
    agent = ptq.Perceiving(perception, _build_learner(c, view, perception, agent_key))

    effects = ptq.Effects(env.layout)
    if "actions" in c.active_adapters:
        agent = ptq.Adapting(ptq.ActionRoles(effects, env.num_actions), agent)
    if "channels" in c.active_adapters:
        agent = ptq.Adapting(ptq.ChannelRoles(effects), agent)
    return agent, env


def _build_learner(
    c: Config, view: ptq.EgocentricView, perception: ptq.AbstractPerception, key: PRNGKeyArray
) -> ptq.AbstractAgent:
    """The learner of the features, behind any adapters for rewards."""
    # Waking up is paid whatever the action, so sleep counts as a thing that comes before any other.
    asleep = view.at_least(1)[-1]
    things = ptq.Things(view.layout.size, [[*view.faced, asleep]] * view.num_actions)
    layout = perception.layout
    adapters = []
    regimes = None
    if "rewards" in c.active_adapters:
        belief = ptq.RewardRegimes(layout, things, hazard=c.hazard)
        adapters.append(belief)
        layout = belief.layout
        regimes = belief.shown_at
    elif c.told_regime and c.scenario == "rewards":
        # The regime is the observation's last field, and so ends the view's features too.
        regimes = range(view.layout.size - view.source.extras[-1].size, view.layout.size)
    if "payoffs" in c.active_adapters:
        by_thing = ptq.Things(view.layout.size, things.indices, by_action=False)
        payoffs = ptq.RecentPayoffs(layout, by_thing)
        adapters.append(payoffs)
        layout = payoffs.layout

    task = task_of_features(
        view,
        perception,
        layout,
        cells=view.faced,
        mirror=c.mirror,
        novelty=c.novelty,
        novelty_horizon=c.epsilon_horizon,
    )
    if regimes is not None and c.hindsight is not None:
        task = dataclasses.replace(task, hindsight=ptq.Hindsight(things, regimes, c.hindsight))
    if c.ablate and c.agent_uses("transient_lr"):
        c = dataclasses.replace(c, transient_lr=0.0)
    learner = build_for_task(c, task, key)
    for adapter in reversed(adapters):
        learner = ptq.Adapting(adapter, learner)
    return learner


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_continual", Config, build, args)


if __name__ == "__main__":
    main()
