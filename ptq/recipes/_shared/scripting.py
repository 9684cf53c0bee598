"""A recipe's settings and its first state, for a script that runs the loop itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import ptq
from ptq.cli import cli
from ptq.cli.config import RecipeConfig, RunConfig

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

C = TypeVar("C", bound=RecipeConfig)
R = TypeVar("R", bound=RunConfig)


def parse(config: type[C], args: Sequence[str] = ()) -> C:
    """The checked settings that a recipe would have with these flags. No run folder is touched.

    ```python
    c = ptq.recipes.parse(craftax_online.Config, ["--preset", "best", "--agent", "pqn"])
    ```

    Args:
        config: The recipe's `Config`.
        args: The flags. They beat a `--config` file, which beats the preset.

    Raises:
        ConfigError: A flag is unknown, or its value cannot be used.
    """
    return cli.parse_alone(config, args)


def start(
    config: R,
    build: Callable[[R, PRNGKeyArray], tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]],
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
