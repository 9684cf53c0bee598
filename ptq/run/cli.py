"""From a command line to a finished run."""

import contextlib
import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
import tyro
from jaxtyping import PRNGKeyArray

from ptq._errors import ConfigError, RunError
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run import files, machine
from ptq.run.config import RecipeConfig, RunConfig, convert, flag, read_file, unknown
from ptq.run.folder import RunFolder, refuse_changes
from ptq.run.train import RunResult, train

C = TypeVar("C", bound=RecipeConfig)
R = TypeVar("R", bound=RunConfig)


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
    chosen = convert(cls, _flags(cls, recipe, sys.argv[1:] if args is None else args), None)
    if path := chosen.get("config"):
        chosen = _from_file(cls, recipe, read_file(path), path) | chosen
    config = cls(**cls.defaults(chosen) | chosen)
    folder = RunFolder(config.out)
    if stored := folder.inspect(config.resume):
        if stored["config"].get("recipe") != recipe:
            raise ConfigError(f"cannot resume: {folder.path} is not a run of {recipe}")
        earlier = _from_file(cls, recipe, stored["config"], folder.path / "config.json")
        refuse_changes(earlier, chosen, flag)
        config = cls(**earlier | chosen)
    config.check()
    return config


def run(
    config: R,
    recipe: str,
    build: Callable[[R, PRNGKeyArray], tuple[AbstractAgent, AbstractEnvironment]],
) -> RunResult:
    """Build the agent and the environment, if they fit in memory, and train."""
    shapes = eqx.filter_eval_shape(lambda: build(config, jax.random.key(0)))
    machine.require_memory(dict(zip(("agent", "env"), shapes, strict=True)), jax.devices()[0])
    machine.use_compilation_cache()
    build_key, run_key = jax.random.split(jax.random.key(config.seed))
    return train(
        *build(config, build_key),
        steps=config.steps,
        num_envs=config.num_envs,
        key=run_key,
        seed=config.seed,
        out=config.out,
        resume=config.resume,
        checkpoint_every=config.checkpoint_every,
        keep_checkpoints=config.keep_checkpoints,
        log_every=config.log_every,
        config=_settings(config, recipe),
        cache_trace=True,
    )


def experiment(config: C, recipe: str, work: Callable[[C, Path], dict[str, Any]]) -> Path:
    """Give `work` a run folder, and store the summary that it returns.

    This is for experiments that take seconds and so keep no checkpoints: a resume repeats them.
    """
    machine.use_compilation_cache()
    folder = RunFolder(config.out)
    with folder.claim(config.resume):
        folder.write_config(_settings(config, recipe), {}, jax.devices()[0])
        files.write_json(folder.path / "summary.json", work(config, folder.path))
    print("Results and figures:", folder.path)
    return folder.path


def _settings(config: RecipeConfig, recipe: str) -> dict[str, Any]:
    place = "config", "out", "resume"  # These say where a run is, not what it is.
    return {"recipe": recipe} | {k: v for k, v in vars(config).items() if k not in place}


def _from_file(cls: type[C], recipe: str, raw: dict[str, Any], path: Path) -> dict[str, Any]:
    if raw.get("recipe", recipe) != recipe:
        raise ConfigError(f"{path} is for the recipe {raw['recipe']}, not {recipe}")
    return convert(cls, {name: value for name, value in raw.items() if name != "recipe"}, path)


def _flags(cls: type[C], recipe: str, args: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, as text, to be checked like a file's values."""
    given = _names_given(cls, args)
    registry = tyro.constructors.ConstructorRegistry()

    @registry.primitive_rule
    def _(info: tyro.constructors.PrimitiveTypeInfo) -> Any:
        if info.type is bool or dataclasses.is_dataclass(info.type):
            return None
        return tyro.constructors.PrimitiveConstructorSpec(
            nargs=1,
            metavar=_metavar(info.type),
            instance_from_str=lambda words: words[0],
            is_instance=lambda _: True,
            str_from_instance=lambda x: [",".join(map(str, x)) if isinstance(x, tuple) else str(x)],
        )

    parsed = tyro.cli(cls, args=args, prog=f"python -m ptq.recipes.{recipe}", registry=registry)
    return {name: getattr(parsed, name) for name in given}


def _names_given(cls: type[C], args: Sequence[str]) -> list[str]:
    """The fields that `args` set. A slip gets one line here, where tyro would draw a panel."""
    if {"-h", "--help"} & set(args):
        return []
    switches = [name for name, hint in typing.get_type_hints(cls).items() if hint is bool]
    fields = {flag(field.name): field.name for field in dataclasses.fields(cls)}
    fields |= {flag(f"no_{name}"): name for name in switches}
    given, words = [], iter(args)
    for word in words:
        name, equals, _ = word.replace("_", "-").partition("=")
        if name not in fields:
            raise unknown("flag", word.partition("=")[0], list(fields))
        if fields[name] in switches:
            if equals:
                raise ConfigError(f"{name} takes no value")
        elif not equals and next(words, "--").startswith("--"):
            raise ConfigError(f"{name} needs a value")
        given.append(fields[name])
    return given


def _metavar(hint: Any) -> str:
    options = typing.get_args(hint)
    if typing.get_origin(hint) is Literal:
        return "{" + ",".join(options) + "}"
    if typing.get_origin(hint) is tuple:
        return "A,B,..."
    return _metavar(options[0]) if options else getattr(hint, "__name__", "").upper()
