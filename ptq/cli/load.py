"""The agent and the environment of a stored run."""

import json
from pathlib import Path
from typing import Any

import equinox as eqx
import jax

from ptq._core.arrays import named_arrays
from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.agents.base import AbstractAgent
from ptq.cli import configured
from ptq.cli.registry import load_recipe, recipe_names
from ptq.cli.settings import from_file
from ptq.envs.base import AbstractEnvironment
from ptq.envs.holding import has_tasks, levels_in, still_drifts
from ptq.run.plan import trained_in
from ptq.store import blueprint
from ptq.store.description import describe
from ptq.store.retained import as_stored
from ptq.store.stored import StoredRun
from ptq.system.progress import notice


def load(
    run: str | Path,
    seed: int | None = None,
    *,
    like: AbstractAgent | None = None,
    step: int | float | None = None,
) -> Any:
    """The agent in a checkpoint of a run folder, which may still be running.

    The agent of one of ptq's recipes comes back whole. That of your own script comes back without
    its functions, such as optax's: it can act, but needs `like` to take gradient steps. Its
    classes must have been imported. No code is ever run from the folder.

    Args:
        run: The run folder.
        seed: Which of the run's seeds. By default the first.
        like: An agent built as the stored one was, to take the structure from.
        step: That of a checkpoint, such as one that `keep_at` kept. By default the newest sound.
    """
    stored = StoredRun.named(run) if step is None else StoredRun(run, as_size("step", step, low=0))
    return load_agent(stored, stored.seeds[0] if seed is None else seed, like)


def load_agent(stored: StoredRun, seed: int, like: AbstractAgent | None = None) -> Any:
    if like is None:
        like = structure(stored, "agent", seed)
    return stored.fill(as_stored(like, stored.stored), "agent", seed)


def load_env(stored: StoredRun, seed: int) -> AbstractEnvironment:
    """The environment that a seed was trained in."""
    return trained_in(_whole_env(stored, seed), stored.stored["config"].get("only_task"))


def final_task_and_level(
    stored: StoredRun, seed: int, env: AbstractEnvironment, task: int | None, level: float | None
) -> tuple[Any, Any]:
    """The task and the drift level given, or where one is `None`, that at the checkpoint."""
    if task is None and has_tasks(env):
        task = stored.last_task(seed)
    if level is not None or not still_drifts(env):
        return task, level
    num_envs = stored.stored["config"]["num_envs"]
    like, _ = eqx.filter_eval_shape(env.reset_batch, num_envs, jax.random.key(0))
    return task, levels_in(env, stored.fill(like, "env_states", seed))


def _whole_env(stored: StoredRun, seed: int) -> AbstractEnvironment:
    recipe = _recipe_of(stored)
    if recipe is not None:
        return as_stored(configured.start_of(*recipe, seed).env, stored.stored)
    env = structure(stored, "env", seed)
    if named_arrays(env):
        raise ConfigError(
            f"the environment of {stored.path} holds arrays, which a run does not store: build it "
            "again and call ptq.evaluate(ptq.load(folder), env)"
        )
    return env


def structure(stored: StoredRun, name: str, seed: int) -> Any:
    """A run's `agent` or `env`, with descriptions in place of its arrays."""
    recipe = _recipe_of(stored)
    if recipe is not None:
        try:
            built = getattr(configured.outline(*recipe, seed), name)
            built = as_stored(built, stored.stored)
            _require_as_stored(stored, name, built)
            return built
        except ConfigError as error:  # Its data or an extra is missing here, or it has changed.
            notice(f"The recipe cannot be built ({error}), so the {name} has no optimiser")
    path = stored.path / "blueprint.json"
    try:
        return blueprint.rebuild(json.loads(path.read_bytes())[name])
    except ConfigError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ConfigError(f"{path} cannot be read ({error}); pass like= to ptq.load") from error


def _require_as_stored(stored: StoredRun, name: str, built: Any) -> None:
    """The same arrays in another structure, such as another tokenizer, would give other values."""
    for path, text in describe(name, built).items():
        was = stored.stored["parts"].get(path, text)
        if was != text and not text.endswith("]"):  # An array's description has no value.
            raise ConfigError(f"{path} was {was} and is now {text}")


def _recipe_of(stored: StoredRun) -> tuple[Any, Any] | None:
    """The config and the `build` of a run, if it is of one of ptq's own recipes."""
    settings = stored.stored["config"]
    name = settings.get("recipe")
    if name not in recipe_names():
        return None
    recipe = load_recipe(name)
    values = from_file(recipe.Config, name, settings, stored.path / "config.json")
    return recipe.Config(**values), recipe.build
