"""Learn Craftax from 1024 environments for 250M steps, as the paper's benchmark does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ptq.cli.numbers import Count, StepCount
from ptq.recipes import craftax_online
from ptq.recipes._shared.craftax_presets import AGENT_DEFAULTS, PRESETS
from ptq.recipes._shared.launch import launch
from ptq.recipes.craftax_online import build

__all__ = ["Config", "build", "main"]

_SMALL = PRESETS["small"] | {"steps": 4_000_000, "log_every": 100_000}
_QUICK = {
    "steps": 500_000,
    "log_every": 10_000,
    "num_envs": 64,
    "period": 8,
    "minibatches": 8,
    "gamma": 0.9,
    "width": 256,
    "depth": 2,
    "input_norm": "running",
    "lr": 2e-3,
    "lr_end": 5e-5,
    "lr_horizon": 500_000,
    "epsilon_start": 0.3,
    "epsilon_end": 0.02,
    "epsilon_horizon": 400_000,
    "transient_width": 128,
    "transient_lr": 1.0,
    "decay": 0.7,
}
_AGENTS = AGENT_DEFAULTS[""] | {
    "ptq-iht": AGENT_DEFAULTS[""]["ptq-iht"] | {"num_tables": 16, "band_length": 16},
}


@dataclass(frozen=True, kw_only=True)
class Config(craftax_online.Config):
    """Learn Craftax from many environments. With no flags it is the paper's experiment, which
    needs a GPU. `--preset small` is the same with 2x256 networks and 4M steps. `--preset quick`
    has 64 environments and its own rates, and is sized for a CPU."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "small": _SMALL, "quick": _QUICK}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"": _AGENTS}
    cpu_presets: ClassVar[tuple[str, ...]] = ("quick", "small")

    steps: StepCount = 250_000_000
    num_envs: Count = 1024
    minibatches: Count = 32
    """Gradient steps per rollout. The paper's PQN(1) has 1. Must divide period x num-envs."""
    log_every: StepCount = 1_000_000


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_benchmark", Config, build, args)


if __name__ == "__main__":
    main()
