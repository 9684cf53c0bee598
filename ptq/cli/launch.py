"""The public entry points of a recipe: from flags to a finished run, or to its first state."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.text import printable
from ptq.analysis.curves import plot_learning_curve
from ptq.analysis.labels import label_of
from ptq.analysis.summary import format_summary
from ptq.cli import cli
from ptq.cli.config import RecipeConfig, RunConfig
from ptq.store.format import read_config
from ptq.system import hosts

C = TypeVar("C", bound=RunConfig)
P = TypeVar("P", bound=RecipeConfig)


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
    with cli.exit_on_error(args):
        c = cli.parse(config, recipe, args)
        from ptq.cli import configured  # Slow to import.

        result = configured.run(c, recipe, build, summarize, callbacks)
        if hosts.is_leader():
            print(format_summary(result.summary))
            _print_published_score(result.out)
            if finish is not None:
                finish(c, result)
            title = f"{label_of(read_config(result.out))} on {c.task_name}"
            curve = plot_learning_curve(result.out, result.summary, title)
            print(printable(f"Learning curve: {curve}"))


def _print_published_score(run: Path) -> None:
    """Print the benchmark's own metric, if the task has one and an episode has ended."""
    from ptq.analysis import measures, protocols, runs  # Slow to import.

    published = protocols.published_metric(read_config(run))
    if published is not None:
        name, _ = published
        with contextlib.suppress(ptq.ConfigError), warnings.catch_warnings(action="ignore"):
            (method,) = measures.measure(runs.find_runs([run]))
            score = method.lives[name].mean()
            print(f"{protocols.METRICS[name]}, which is this benchmark's metric: {score:.2f}")


def parse(config: type[P], args: Sequence[str] = ()) -> P:
    """The checked settings that a recipe would have with these flags. No run folder is touched.

    ```python
    c = ptq.recipes.parse(craftax_online.Config, ["--preset", "best", "--agent", "pqn"])
    ```

    Args:
        config: The recipe's `Config`.
        args: The flags. They override a `--config` file, which overrides the preset.

    Raises:
        ConfigError: A flag is unknown, or its value cannot be used.
    """
    return cli.parse_alone(config, args)


def start(
    config: C,
    build: Callable[[C, PRNGKeyArray], tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]],
    seed: int | None = None,
) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment, PRNGKeyArray]:
    """One seed's agent, environment and key, exactly as a run with these settings starts.

    ```python
    agent, env, key = ptq.recipes.start(c, craftax_online.build)
    ptq.train(agent, env, key=key, steps=c.steps, num_envs=c.num_envs)
    ```

    Args:
        config: The settings.
        build: The recipe's `build`.
        seed: By default that of the settings.
    """
    from ptq.cli import configured  # Slow to import.

    return configured.start_of(config, build, config.seed if seed is None else seed)
