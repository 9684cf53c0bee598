"""Learn Foragax's never-ending relearning, in which two fields of food swap their worth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog import discrete, groups, parts
from ptq.catalog.learner import AgentName, build_for_task
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.numbers import Bounds, Count, Fraction
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_GAME = "ForagaxNeverEndingRelearning-v1"
_MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # Foragax's actions, as (row, column).

_BEST = {
    "steps": 10_000_000,
    "depth": 2,
    "input_norm": "none",
    "max_grad_norm": None,
    "lr_end": None,
}
_REPLAY_Q = {
    "period": 128,
    "gamma": 0.9,
    "width": 128,
    "lr": 1e-3,
    "epsilon_end": 0.01,
    "epsilon_horizon": 200_000,
    "temperature": 0.5,
    "temperature_end": 0.2,
    "q_lambda": 0.5,
    "duelling": 1.0,
    "weight_decay": 0.03,
    "stretches": 24,
    "selectivity": 1.0,
    "minibatches": 4,
    "replay_capacity": 1_048_576,
    "restless": 0.1,
}
_AGENTS = {
    "ptq-linear": _REPLAY_Q | {"transient_lr": 0.1, "decay": 0.8, "payoffs": True},
    "replay-q": _REPLAY_Q,
    # DQN with CReLU, as Foragax's authors tuned it.
    "dqn": {
        "period": 4,
        "minibatches": 1,
        "batch_size": 32,
        "replay_capacity": 1000,
        "target_every": 512,
        "huber": True,
        "width": 64,
        "crelu": True,
        "optimizer": "adam",
        "adam_eps": 1e-5,
        "lr": 3e-3,
        "epsilon_end": None,
        "squash_reward": False,
    },
}


def _build_ptq_linear(c: Config, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    network_key, _, regularizer_key = jax.random.split(key, 3)
    permanent = parts.make_permanent(c, task, network_key)
    beside = [index for cell in _cells_beside(task.layout) for index in cell]
    return ptq.PTQ(
        permanent=permanent,
        transient=ptq.LinearTransient(ptq.ColumnFeatures(beside), task.num_actions),
        consolidation=parts.make_consolidation(c, task, permanent, regularizer_key),
        transient_lr=0.0 if c.ablate else c.transient_lr,
        gamma=c.gamma,
        exploration=parts.make_exploration(c),
        gap=c.gap,
    )


_PTQ_LINEAR = AgentSpec(
    name="ptq-linear",
    summary="PT Q-learning with a transient that is linear in the four cells beside the agent",
    settings=(*discrete.REPLAY_Q_SETTINGS, groups.TransientSettings, groups.DecaySettings),
    build=_build_ptq_linear,
    check=discrete.check_ptq,
)


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn ForagaxNeverEndingRelearning-v1 for 10M steps, which take about ten minutes. With no
    flags it is our best agent, whose settings were chosen on the first 1M. `--agent dqn` is the
    published DQN with CReLU. Every agent is also shown its last action and reward."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"best": _BEST}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"": _AGENTS}
    extra_agents: ClassVar[tuple[AgentSpec, ...]] = (_PTQ_LINEAR,)

    preset: str = "best"
    """A named set of defaults."""
    agent: AgentName = "ptq-linear"
    """The learner."""
    ablate: Literal["transient"] | None = None
    """Switch off both transients of ptq-linear: the linear one and the recent payoffs."""
    aperture: Annotated[int, Bounds(3, 15)] = 9
    """The odd side of the square that the agent sees."""
    payoffs: bool = False
    """Show the learner what each colour last paid, and how long ago."""
    restless: Fraction | None = None
    """The chance that a run of one random action starts, at each step after --patience."""
    patience: Count = 30
    """Steps without a gain, after which runs may start."""
    squash_reward: bool = True
    """Show the last reward as two values below 1, so that a replay can store bytes."""

    @property
    def task_name(self) -> str:
        return _GAME

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.restless is None:
            unused.add("patience")
        if self.ablate:
            unused |= {"payoffs", "transient_lr"}
        return unused

    def minor_flags(self) -> set[str]:
        return super().minor_flags() | {"squash_reward", "patience"}

    def check(self) -> None:
        super().check()
        if self.aperture % 2 == 0:
            raise ptq.ConfigError(f"--aperture must be odd, got {self.aperture}")
        if self.ablate and self.agent != "ptq-linear":
            raise ptq.ConfigError(f"--ablate is for ptq-linear, not {self.agent}")
        if self.payoffs and not self.ablate and self.num_envs > 1:
            raise ptq.ConfigError("--payoffs follows one agent's place, and needs --num-envs 1")
        if self.restless and self.agent == "ppo":
            raise ptq.ConfigError("ppo cannot learn from the actions that --restless chooses")
        if self.needs_boundaries:
            raise ptq.ConfigError(f"{self.regularizer} needs switches that are announced")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make(_GAME, aperture_size=c.aperture)
    perception = ptq.LastStep(env.layout, env.num_actions, squashed=c.squash_reward)
    layout = perception.layout
    if c.payoffs and not c.ablate:
        things = ptq.Things(layout.size, _cells_beside(layout), by_action=False)
        adapter = ptq.RecentPayoffs(layout, things)
        task = Task(layout=adapter.layout, num_actions=env.num_actions)
        learner = ptq.Adapting(adapter, build_for_task(c, task, key))
    else:
        learner = build_for_task(c, Task(layout=layout, num_actions=env.num_actions), key)

    agent = ptq.Perceiving(perception, learner)
    if c.restless is None:
        return agent, env
    runs_key = jax.random.fold_in(key, 1)
    return ptq.Restless(agent, env.num_actions, c.patience, c.restless, key=runs_key), env


def _cells_beside(layout: ptq.envs.Layout) -> list[range]:
    """For each action, the indices of the channels of the cell that it enters."""
    rows, columns, channels = layout.grid_shape
    cells = [(rows // 2 + down) * columns + columns // 2 + across for down, across in _MOVES]
    return [range(cell * channels, (cell + 1) * channels) for cell in cells]


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("foragax", Config, build, args)


if __name__ == "__main__":
    main()
