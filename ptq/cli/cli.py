"""The command line of a recipe. It imports no part, so that help and refusals come quickly."""

import contextlib
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import ptq
from ptq._core.deferred import jax
from ptq._core.errors import ArgumentError, ConfigError, RunError
from ptq._core.fields import field_defaults
from ptq._core.text import printable
from ptq.cli.config import RecipeConfig, RunConfig
from ptq.cli.fields import flag
from ptq.cli.flags import asks_for_help, read_flags, read_selectors
from ptq.cli.settings import from_file, make_config, settings_of, stored_only, with_file
from ptq.store import files, outputs
from ptq.store.folder import RunFolder, refuse_changes
from ptq.store.format import binding_settings, read_config
from ptq.store.source import split_source
from ptq.system import caches, hosts, machine
from ptq.system.signals import fatal_interrupt

C = TypeVar("C", bound=RecipeConfig)

# These choose the defaults, or the stored run whose settings take their place.
_SELECTORS = ("preset", "agent", "config", "out", "resume", "fork", "seed")
_SELECTORS += ("distributed", "coordinator", "num_processes", "process_id")


@contextlib.contextmanager
def exit_on_error(args: Sequence[str] | None = None) -> Iterator[None]:
    """End with one line and an exit status, in place of a traceback.

    With no `args`, the command is the whole process, and Ctrl-C ends it without delay.
    """
    try:
        with fatal_interrupt() if args is None else contextlib.nullcontext():
            yield
    except (ConfigError, RunError, OSError) as error:
        message = error.for_command_line() if isinstance(error, ArgumentError) else str(error)
        print("error:", *message.splitlines(), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, ConfigError) else 1) from None
    except MemoryError as error:
        print(f"error: these settings need more memory than there is ({error})", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def parse(cls: type[C], recipe: str, args: Sequence[str] | None = None) -> C:
    """The settings: flags over the `--config` file, over a stored run's own, over the preset."""
    args = sys.argv[1:] if args is None else args
    if asks_for_help(args):
        _exit_with_help(cls, recipe, args)
    machine.tune_xla()  # Here, because checking the settings may start a device.
    selected = _selected(cls, recipe, args)
    beneath = field_defaults(cls) | cls.defaults(selected)

    _join_processes(selected)
    folder = RunFolder((beneath | selected)["out"])
    stored = hosts.lead(lambda: folder.inspect((beneath | selected)["resume"]))
    if stored:
        if stored["config"].get("recipe") != recipe:
            raise ConfigError(f"cannot resume: {folder.path} is not a run of {recipe}")
        # A flag that is newer than the run had its default.
        own = from_file(cls, recipe, stored["config"], folder.path / "config.json")
        beneath = field_defaults(cls) | own
    elif selected.get("fork"):
        beneath = field_defaults(cls) | _parents_settings(cls, recipe, selected)

    flags, _ = read_flags(cls, recipe, args, base=beneath | selected)
    chosen = selected | flags
    if stored:
        refuse_changes(binding_settings(folder.path, beneath), stored_only(chosen), flag)
    config = make_config(cls, beneath | chosen)
    if isinstance(config, RunConfig):
        machine.add_cpu_devices(config.num_seeds, config.num_devices)
    config.check()
    if config.print_config:
        print(json.dumps(settings_of(config, recipe), indent=2))
        raise SystemExit(0)
    return config


def parse_alone(cls: type[C], args: Sequence[str]) -> C:
    """As `parse`, with no look at a run folder and no change to the process."""
    selected = _selected(cls, None, args)
    base = field_defaults(cls) | cls.defaults(selected) | selected
    flags, _ = read_flags(cls, "NAME", args, base)
    config = make_config(cls, base | flags)
    config.check()
    return config


def experiment(config: C, recipe: str, work: Callable[[C, Path], dict[str, Any]]) -> Path:
    """Give `work` a run folder, and store the summary that it returns.

    This is for experiments that take seconds and so keep no checkpoints: a resume repeats them.
    """
    caches.use_compilation_cache()
    folder = RunFolder(config.out)
    with folder.claim(config.resume):
        folder.write_config(settings_of(config, recipe), {}, jax.devices()[0])
        with outputs.replacing(folder.path) as draft:
            summary = work(config, draft)
        files.write_json(folder.path / "summary.json", summary)
    print(printable(f"Results and figures: {folder.path}"))
    return folder.path


def print_report(runs: Sequence[str | Path], out: Path, **options: Any) -> None:
    """Write a report, and print its table. The options are those of `write_report`."""
    RunFolder(out).require_writable()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print("warning:", message, file=sys.stderr)
        table = ptq.analysis.write_report(*runs, out=out, **options)
    print(printable(f"{table}\nFigures and tables: {out}"))


def _selected(cls: type[RecipeConfig], recipe: str | None, args: Sequence[str]) -> dict[str, Any]:
    """The flags that decide the other flags' defaults, over the settings of `--config`."""
    return with_file(cls, recipe, read_selectors(cls, {*_SELECTORS, *cls.selectors}, args))


def _exit_with_help(cls: type[RecipeConfig], recipe: str, args: Sequence[str]) -> None:
    base = field_defaults(cls)
    with contextlib.suppress(ConfigError):  # A user who has got a flag wrong still gets the help.
        base |= cls.defaults({})
        selected = _selected(cls, None, args)
        base = field_defaults(cls) | cls.defaults(selected) | selected
    read_flags(cls, recipe, args, base)


def _parents_settings(cls: type, recipe: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """What a fork takes from the run that it goes on from."""
    folder, _ = split_source(chosen["fork"], chosen.get("seed"))
    stored = hosts.lead(lambda: read_config(folder)["config"])
    if stored.get("recipe") != recipe:
        raise ConfigError(f"cannot fork: {folder} is not a run of {recipe}")
    settings = from_file(cls, recipe, stored, folder / "config.json")
    for name in ("preset", "agent"):  # Each stands for many settings, and the parent's would stay.
        if name in chosen and name in settings and chosen[name] != settings[name]:
            raise ConfigError(
                f"a fork can change only real-valued hyperparameters, and {flag(name)} was "
                f"{settings[name]} and is now {chosen[name]}"
            )
    return settings | {"init_from": None, "keep_at": None}


def _join_processes(chosen: Mapping[str, Any]) -> None:
    coordinator = chosen.get("coordinator")
    num_processes = chosen.get("num_processes")
    process_id = chosen.get("process_id")
    if coordinator is not None and not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise ConfigError(f"--coordinator must be HOST:PORT, got {coordinator!r}")
    by_hand = any(value is not None for value in (coordinator, num_processes, process_id))
    if by_hand or chosen.get("distributed"):
        hosts.join(coordinator, num_processes, process_id)
