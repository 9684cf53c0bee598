"""Score a trained agent on fresh worlds, and film an episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import ptq
from ptq.cli import cli
from ptq.cli.flags import read_flags
from ptq.cli.numbers import Bounds, Count, Fraction, Real, Seed
from ptq.system import machine

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Score each seed of the run folder RUN, from its newest checkpoint, or with RUN@STEP from that
    one. RUN is not changed."""

    mode: Literal["frozen", "cleared", "transient"] = "frozen"
    """frozen: nothing learns. cleared: the same, with the transient zeroed. transient: only the
    transient learns, and decays as in training."""
    act: Literal["own", "preferences"] = "own"
    """own: the agent acts as in training, with what it remembers of the episode. preferences: each
    action is drawn from its preferences for the current observation alone."""
    episodes: Count = 100
    """Episodes for each of the run's seeds."""
    task: Annotated[int, Bounds(0, 2**31 - 1)] | None = None
    """The task or regime to score, if there are several. By default the last one in training."""
    level: Real | None = None
    """The value to hold a drifting parameter at. By default its last one in training."""
    changing: bool = False
    """Play the environment from its beginning, with its switches and its drift."""
    only_seed: Seed | None = None
    """Use only this one of the run's seeds."""
    epsilon: Fraction | None = None
    """The chance of a random action. By default, what training had come to."""
    num_envs: Count | None = None
    """Parallel environments. By default the run's, up to one for each episode."""
    time_limit: Count | None = None
    """Cut episodes after this many steps. A task that never ends needs it."""
    seed: Seed = 0
    """Decides the worlds, which are new whatever its value."""
    json: Path | None = None
    """Write the results to this file."""
    gif: Path | None = None
    """Write an episode of the first seed to this file, with its action values."""
    gif_steps: Count = 500
    """The most steps that the GIF shows."""
    export: Path | None = None
    """Write the first seed's policy, as it is scored, to this file, which jax.export runs without
    ptq."""
    memory: Path | None = None
    """Write the entries of the first seed's hashed memory to this CSV file."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error():
        machine.tune_xla()
        flags, runs = read_flags(Config, "evaluate RUN", args, operands=True)
        if len(runs) != 1:
            raise ptq.ConfigError(f"evaluate takes one run folder, and got {len(runs)}")
        from ptq.recipes._shared.evaluation import evaluate  # Slow to import.

        evaluate(Config(**flags), runs[0])


if __name__ == "__main__":
    main()
