"""What a run is to be, worked out before its folder is touched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ptq._core.checks import as_size, optional_size
from ptq._core.integers import round_up
from ptq.envs.base import AbstractEnvironment
from ptq.run.callbacks import Callback, Callbacks
from ptq.run.options import Options
from ptq.run.program import Program, Start
from ptq.run.settings import RecipeSettings
from ptq.run.starts import describe_starts
from ptq.run.task_tests import TaskTests
from ptq.store.description import part_defaults
from ptq.store.format import seeds_of
from ptq.system import trace_cache

# Runs that differ only in these share a traced loop. A seed decides arrays, and never structure.
_OUTSIDE_LOOP = (
    "seed",
    "key",
    "label",
    "loggers",
    "checkpoint_every",
    "keep_checkpoints",
    "keep_at",
    "log_every",
    "eval_every",
    "eval_episodes",
    "eval_steps",
    "eval_epsilon",
    "log_plasticity",
    "fork",
)


@dataclass(frozen=True)
class Plan:
    """What a run is to be. Making one changes nothing on disk but the caches.

    Attributes:
        starts: What each seed begins with.
        settings: The `config` section of `config.json`.
        parts: Its `parts` section.
        defaults: Its `defaults` section, by which a later version compares this run with its own.
        unused: The flags that have no effect, if the settings are a recipe's.
        program: The loop, not yet compiled.
        total: The last step: `steps`, rounded up to whole rollouts.
        keep_at: The steps whose checkpoints are to stay.
        callbacks: The user's, if there are any.
        tests: Those on every task, if they are wanted.
    """

    starts: list[Start]
    settings: dict[str, Any]
    parts: dict[str, str]
    defaults: dict[str, Any]
    unused: list[str] | None
    program: Program
    total: int
    keep_at: Sequence[int]
    callbacks: Callbacks | None
    tests: TaskTests | None


def make_plan(
    starts: list[Start],
    settings: dict[str, Any],
    config: Mapping[str, Any] | None,
    num_devices: int | None,
    cache_trace: bool,
    callbacks: Sequence[Callback],
    options: Options,
) -> Plan:
    """Describe the parts and trace the loop, which checks that they fit each other and memory."""
    first = starts[0]
    parts = describe_starts(starts)
    defaults = {"parts": part_defaults("agent", first.agent) | part_defaults("env", first.env)}
    unused = None
    if isinstance(config, RecipeSettings):
        defaults["config"] = config.defaults
        unused = config.unused

    identity = None
    if cache_trace and trace_cache.is_safe(settings.get("recipe")):
        identity = [_inside_loop(settings), _inside_loop(parts), str(first.key.dtype)]
    # The parts stay those of the whole environment, by which a report finds the run's method.
    program = Program(
        [start._replace(env=trained_in(start.env, options.only_task)) for start in starts],
        num_envs=settings["num_envs"],
        num_devices=optional_size("num_devices", num_devices),
        identity=identity,
        deterministic_ops=settings["deterministic_ops"],
        float32_matmul=settings["float32_matmul"],
    )
    calls = None
    if callbacks:
        every = options.callback_every or settings["log_every"]
        calls = Callbacks(callbacks, every, program.rollout_steps)
    return Plan(
        starts=starts,
        settings=settings,
        parts=parts,
        defaults=defaults,
        unused=unused,
        program=program,
        total=round_up(settings["steps"], program.rollout_steps),
        keep_at=options.keep_at or (),
        callbacks=calls,
        tests=TaskTests(starts, seeds_of(settings), program, options)
        if options.eval_every
        else None,
    )


def _inside_loop(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if name not in _OUTSIDE_LOOP}


def trained_in(env: AbstractEnvironment, only_task: int | None) -> AbstractEnvironment:
    """The environment, or with `only_task` that task of it alone."""
    if only_task is None:
        return env
    tasks = env.held_tasks()
    return tasks[as_size("only_task", only_task, low=0, high=len(tasks) - 1)]
