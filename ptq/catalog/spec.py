"""A row of the table of agents, and what its builder knows of the task."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ptq
from ptq._core.deferred import PRNGKeyArray


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a builder knows of the environment, or of the preprocessor in front of the agent.

    Attributes:
        layout: Of the observations that the agent gets. `layout.size` is their length.
        num_actions: How many actions there are, or how many values a continuous one has.
        tokenizer: The recipe's choice for a hashed memory. None means `GridTokens`.
        frames: How many frames an observation stacks. A replay stores each of them once.
        tile: If the observation is an image made of square tiles, their side in pixels.
        embedding: If the grid's cells are a `Mosaic`'s patches, the units of a code for each.
        continuous: An action is a vector in [−1, 1].
        told: How many values at the end of an observation show the regime, for an oracle.
    """

    layout: ptq.envs.Layout
    num_actions: int
    tokenizer: ptq.AbstractTokenizer | None = None
    frames: int = 1
    tile: int | None = None
    embedding: int | None = None
    continuous: bool = False
    told: int = 0


def task_of(
    env: ptq.envs.AbstractEnvironment, tokenizer: ptq.AbstractTokenizer | None = None
) -> Task:
    frames = env.frames if isinstance(env, ptq.envs.FrameStack) else 1
    game = env
    while isinstance(game, ptq.envs.StickyActions | ptq.envs.ChangingRules):
        game = game.env
    tile = game.tile if isinstance(game, ptq.envs.CraftaxPixels) else None
    if tokenizer is None and tile is not None:
        tokenizer = ptq.PatchTokens(env.layout, tile)
    return Task(
        layout=env.layout,
        num_actions=env.num_actions,
        tokenizer=tokenizer,
        frames=frames,
        tile=tile,
        continuous=env.continuous,
    )


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """One value of `--agent`: how it is built, and which flags it takes.

    A recipe of your own adds rows through `extra_agents`:

    ```python
    def build_tabular(c, task, key):
        tables = ptq.QTables(task.layout.size, task.num_actions, c.lr, num_tables=1)
        return ptq.QLearning(tables, c.period, gamma=c.gamma)


    @dataclass(frozen=True, kw_only=True)
    class Config(AgentConfig):
        extra_agents = (AgentSpec(name="tabular", build=build_tabular, settings=("lr",)),)
    ```

    Attributes:
        name: The value of `--agent`. Runs store it, so it never changes.
        build: `build(settings, task, key)` gives the agent, for a `Task`.
        settings: The flags that it uses, by name or as dataclasses that the `Config` inherits.
            Another agent's flag is left out of its help, and gets a notice or a refusal. Flags
            that belong to no agent in particular, such as `gamma`, need no mention. None takes
            every flag.
        defaults: Its own values of flags, which override the preset's.
        check: `check(settings)` raises `ConfigError` for settings that it cannot use.
        summary: One line, for the help and the manual.
        permanent: What it has as a permanent part, for the manual.
        transient: What it has as a transient part, for the manual.
        family: Which of ptq's recipes offer it: `discrete` for those that extend `AgentConfig`, or
            else the name of a GEM recipe. It does not matter in `extra_agents`.
    """

    name: str
    build: Callable[[Any, Task, PRNGKeyArray], ptq.AbstractAgent]
    settings: tuple[type | str, ...] | None = None
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    check: Callable[[Any], None] | None = None
    summary: str = ""
    permanent: str = ""
    transient: str = ""
    family: str = "discrete"

    @property
    def flags(self) -> set[str]:
        """The names of the flags among its settings."""
        entries = self.settings or ()
        listed = [[entry] if isinstance(entry, str) else flags_of(entry) for entry in entries]
        return set().union(*listed)

    def uses(self, name: str) -> bool:
        """Whether it takes this flag, of those that only some agents take."""
        return self.settings is None or name in self.flags


def flags_of(group: type) -> list[str]:
    return [field.name for field in dataclasses.fields(group)]
