"""The plan of a run: all that is decided and checked before its folder is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from ptq._core.arrays import from_named_arrays, named_arrays
from ptq._core.checks import as_size
from ptq._core.integers import round_up
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run import notices
from ptq.run.callbacks import Callbacks
from ptq.run.evaluations import Evaluator
from ptq.run.options import Options, RecipeSettings
from ptq.run.program import Program, Start
from ptq.run.starts import describe_starts, make_starts
from ptq.store.description import part_defaults
from ptq.store.folder import RunFolder
from ptq.store.format import read_config, seeds_of
from ptq.store.retained import as_stored
from ptq.store.source import split_source
from ptq.store.weights import with_weights
from ptq.system import caches, hosts


@dataclass(frozen=True)
class Plan:
    """A checked run. Making one changes nothing on disk but the caches.

    Attributes:
        options: The arguments of `train`.
        folder: Where the run goes.
        starts: Each seed's agent as built, its environment and its key.
        first_agents: The agents of step 0, which have the weights of `init_from` if it is given.
        settings: The `config` section of `config.json`.
        parts: The `parts` section.
        defaults: The `defaults` section, by which a later version compares this run with its own.
        program: The loop, not yet compiled.
        total: The last step: `steps`, rounded up to whole rollouts.
        callbacks: The user's callbacks, if there are any.
        evaluator: Evaluates on every task, if `eval_every` is given.
    """

    options: Options
    folder: RunFolder
    starts: list[Start]
    first_agents: list[AbstractAgent]
    settings: dict[str, Any]
    parts: dict[str, str]
    defaults: dict[str, Any]
    program: Program
    total: int
    callbacks: Callbacks | None
    evaluator: Evaluator | None


def make_plan(options: Options) -> Plan:
    """Describe the parts and trace the loop, which checks that they fit each other and memory."""
    starts = make_starts(options.agent, options.env, options.key, options.seed, options.num_seeds)
    settings = options.settings(num_seeds=len(starts))
    folder = RunFolder(options.out)
    earlier = hosts.lead(lambda: folder.inspect(options.resume) or _parent_config(options))
    starts = [
        Start(as_stored(start.agent, earlier), as_stored(start.env, earlier), start.key)
        for start in starts
    ]
    first_agents = _first_agents(starts, options, folder)

    parts = describe_starts(starts)
    agent, env, _ = starts[0]
    defaults = {"parts": part_defaults("agent", agent) | part_defaults("env", env)}
    if isinstance(options.config, RecipeSettings):
        defaults["config"] = options.config.defaults
    keeps_its_length = earlier is not None and earlier["config"].get("steps") == options.steps
    if options.fork is not None or not keeps_its_length:
        notices.refuse_spent_rates(parts, options.steps)

    caches.use_compilation_cache()
    # `parts` describes the whole environment, by which a report finds the run's method.
    program = Program(
        [start._replace(env=trained_in(start.env, options.only_task)) for start in starts],
        num_envs=options.num_envs,
        num_devices=options.num_devices,
        deterministic_ops=settings["deterministic_ops"],
        float32_matmul=settings["float32_matmul"],
    )
    callbacks = None
    if options.callbacks:
        every = options.callback_every or options.log_every
        callbacks = Callbacks(options.callbacks, every, program.rollout_steps)
    evaluator = None
    if options.eval_every:
        evaluator = Evaluator(starts, seeds_of(settings), program, options)
    return Plan(
        options=options,
        folder=folder,
        starts=starts,
        first_agents=first_agents,
        settings=settings,
        parts=parts,
        defaults=defaults,
        program=program,
        total=round_up(options.steps, program.rollout_steps),
        callbacks=callbacks,
        evaluator=evaluator,
    )


def trained_in(env: AbstractEnvironment, only_task: int | None) -> AbstractEnvironment:
    """The environment, or with `only_task` that task of it alone."""
    if only_task is None:
        return env
    tasks = env.held_tasks()
    return tasks[as_size("only_task", only_task, low=0, high=len(tasks) - 1)]


def _parent_config(options: Options) -> dict[str, Any] | None:
    if options.fork is None:
        return None
    parent, _ = split_source(options.fork, options.seed)
    return read_config(parent)


def _first_agents(
    starts: Sequence[Start], options: Options, folder: RunFolder
) -> list[AbstractAgent]:
    agents = [start.agent for start in starts]
    source = options.init_from
    # A run that has begun no longer needs its source, which may be gone by then.
    if source is None or hosts.lead(lambda: folder.has_begun):
        return agents

    def read_weights() -> None:
        nonlocal agents  # `lead` could not return them, since JSON does not hold arrays.
        agents = with_weights(agents, source, options.seed)

    hosts.lead(read_weights)
    if hosts.count() == 1:
        return agents
    arrays = hosts.broadcast(jax.device_get(named_arrays(agents)))
    return from_named_arrays(agents, jax.device_put(arrays))
