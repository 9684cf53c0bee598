"""Using an agent after its training: loading it, and scoring it."""

import importlib
import json
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ptq import recipes
from ptq._checks import as_size
from ptq._errors import ConfigError
from ptq.agents.base import AbstractAgent
from ptq.agents.frozen import Mode, for_evaluation
from ptq.envs.base import AbstractEnvironment
from ptq.run import blueprint, machine
from ptq.run.arrays import named_arrays
from ptq.run.play import play
from ptq.run.program import Start
from ptq.run.progress import notice
from ptq.run.scores import score
from ptq.run.stored import StoredRun

_EVALUATION = 0x6576616C  # Folded into the seed, so that no world is one that training saw.


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured.

    Attributes:
        summary: `episodes`, `mean_return`, and the task's own figures.
        episodes: The `return`, `length` and `info` of each episode.
    """

    summary: dict[str, Any]
    episodes: dict[str, np.ndarray]


def load(run: str | Path, seed: int | None = None, *, like: AbstractAgent | None = None) -> Any:
    """The agent in the newest sound checkpoint of a run folder, which may still be running.

    The agent of one of ptq's recipes comes back whole. That of your own script comes back without
    its functions, such as optax's: it can act, but needs `like` to take gradient steps. Its
    classes must have been imported. No code is ever run from the folder.

    Args:
        run: The run folder.
        seed: Which of the run's seeds. By default the first.
        like: An agent built as the stored one was, to take the structure from.
    """
    stored = StoredRun(run)
    return load_agent(stored, stored.seeds[0] if seed is None else seed, like)


def evaluate(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    *,
    episodes: int | float = 100,
    mode: Mode = "frozen",
    epsilon: float | None = None,
    num_envs: int = 1,
    seed: int = 0,
    max_steps: int | float = 1e8,
) -> Evaluation:
    """Score an agent on fresh episodes. The agent passed in stays as it is.

    Args:
        agent: The agent.
        env: The environment. A sequence of tasks starts from its beginning.
        episodes: How many to play.
        mode: `"frozen"` learns nothing. `"cleared"` also zeroes the transient first.
            `"transient"` lets the transient learn and decay as in training, and nothing else.
        epsilon: The chance of a random action. By default, what training had come to.
        num_envs: Parallel environments. In `"transient"` mode they share the transient.
        seed: Decides the worlds and the random actions.
        max_steps: Give up, with a `RunError`, if the episodes need more steps than this.
    """
    episodes = as_size("episodes", episodes)
    if not env.episodic:
        raise ConfigError("this task never ends: give it episodes with ptq.envs.TimeLimit")
    start = Start(for_evaluation(agent, mode, epsilon), env, evaluation_key(seed))
    machine.use_compilation_cache()
    num_envs = min(as_size("num_envs", num_envs), episodes)
    columns = play(start, episodes, num_envs, as_size("max_steps", max_steps))
    means = {name: float(np.mean(column, dtype=np.float64)) for name, column in columns.items()}
    return Evaluation({"episodes": episodes, **score(env, means)}, columns)


def evaluation_key(seed: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(as_size("seed", seed, low=0)), _EVALUATION)


def load_agent(stored: StoredRun, seed: int, like: AbstractAgent | None = None) -> Any:
    return stored.fill(structure(stored, "agent", seed) if like is None else like, "agent", seed)


def load_env(stored: StoredRun, seed: int) -> AbstractEnvironment:
    """The environment that a seed was trained in."""
    if (start := _recipe_start(stored)) is not None:
        return start(seed).env
    env = structure(stored, "env", seed)
    if named_arrays(env):
        raise ConfigError(
            f"the environment of {stored.path} holds arrays, which a run does not store: build it "
            "again and call ptq.evaluate(ptq.load(folder), env)"
        )
    return env


def structure(stored: StoredRun, name: str, seed: int) -> Any:
    """A run's `agent` or `env`, with descriptions in place of its arrays."""
    if (start := _recipe_start(stored)) is not None:
        try:
            return getattr(eqx.filter_eval_shape(start, seed), name)
        except ConfigError as error:  # Its data or an extra is missing on this machine.
            notice(f"The recipe cannot be built ({error}), so the {name} has no optimiser")
    path = stored.path / "blueprint.json"
    try:
        return blueprint.rebuild(json.loads(path.read_bytes())[name])
    except ConfigError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ConfigError(f"{path} cannot be read ({error}); pass like= to ptq.load") from error


def recipe_names() -> list[str]:
    return [m.name for m in pkgutil.iter_modules(recipes.__path__) if not m.name.startswith("_")]


def _recipe_start(stored: StoredRun) -> Any:
    """A function from a seed to its `Start`, if the run is of one of ptq's own recipes."""
    from ptq.run import cli, config  # Slow to import.

    settings = stored.stored["config"]
    if (name := settings.get("recipe")) not in recipe_names():
        return None
    recipe = importlib.import_module(f"ptq.recipes.{name}")
    values = config.from_file(recipe.Config, name, settings, stored.path / "config.json")
    return lambda seed: cli.start_of(recipe.Config(**values), recipe.build, seed)
