"""Training as a recipe's settings say."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ptq._core.arrays import named_arrays, signatures
from ptq._core.errors import ConfigError
from ptq._core.fields import field_defaults
from ptq.agents.base import AbstractAgent
from ptq.cli.config import RunConfig
from ptq.cli.fields import flag, unused_flags
from ptq.cli.settings import flag_defaults, from_file, settings_of
from ptq.envs.base import AbstractEnvironment
from ptq.run.callbacks import Callback
from ptq.run.loggers import TensorBoardLogger, WandbLogger
from ptq.run.options import RecipeSettings, Summarize
from ptq.run.probes import Plasticity
from ptq.run.program import Start
from ptq.run.starts import make_start
from ptq.run.train import RunResult, train
from ptq.store.description import describe
from ptq.store.folder import RunFolder
from ptq.store.format import read_config
from ptq.store.identity import effective_parts
from ptq.store.source import split_source
from ptq.system import caches, hosts
from ptq.system.memory import require_memory
from ptq.system.placement import building_on, homes
from ptq.system.progress import notice

R = TypeVar("R", bound=RunConfig)
Build = Callable[[R, PRNGKeyArray], tuple[AbstractAgent, AbstractEnvironment]]

_LOGGERS = {"tensorboard": TensorBoardLogger, "wandb": WandbLogger}


def start_of(config: R, build: Build[R], seed: int) -> Start:
    """A seed's agent, environment and key. They do not depend on which seeds it runs beside."""
    build_key, run_key = jax.random.split(jax.random.key(seed))
    alone = dataclasses.replace(config, seed=seed, num_seeds=1)
    agent, env = build(alone, build_key)
    return make_start(agent, env, run_key)


def outline(config: R, build: Build[R], seed: int) -> Start:
    """A seed's `Start`, if possible with descriptions in place of its arrays."""
    make = functools.partial(start_of, config, build, seed)
    try:
        return eqx.filter_eval_shape(make)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return make()  # It looks at the values of arrays, as Foragax's constructor does.


def build_seeds(config: R, build: Build[R]) -> list[Start]:
    """Every seed's `Start`, built on the device that will train it, if they fit in memory."""
    devices = homes(config.num_seeds, config.num_devices)

    def require_all_to_fit(one_seed: Start) -> None:
        device = devices[0] or jax.local_devices()[0]
        require_memory(one_seed, device, copies=devices.count(devices[0]))

    def build_on_its_device(index: int) -> Start:
        with building_on(devices[index]):
            return start_of(config, build, config.seed + index)

    # A user's `build` is not traced: a package that it imports might keep the tracers.
    module = inspect.getmodule(getattr(build, "func", build))
    if getattr(module, "__package__", None) == "ptq.recipes":
        require_all_to_fit(outline(config, build, config.seed))
    try:
        first = build_on_its_device(0)
    except jax.errors.JaxRuntimeError as error:
        if "Out of memory" not in str(error):
            raise
        raise ConfigError(f"too large for memory: {error}") from error
    require_all_to_fit(first)
    return [first, *map(build_on_its_device, range(1, config.num_seeds))]


def run(
    config: R,
    recipe: str,
    build: Build[R],
    summarize: Summarize | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> RunResult:
    """Build each seed's agent and environment, if they fit in memory, and train."""
    loggers = [_LOGGERS[name]() for name in dict.fromkeys(config.loggers or ())]
    caches.use_compilation_cache()
    settings = RecipeSettings(
        settings_of(config, recipe),
        defaults=flag_defaults(type(config)),
        unused=sorted(unused_flags(config)),
    )
    starts = build_seeds(config, build)
    if config.fork is not None:
        hosts.lead(lambda: _refuse_rebuilt_arrays(config, recipe, build, starts[0]))
    idle = _changed_but_unused(config, build, starts[0])
    if idle and hosts.is_leader():
        verb = "has" if len(idle) == 1 else "have"
        notice(f"Note: {', '.join(map(flag, idle))} {verb} no effect with this agent and task")
    if progress and hosts.is_leader():
        _suggest_cpu_presets(config)
    return train(
        [start.agent for start in starts],
        [start.env for start in starts],
        steps=config.steps,
        num_envs=config.num_envs,
        key=[start.key for start in starts],
        seed=config.seed,
        num_devices=config.num_devices,
        out=config.out,
        resume=config.resume,
        init_from=config.init_from,
        checkpoint_every=config.checkpoint_every,
        keep_checkpoints=config.keep_checkpoints,
        log_every=config.log_every,
        loggers=loggers,
        config=settings,
        summarize=summarize,
        deterministic_ops=config.deterministic_ops,
        float32_matmul=config.float32_matmul,
        progress=progress,
        callbacks=[Plasticity(), *callbacks] if config.log_plasticity else callbacks,
        only_task=config.only_task,
        fork=config.fork,
        keep_at=config.keep_at or (),
        allow_inexact_resume=config.allow_inexact_resume,
        **_evaluation_options(config),
    )


def _suggest_cpu_presets(config: RunConfig) -> None:
    has_default_preset = config.preset == type(config).preset
    if config.cpu_presets and has_default_preset and jax.default_backend() == "cpu":
        presets = " or ".join(f"--preset {name}" for name in config.cpu_presets)
        notice(f"Note: the {config.preset} preset is sized for a GPU. On a CPU, try {presets}")


def _refuse_rebuilt_arrays(config: R, recipe: str, build: Build[R], built: Start) -> None:
    """A fork keeps its parent's arrays, so a flag that is worked into one would do nothing."""
    if config.fork is None or RunFolder(config.out).has_begun:
        return
    folder, _ = split_source(config.fork, config.seed)
    stored = read_config(folder)["config"]
    if stored.get("recipe") != recipe or stored["seed"] != config.seed:
        return  # `train` gives the reason for refusing it.
    cls = type(config)
    parent = cls(**from_file(cls, recipe, stored, folder / "config.json"))
    theirs = named_arrays(start_of(parent, build, config.seed).agent)
    ours = named_arrays(built.agent)
    if signatures(theirs) != signatures(ours):
        return  # `train` names the array whose shape has changed.
    for name, array in ours.items():
        if array.shape != () and not np.array_equal(array, theirs[name]):
            raise ConfigError(
                "a fork can change only real-valued hyperparameters, and these flags build "
                f"another agent.{name}"
            )


def _evaluation_options(config: RunConfig) -> dict[str, Any]:
    """Nothing unless evaluation is wanted, since a user's recipe may have such flags of its own."""
    names = ("eval_every", "eval_episodes", "eval_steps", "eval_epsilon")
    return {name: getattr(config, name) for name in names} if config.eval_every else {}


def _changed_but_unused(config: R, build: Build[R], built: Start) -> list[str]:
    """The unused flags that the user has changed.

    A user's own `build` may read one after all, so each is tried: its default must give the same
    parts.
    """
    cls = type(config)
    declared = field_defaults(cls)
    defaults = declared | cls.defaults(vars(config))
    idle = []
    for name in sorted(unused_flags(config)):
        if name not in defaults or getattr(config, name) == defaults[name]:
            continue
        if config.resume and name in declared and getattr(config, name) == declared[name]:
            continue  # The run may be older than the flag, and then nobody chose this value.
        with_default = dataclasses.replace(config, **{name: defaults[name]})
        try:
            plain = start_of(with_default, build, config.seed)
        except ConfigError:
            continue
        if _parts(plain) == _parts(built):
            idle.append(name)
    return idle


def build_alike(configs: Sequence[R], build: Build[R]) -> bool:
    """Whether all these settings give the same parts."""
    built = [_parts(start_of(config, build, config.seed)) for config in configs]
    return all(parts == built[0] for parts in built)


def _parts(start: Start) -> dict[str, str]:
    return effective_parts(describe("parts", (start.agent, start.env)))
