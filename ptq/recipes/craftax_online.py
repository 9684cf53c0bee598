"""Learn Craftax online, from two environments and without replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from jaxtyping import PRNGKeyArray

import ptq
from ptq.recipes._agents import build_agent
from ptq.recipes._launch import launch
from ptq.recipes._settings import AgentConfig
from ptq.run.config import Count, Steps

__all__ = ["Config", "build", "launch", "main"]

_SMALL = {"steps": 1_000_000, "width": 256, "depth": 2, "transient_width": 256}
_QUICK = {
    **{"steps": 360_000, "width": 256, "depth": 2, "input_norm": "running", "minibatches": 4},
    **{"lr": 2e-3, "lr_end": 5e-5, "lr_horizon": 360_000, "transient_lr": 1.0, "decay": 0.7},
    **{"gamma": 0.9, "epsilon_start": 0.3, "epsilon_end": 0.02, "epsilon_horizon": 300_000},
    "transient_width": 128,
}
_AGENTS = {
    "ptq-iht": {"num_bins": 65_536, "transient_lr": 0.8, "decay": 0.85},
    "ptq-neurips": {"transient_lr": 0.003, "decay": 0.95},
    "pt-dqn": {"transient_lr": 1e-4, "decay": 0.75},
    "nec": {"transient_lr": 0.3},
}


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Learn Craftax-Classic online. The defaults shown are the paper's experiment, which takes
    about a day on a CPU. `--preset small` is the same with 2x256 networks and 1M steps.
    `--preset quick` has its own rates, and takes about five minutes on two cores."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "small": _SMALL, "quick": _QUICK}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"": _AGENTS}

    steps: Steps = 16_000_000
    num_envs: Count = 2
    env: Literal["craftax-classic", "craftax"] = "craftax-classic"
    """The game."""
    reset_pool: Count | None = None
    """New worlds built at a time. By default one per 16 environments, or one on a CPU."""
    crop: Count = 7
    """Side of the central square of the view that is tokenized: an odd number."""

    @property
    def task_name(self) -> str:
        return self.env

    def check(self) -> None:
        super().check()
        if self.needs_boundaries:
            raise ptq.ConfigError(
                f"{self.regularizer} acts when a task ends, and Craftax's never does"
            )


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make(c.env, reset_pool=c.reset_pool)
    return build_agent(c, env, lambda: ptq.GridTokens(env.layout, c.crop), key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_online", Config, build, args)


if __name__ == "__main__":
    main()
