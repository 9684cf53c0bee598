"""The flags that every recipe has, and those of every training run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from ptq._core.errors import ConfigError
from ptq.cli.fields import declarations, option, refuse_conflicts, unmet_flags
from ptq.cli.numbers import Bounds, Count, Fraction, Index, Seed, StepCount
from ptq.cli.preset import Preset


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """The settings that every recipe has."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}}
    """For each value of `--preset`, the defaults that it changes."""
    selectors: ClassVar[tuple[str, ...]] = ()
    """The flags that `defaults` reads, besides `--preset` and `--agent`."""
    help_title: ClassVar[str] = "run"

    preset: str = "paper"
    """A named set of defaults."""
    config: Path | None = None
    """A TOML file, or a run's config.json. It overrides the preset, and flags override it."""
    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out with its stored settings, or start it if there is none."""
    seed: Seed = 0
    """The random seed."""
    print_config: bool = option(False, advanced=True)
    """Print every setting as JSON, which --config reads, and run nothing."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The values that replace the fields' defaults, given what the user has chosen."""
        preset = chosen.get("preset", cls.preset)
        if preset not in cls.presets:
            raise ConfigError(f"--preset must be one of {', '.join(cls.presets)}, got {preset!r}")
        return dict(cls.presets[preset])

    def check(self) -> None:
        """Raise `ConfigError` if settings contradict each other."""
        refuse_conflicts(self)

    @classmethod
    def flag_choices(cls) -> dict[str, list[str]]:
        """The names that a setting may take, where a table gives them and not its type."""
        return {}

    def help_notes(self) -> dict[str, str]:
        """The help of the flags that have a table of names, in place of their docstrings."""
        note = f"A named set of defaults: {', '.join(self.presets)}."
        for name, preset in self.presets.items():
            if isinstance(preset, Preset):
                note += f" {name}: {preset.summary}"
        return {"preset": note}

    def hidden_flags(self) -> set[str]:
        """The flags that `--help` leaves out, as they do nothing with these settings."""
        return unmet_flags(self)

    def advanced_flags(self) -> set[str]:
        """The flags that `--help` only names: advanced ones, and those of methods that are off."""
        return {
            name
            for name, declared in declarations(type(self)).items()
            if (declared.advanced or declared.enables) and getattr(self, name) == declared.default
        }


@dataclass(frozen=True, kw_only=True)
class RunConfig(RecipeConfig):
    """The settings of every recipe that trains with checkpoints."""

    help_title: ClassVar[str] = "run"
    cpu_presets: ClassVar[tuple[str, ...]] = ()
    """Presets that suit a CPU, if the default one is sized for a GPU. A run on a CPU names them."""

    steps: StepCount = 1_000_000
    """Steps summed over environments, rounded up to whole rollouts. Takes 1e6, 16M or 200k."""
    num_envs: Count = 1
    """Parallel environments."""
    num_seeds: Annotated[int, Bounds(1, 4096)] = 1
    """Seeds that train in parallel in one folder: seed, seed + 1, and so on."""
    init_from: Path | None = option(None, advanced=True)
    """RUN or RUN@STEP, whose weights this run starts with. All other state starts fresh."""
    label: str | None = option(None, advanced=True)
    """The run's name in reports and dashboards."""
    loggers: tuple[Literal["tensorboard", "wandb"], ...] | None = option(None, advanced=True)
    """Dashboards to log to: tensorboard, wandb, or both with a comma between."""
    checkpoint_every: StepCount | None = option(None, advanced=True)
    """Steps between checkpoints. By default, every two minutes."""
    keep_checkpoints: Count = option(3, advanced=True)
    """How many checkpoints to keep."""
    log_every: StepCount = option(10_000, advanced=True)
    """Steps between rows of metrics.csv."""
    num_devices: Annotated[int, Bounds(1, 4096)] | None = option(None, advanced=True)
    """Devices to shard the seeds over, or the environments of a single seed. By default, the most
    that divide the seeds evenly."""
    deterministic_ops: bool = option(False, advanced=True)
    """On a GPU, use only deterministic kernels, as an exact resume needs."""
    float32_matmul: bool = option(False, advanced=True)
    """On an accelerator, multiply matrices in full float32 precision."""
    distributed: bool = option(False, advanced=True)
    """Run as one of several processes, found from the cluster's environment, on all devices."""
    coordinator: str | None = option(None, advanced=True)
    """The HOST:PORT of process 0, outside a managed cluster. Implies --distributed."""
    num_processes: Count | None = option(None, advanced=True)
    """With --coordinator: the number of processes."""
    process_id: Index | None = option(None, advanced=True)
    """With --coordinator: this process's index, from 0."""
    fork: Path | None = option(None, advanced=True)
    """RUN or RUN@STEP, whose whole state and settings this run continues from. Flags may change
    its real-valued hyperparameters. --steps includes the parent's steps."""
    keep_at: tuple[Annotated[int, Bounds(0, 2**62)], ...] | None = option(None, advanced=True)
    """Steps whose checkpoints are never deleted, such as 100k,200k."""
    eval_every: StepCount | None = option(None, advanced=True)
    """Steps between evaluations on every task, which go to evaluations.csv."""
    eval_episodes: Annotated[int, Bounds(1, 2**16)] = option(10, advanced=True)
    """Episodes in the evaluation of one task."""
    eval_steps: Annotated[int, Bounds(1, 2**30)] | None = option(None, advanced=True)
    """The time limit of an evaluation episode. By default 100,000, or 1,000 if the task never
    ends."""
    eval_epsilon: Fraction | None = option(None, advanced=True)
    """Epsilon during evaluation. By default the agent explores as in training."""
    only_task: Index | None = option(None, advanced=True)
    """Train on this task alone, counted from 0, as the baseline for forward transfer."""
    allow_inexact_resume: bool = option(False, advanced=True)
    """Resume a Gymnasium environment even if some of its state cannot be restored."""
    log_plasticity: bool = option(False, advanced=True)
    """Add the effective rank, the weight norm and the policy churn to metrics.csv."""

    @property
    def task_name(self) -> str:
        """What a figure's title calls the task."""
        return "its task"

    def check(self) -> None:
        super().check()
        if self.seed + self.num_seeds > 2**32:
            raise ConfigError("--seed plus --num-seeds must not pass 2**32")
