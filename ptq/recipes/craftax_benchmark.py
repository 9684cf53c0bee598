"""Learn Craftax from 1024 environments for 250M steps, as the paper's benchmark does."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptq.cli.launch import launch
from ptq.cli.numbers import Count, StepCount
from ptq.recipes import craftax_online
from ptq.recipes.craftax_online import build
from ptq.recipes.presets import craftax

__all__ = ["Config", "build", "main"]

_IHT = craftax.AGENT_DEFAULTS["ptq-iht"] | {"num_tables": 16, "band_length": 16}


@dataclass(frozen=True, kw_only=True)
class Config(craftax_online.Config):
    """Learn Craftax from many environments. With no flags it is the benchmark of Anand and Precup
    (2026)."""

    presets = craftax.BENCHMARK_PRESETS
    agent_defaults = craftax.AGENT_DEFAULTS | {"ptq-iht": _IHT}
    cpu_presets = ("quick", "small")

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
