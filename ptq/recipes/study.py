"""Run a grid of agents, settings and seeds from a TOML file, and report on it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ptq
from ptq._core.deferred import jax
from ptq._core.text import printable
from ptq.cli import cli
from ptq.cli.flags import asks_for_help, read_flags
from ptq.cli.numbers import Count, Index
from ptq.cli.registry import recipe_loaders
from ptq.store.folder import RunFolder
from ptq.study.grid import read_study
from ptq.study.idle import refuse_idle_flags
from ptq.study.run import run_study, waiting

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Run the study in FILE. The same command again skips finished runs and resumes the others."""

    out: Path | None = None
    """The study's folder. By default runs/ and the file's name."""
    jobs: Count = 1
    """Runs at a time. Use one for each core, or for each GPU."""
    shard: Index | None = None
    """Do only this share of the runs, counted from 0, as one task of a cluster job array."""
    num_shards: Count | None = None
    """How many shares there are."""
    dry_run: bool = False
    """Check the file and list the runs, and start none."""


def study(c: Config, file: Path) -> None:
    only_one_is_given = (c.shard is None) != (c.num_shards is None)
    if only_one_is_given or (c.shard or 0) >= (c.num_shards or 1):
        raise ptq.ConfigError("--shard and --num-shards go together, with 0 <= shard < num-shards")
    planned = read_study(file, recipe_loaders())
    if planned.budget is not None:
        raise ptq.ConfigError(f"{file} has settings to search: run it with ptq.recipes.tune")
    refuse_idle_flags(planned)
    out = c.out or Path("runs", file.stem)
    RunFolder(out).require_writable()
    shard = slice(c.shard, None, c.num_shards)
    own = planned.jobs[shard]
    to_do = {job.folder for job in waiting(own, out)}
    print(f"{len(own)} runs, of which {len(own) - len(to_do)} are finished", flush=True)
    if not c.dry_run:
        run_study(planned, out, c.jobs, shard)
        return
    for job in own:
        state = "to do" if job.folder in to_do else "finished"
        print(printable(f"  {state:<10}{out / job.folder}"))


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error(args):
        flags, files = read_flags(Config, "study FILE", args, operands=True)
        if len(files) != 1:
            raise ptq.ConfigError(f"study takes one TOML file, and got {len(files)}")
        study(Config(**flags), Path(files[0]).expanduser())


if __name__ == "__main__":
    if not asks_for_help(sys.argv):
        jax.config.update("jax_platforms", "cpu")  # Checking settings must not take the runs' GPU.
    main()
