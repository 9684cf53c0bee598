"""Check that a machine runs ptq correctly, and say how fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ptq.cli import cli
from ptq.cli.flags import read_flags
from ptq.cli.numbers import Count
from ptq.system import machine

__all__ = ["Config", "main"]

Part = Literal["agreement", "resume", "online", "1024-envs", "64-seeds"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Check this machine's default device: that it learns what a CPU does, and resumes exactly.
    Then time PTQ-Memory on Craftax-Classic. The exit status is 1 if a check fails."""

    only: tuple[Part, ...] = ("agreement", "resume", "online", "1024-envs", "64-seeds")
    """The parts to run."""
    preset: Literal["paper", "small"] | None = None
    """The size of the online and 1024-environment runs: a 4x1024 network, or 2x256. By default the
    paper's on an accelerator. The 64 seeds are always small."""
    seconds: Count = 5
    """The least time for which each speed is measured."""
    json: Path | None = None
    """Write the results to this file."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error():
        machine.tune_xla()
        flags, _ = read_flags(Config, "selfcheck", args)
        from ptq.recipes._shared.device_report import check_device  # Slow to import.

        check_device(Config(**flags))


if __name__ == "__main__":
    main()
