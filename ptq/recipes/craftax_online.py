"""Learn Craftax online, from one or two environments."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog import parts
from ptq.catalog.groups import InputNorm
from ptq.catalog.learner import build_agent, build_for_task
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import task_of
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes._shared.craftax_features import (
    check_aids,
    contexts_to_try,
    perception_of,
    stockpiles,
    task_of_features,
)
from ptq.recipes._shared.craftax_presets import AGENT_DEFAULTS, PRESETS, for_the_full_game
from ptq.recipes._shared.general import build_with_journal
from ptq.recipes._shared.launch import launch
from ptq.recipes._shared.rare import seeking_the_rare

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

Game = Literal["craftax-classic", "craftax", "craftax-classic-pixels", "craftax-pixels"]

_FOR_PIXELS = {"filters": (32, 32), "input_norm": "none", "crop": 3, "band_length": 4}
_FOR_LARGE_IMAGES = {"replay_capacity": 65_536}  # 1 GB, as the usual 262,144 are in Classic.
_WORLD_SIDES = {"craftax-classic": 64, "craftax": 48}
_WITHOUT_MUON = {"optimizer": "radam", "lr": 1e-3, "lr_end": 1e-4, "minibatches": 8}


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn Craftax-Classic online. With no flags it is the paper's experiment, which takes about a
    day on a CPU. `--preset tuned` is the paper's algorithm with hyperparameters that learn in a few
    minutes. `--preset small` has the published ones, with 2x256 networks and 1M steps. The other
    presets extend the algorithm: `best` is our strongest agent for 1M steps of one environment,
    `quick` is the same for 400k steps, `basic` is a simpler learner of its hand-made features, and
    `general` has none of those."""

    presets: ClassVar[dict[str, dict[str, Any]]] = PRESETS
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = AGENT_DEFAULTS
    cpu_presets: ClassVar[tuple[str, ...]] = ("tuned", "quick", "small")

    steps: StepCount = 16_000_000
    num_envs: Count = 2
    input_norm: InputNorm = "batch-renorm"
    ewc_strength: Rate = 3.0
    replacement_rate: Fraction = 2e-4
    env: Game = "craftax-classic"
    """The game. Pixels are read by convolutions, of which the first takes a tile at a time."""
    reset_pool: Count | None = None
    """New worlds built at a time. By default a CPU builds one, and a GPU builds them ahead."""
    crop: Count = 7
    """With --view grid: the odd side of the central square that is tokenized."""
    view: Literal["grid", "egocentric", "upright", "journal"] = "grid"
    """What the learner is shown. grid: the observation. journal: that, with a record of the
    episode. egocentric: hand-made features, turned with the agent. upright: the same, unturned."""
    radius: Count = 2
    """With hand-made features: how many steps away cells are told apart."""
    history: bool = False
    """With hand-made features: also show what has been held and rewarded in the episode."""
    mirror: bool = False
    """With hand-made features: swap left and right in half of the replayed sequences."""
    novelty: Rate | None = None
    """Unless the view is grid: the first scale of a bonus for seldom visited contexts. It falls to
    0 over --epsilon-horizon."""
    tokens: Literal["faced", "near"] = "faced"
    """With hand-made features: the cells that address the memory, with what the agent holds."""
    rarity: Rate | None = None
    """With a history or a journal: the bonus for adding to it what no episode has added before."""
    landmarks: Fraction | None = None
    """With a history or a journal: the share of --stretches that lead up to its rare entries."""
    supplies: Rate | None = None
    """With hand-made features: the bonus for a first piece of wood. Stone, coal and iron earn half
    of it. More earns less, and a loss is charged."""
    upkeep: Rate | None = None
    """With hand-made features: the same for food and drink."""
    own_cell: bool = False
    """With hand-made features: also show the cell that the agent stands on."""
    tries: Count | None = None
    """With hand-made features: try every action so often in each new context, such as a thing
    faced or a mix of materials."""
    survey: Rate | None = None
    """With hand-made features: keep a map of what has been in view. An agent that learns bonuses
    earns this times the rise in the root of the map's share of the world."""

    @property
    def task_name(self) -> str:
        return self.env

    @property
    def has_features(self) -> bool:
        """The learner is shown hand-made features."""
        return self.view in ("egocentric", "upright")

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        game = chosen.get("env", cls.env)
        if game == "craftax":
            values = for_the_full_game(values)
        if chosen.get("regularizer") == "continual-backprop" and values.get("optimizer") == "muon":
            values = values | _WITHOUT_MUON
        view = chosen.get("view", values.get("view"))
        if _has_pixels(game) and view != "journal":
            return values | _FOR_PIXELS
        if game == "craftax-pixels":
            return values | _FOR_LARGE_IMAGES
        return values

    def unused(self) -> set[str]:
        unused = super().unused()
        if not self.has_features:
            unused |= {"radius", "tokens", "supplies", "upkeep", "own_cell", "tries", "survey"}
        if not self.history and self.view != "journal":
            unused |= {"rarity", "landmarks"}
        if not self.learns_bonuses:
            unused |= {"rarity", "landmarks", "supplies", "upkeep"}
        if self.view != "grid" or not self.has_memory:
            unused.add("crop")
        if not self.has_memory:
            unused.add("tokens")
        if not self.stretches:
            unused |= {"mirror", "landmarks"}
        if _has_pixels(self.env):
            unused.add("novelty")
        elif self.novelty is not None:
            unused.discard("epsilon_horizon")
        return unused

    def hidden_flags(self) -> set[str]:
        hidden = super().hidden_flags()
        if self.view == "grid":
            return hidden | {"history", "mirror", "novelty"}
        if not self.agent_uses("stretches"):
            hidden.add("novelty")
        return hidden | ({"filters", "windows"} if self.has_features else {"history", "mirror"})

    def minor_flags(self) -> set[str]:
        return super().minor_flags() | {"reset_pool"}

    def check(self) -> None:
        super().check()
        if self.view == "grid" and (self.history or self.mirror or self.novelty is not None):
            raise ptq.ConfigError("--history, --mirror and --novelty cannot have --view grid")
        if self.view == "journal" and (self.history or self.mirror):
            raise ptq.ConfigError("--history and --mirror cannot have --view journal")
        check_aids(self, mirror=self.mirror, novelty=self.novelty)
        if self.has_features and _has_pixels(self.env):
            raise ptq.ConfigError(
                "pixels have no hand-made features: use --view grid, as --preset small does"
            )
        if self.has_features and (self.filters or self.windows):
            raise ptq.ConfigError("--filters and --windows need --view grid or journal")
        if self.has_features and self.tries is not None and self.agent == "ppo":
            raise ptq.ConfigError("ppo learns only from its own actions, and cannot have --tries")
        if self.needs_boundaries:
            raise ptq.ConfigError(
                f"{self.regularizer} acts when a task ends, and Craftax's never does"
            )


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. The paper's agent is put together here in full."""
    env = ptq.envs.make(c.env, reset_pool=c.reset_pool)
    if c.has_features:
        return _build_with_features(c, env, key), env  # As --preset best does.
    if c.view == "journal":
        agent = build_with_journal(
            c, env, key, novelty=c.novelty, rarity=c.rarity, landmarks=c.landmarks
        )
        return agent, env
    if isinstance(env, ptq.envs.CraftaxPixels):
        tokenizer = ptq.PatchTokens(env.layout, env.tile, env.tiles_around_player(c.crop))
    else:
        tokenizer = ptq.GridTokens(env.layout, c.crop)
    if c.agent != "ptq-memory":
        return build_agent(c, env, key, tokenizer), env  # A baseline, from the table of agents.

    task = task_of(env, tokenizer)
    network_key, hash_key, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    memory = ptq.HashedMemory(
        tokenizer,
        ptq.MinHash(c.num_tables * c.band_length, key=hash_key),
        ptq.SlotTables(
            num_tables=c.num_tables,
            num_bins=c.num_bins,
            num_slots=c.num_slots,
            num_actions=env.num_actions,
            rho=c.rho,
        ),
    )
    agent = ptq.PTQ(
        permanent=permanent,
        transient=parts.with_traces(c, memory),
        consolidation=parts.make_consolidation(c, task, permanent, regularizer_key),
        transient_lr=c.transient_lr,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
        gap=c.gap,
    )
    return agent, env


def _build_with_features(
    c: Config, env: ptq.envs.AbstractEnvironment, key: PRNGKeyArray
) -> ptq.Perceiving:
    """Any agent, shown hand-made features in place of the observation."""
    survey = None
    if c.survey is not None:
        survey = ptq.Survey(env.layout, env.num_actions, side=_WORLD_SIDES[c.env])
    view = ptq.EgocentricView(
        env.layout if survey is None else survey.layout,
        num_actions=env.num_actions,
        radius=c.radius,
        turn=c.view == "egocentric",
        own_cell=c.own_cell,
    )
    perception = perception_of(view, history=c.history)
    task = task_of_features(
        view,
        perception,
        perception.layout,
        cells=view.faced if c.tokens == "faced" else view.near,
        mirror=c.mirror,
        novelty=c.novelty,
        novelty_horizon=c.epsilon_horizon,
    )
    bonuses = stockpiles(view, supplies=c.supplies, upkeep=c.upkeep)
    if c.survey is not None:
        bonuses.append(ptq.Stockpile([view.share("surveyed")], scale=c.survey))
    task = dataclasses.replace(task, bonuses=tuple(bonuses))
    if isinstance(perception, ptq.History):
        task = seeking_the_rare(
            c, task, perception.milestones, rarity=c.rarity, landmarks=c.landmarks
        )
    agent = build_for_task(c, task, key)
    if c.tries is not None:
        contexts = contexts_to_try(view, perception.layout.size)
        agent = ptq.Curious(agent, contexts, num_actions=env.num_actions, tries=c.tries)
    agent = ptq.Perceiving(perception, agent)
    return agent if survey is None else ptq.Perceiving(survey, agent)


def _has_pixels(game: str) -> bool:
    return game.endswith("-pixels")


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_online", Config, build, args)


if __name__ == "__main__":
    main()
