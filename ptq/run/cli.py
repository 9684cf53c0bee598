"""From a command line to a finished run."""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from ptq._errors import ConfigError, RunError
from ptq._format import seeds_of
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run import files, hosts, machine
from ptq.run.config import (
    RecipeConfig,
    RunConfig,
    flag,
    from_file,
    read_file,
    settings_of,
)
from ptq.run.flags import read_flags
from ptq.run.folder import RunFolder, refuse_changes
from ptq.run.ledger import Summarize
from ptq.run.loggers import TensorBoardLogger, WandbLogger
from ptq.run.program import Start
from ptq.run.train import RunResult, train

C = TypeVar("C", bound=RecipeConfig)
R = TypeVar("R", bound=RunConfig)
Build = Callable[[R, PRNGKeyArray], tuple[AbstractAgent, AbstractEnvironment]]

_LOGGERS = {"tensorboard": TensorBoardLogger, "wandb": WandbLogger}


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """End with one line and an exit status, in place of a traceback."""
    try:
        yield
    except (ConfigError, RunError, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, ConfigError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def parse(cls: type[C], recipe: str, args: Sequence[str] | None = None) -> C:
    """The settings: flags over the `--config` file, over a resumed run's own, over the preset."""
    machine.tune_xla()  # Here, because checking the settings may start a device.
    chosen, _ = read_flags(cls, recipe, args)
    if path := chosen.get("config"):
        chosen = from_file(cls, recipe, read_file(path), path) | chosen
    config = cls(**cls.defaults(chosen) | chosen)
    _join(chosen)
    folder = RunFolder(config.out)
    if stored := hosts.lead(lambda: folder.inspect(config.resume)):
        if stored["config"].get("recipe") != recipe:
            raise ConfigError(f"cannot resume: {folder.path} is not a run of {recipe}")
        earlier = from_file(cls, recipe, stored["config"], folder.path / "config.json")
        refuse_changes(earlier, chosen, flag)
        config = cls(**earlier | chosen)
    if isinstance(config, RunConfig):
        machine.add_cpu_devices(config.num_seeds, config.num_devices)
    config.check()
    return config


def start_of(config: R, build: Build[R], seed: int) -> Start:
    """A seed's agent, environment and key. They do not depend on which seeds it runs beside."""
    build_key, run_key = jax.random.split(jax.random.key(seed))
    return Start(*build(dataclasses.replace(config, seed=seed, num_seeds=1), build_key), run_key)


def run(config: R, recipe: str, build: Build[R], summarize: Summarize | None = None) -> RunResult:
    """Build each seed's agent and environment, if they fit in memory, and train."""
    loggers = [_LOGGERS[name]() for name in dict.fromkeys(config.loggers or ())]
    shapes = eqx.filter_eval_shape(start_of, config, build, config.seed)
    machine.require_memory(shapes, jax.local_devices()[0], config.num_seeds)
    machine.use_compilation_cache()
    settings = settings_of(config, recipe)
    agents, envs, keys = zip(*(start_of(config, build, s) for s in seeds_of(settings)), strict=True)
    return train(
        agents,
        envs,
        steps=config.steps,
        num_envs=config.num_envs,
        key=keys,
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
        cache_trace=True,
    )


def experiment(config: C, recipe: str, work: Callable[[C, Path], dict[str, Any]]) -> Path:
    """Give `work` a run folder, and store the summary that it returns.

    This is for experiments that take seconds and so keep no checkpoints: a resume repeats them.
    """
    machine.use_compilation_cache()
    folder = RunFolder(config.out)
    with folder.claim(config.resume):
        folder.write_config(settings_of(config, recipe), {}, jax.devices()[0])
        files.write_json(folder.path / "summary.json", work(config, folder.path))
    print("Results and figures:", folder.path)
    return folder.path


def _join(chosen: dict[str, Any]) -> None:
    meeting = [chosen.get(name) for name in ("coordinator", "num_processes", "process_id")]
    if meeting[0] is not None and not re.fullmatch(r".+:\d{1,5}", meeting[0]):
        raise ConfigError(f"--coordinator must be HOST:PORT, got {meeting[0]!r}")
    if chosen.get("distributed") or meeting != [None] * 3:
        hosts.join(*meeting)
