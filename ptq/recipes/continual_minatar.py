"""Learn MinAtar games that take turns without warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog.groups import Depth, InputNorm, OptimizerName
from ptq.catalog.learner import build_agent
from ptq.catalog.settings import SwitchingConfig
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

Game = Literal["asterix", "breakout", "freeway", "seaquest", "space-invaders"]

_QUICK = {
    "steps": 192_000,
    "switch_every": 32_000,
    "order": "cycle",
    "period": 16,
    "minibatches": 1,
    "batch_size": 32,
    "lr": 1e-4,
}
_TUNED = {
    "ptq-memory": {"transient_lr": 1.0, "decay": 0.97, "rho": 0.75},
    "pqn": {"q_lambda": 0.9},
    "dqn": {"lr": 1e-3, "target_every": 4000},
    "pt-dqn": {"lr": 1e-8, "transient_lr": 3e-4, "consolidate_every": 3200},
}
_REPLAY = {"period": 1, "minibatches": 1, "layer_norm": False, "max_grad_norm": None}
_AGENTS = {
    "ptq-iht": {"num_bins": 4096},
    "ptq-neurips": {"transient_lr": 1e-4},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}
_PUBLISHED = {
    "dqn": _REPLAY | {"filters": (32,), "width": 256, "lr": 1e-5},
    "pt-dqn": _REPLAY | {"lr": 1e-8, "transient_lr": 1e-4, "decay": 0.75},
}


@dataclass(frozen=True, kw_only=True)
class Config(SwitchingConfig):
    """Learn continual MinAtar. With no flags the task is that of Anand and Precup (2023), and dqn
    and pt-dqn have their settings. `--preset quick` has six turns of 32k steps in a fixed order,
    and ptq-memory, pqn, dqn and pt-dqn tuned for that."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": _QUICK}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "": _AGENTS,
        "paper": _PUBLISHED,
        "quick": _TUNED,
    }
    cpu_presets: ClassVar[tuple[str, ...]] = ("quick",)

    games: tuple[Game, ...] = ("breakout", "space-invaders", "freeway")
    """The tasks, from 0: any of asterix, breakout, freeway, seaquest and space-invaders."""
    order: Literal["random", "cycle"] = "random"
    """Draw each turn's game, which may be the same again, or take the games in turn."""
    sticky: Fraction = 0.1
    """The chance that the last action is repeated in place of the chosen one."""

    steps: StepCount = 3_500_000
    switch_every: Count = 500_000
    log_every: StepCount = 4000
    epsilon_end: Fraction | None = None
    filters: tuple[Count, ...] | None = (16,)
    width: Count = 128
    depth: Depth = 1
    input_norm: InputNorm = "none"
    optimizer: OptimizerName = "adam"
    lr: Rate = 3e-4
    lr_end: Rate | None = None
    minibatches: Count = 2
    ewc_strength: Rate = 1.0
    transient_lr: Rate = 0.5
    num_slots: Count = 4
    transient_width: Count = 128
    transient_depth: Depth = 1

    @property
    def task_name(self) -> str:
        return "continual MinAtar"


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. A seed's order of games is the same for every agent."""
    agent_key, order_key = jax.random.split(key)
    env = ptq.envs.TaskSequence(
        [ptq.envs.minatar(game, c.sticky) for game in c.games],
        steps_per_task=c.switch_every // c.num_envs,
        order="random" if c.order == "random" else None,
        announced=c.needs_boundaries,
        key=order_key,
    )
    return build_agent(c, env, agent_key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("continual_minatar", Config, build, args)


if __name__ == "__main__":
    main()
