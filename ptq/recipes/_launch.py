"""What every training recipe does with its command line."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ptq.analysis.curves import plot_learning_curve
from ptq.analysis.summary import format_summary
from ptq.recipes._settings import LearnerConfig
from ptq.run import cli, hosts
from ptq.run.ledger import Summarize
from ptq.run.train import RunResult

C = TypeVar("C", bound=LearnerConfig)


def launch(
    recipe: str,
    config: type[C],
    build: cli.Build[C],
    args: Sequence[str] | None = None,
    finish: Callable[[C, RunResult], None] | None = None,
    summarize: Summarize | None = None,
) -> None:
    """Run a recipe that extends this one, given its own name, `Config` and `build`.

    `finish` is given the settings and the result once training has ended. `summarize` is as
    in `ptq.train`.
    """
    with cli.exit_on_error():
        c = cli.parse(config, recipe, args)
        result = cli.run(c, recipe, build, summarize)
        if hosts.is_leader():
            print(format_summary(result.summary))
            if finish is not None:
                finish(c, result)
            title = f"{c.label or c.agent} on {c.task_name}"
            print("Learning curve:", plot_learning_curve(result.out, result.summary, title))
