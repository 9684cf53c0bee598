"""What every training recipe does with its command line."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import ptq
from ptq._core.text import printable
from ptq.analysis.curves import plot_learning_curve
from ptq.analysis.labels import label_of
from ptq.analysis.summary import format_summary
from ptq.cli import cli
from ptq.cli.config import RunConfig
from ptq.store.format import read_config
from ptq.system import hosts

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

C = TypeVar("C", bound=RunConfig)


def launch(
    recipe: str,
    config: type[C],
    build: Callable[[C, PRNGKeyArray], tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]],
    args: Sequence[str] | None = None,
    finish: Callable[[C, ptq.RunResult], None] | None = None,
    summarize: Callable[[Any, Any], Mapping[str, float]] | None = None,
    callbacks: Sequence[Callable[..., Mapping[str, Any] | None]] = (),
) -> None:
    """Read a recipe's flags, train, and print and draw the result.

    Args:
        recipe: Its name, which a run stores. A resume must have the same.
        config: A frozen dataclass that extends `RunConfig`. Each field is a flag, and the text
            under it is its help.
        build: `build(settings, key)` gives one seed's agent and environment.
        args: The flags. By default the command line's.
        finish: Is given the settings and the result once training has ended.
        summarize: As in `ptq.train`.
        callbacks: As in `ptq.train`. They are called every `--log-every` steps.
    """
    with cli.exit_on_error():
        c = cli.parse(config, recipe, args)
        from ptq.cli import configured  # Slow to import.

        result = configured.run(c, recipe, build, summarize, callbacks)
        if hosts.is_leader():
            print(format_summary(result.summary))
            if finish is not None:
                finish(c, result)
            title = f"{label_of(read_config(result.out))} on {c.task_name}"
            curve = plot_learning_curve(result.out, result.summary, title)
            print(printable(f"Learning curve: {curve}"))
