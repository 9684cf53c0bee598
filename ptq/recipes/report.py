"""Turn run folders into learning curves, achievement panels, diagnostics and a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import ptq
from ptq.cli import cli
from ptq.cli.flags import read_flags
from ptq.cli.numbers import Bounds, Real

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Report on the runs in or under each RUN folder, finished or not. Runs that differ only in
    their seed and length are taken as one method."""

    out: Path = Path("report")
    """The folder to write in. An earlier report's files are replaced, and no other is lost."""
    target: Real | None = None
    """The return that steps are counted to. By default, halfway up the best curve."""
    confidence: Annotated[float, Bounds(0.5, 0.999)] = 0.95
    """The confidence level of the intervals."""
    interval: Literal["student", "bootstrap"] = "student"
    """student: t intervals, which hold their coverage from three seeds up. bootstrap: rliable's
    percentile bootstrap, which needs about ten."""
    score: str | None = None
    """The metric that methods are compared by, as table.csv names it. By default the lifetime
    score if the task changes, and otherwise the final return."""
    reference: str | None = None
    """The label of the method that the others are compared with. By default the first."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error(args):
        flags, runs = read_flags(Config, "report RUN...", args, operands=True)
        if not runs:
            raise ptq.ConfigError("report needs at least one run folder")
        cli.print_report(runs, **vars(Config(**flags)))


if __name__ == "__main__":
    main()
