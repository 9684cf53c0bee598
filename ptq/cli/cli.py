"""The command line of a recipe. It imports no part, so that help and refusals come quickly."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ptq._core.deferred import jax
from ptq._core.errors import ArgumentError, ConfigError, RunError
from ptq._core.fields import field_defaults
from ptq._core.text import printable
from ptq.cli.config import (
    LAUNCH,
    RecipeConfig,
    RunConfig,
    flag,
    from_file,
    read_file,
    settings_of,
)
from ptq.cli.flags import read_flags
from ptq.store import files
from ptq.store.folder import RunFolder, refuse_changes
from ptq.store.format import read_json
from ptq.system import caches, hosts, machine

C = TypeVar("C", bound=RecipeConfig)


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """End with one line and an exit status, in place of a traceback."""
    try:
        yield
    except (ConfigError, RunError, OSError) as error:
        message = error.for_command_line() if isinstance(error, ArgumentError) else str(error)
        print("error:", *message.splitlines(), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, ConfigError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def parse(cls: type[C], recipe: str, args: Sequence[str] | None = None) -> C:
    """The settings: flags over the `--config` file, over a resumed run's own, over the preset."""
    machine.tune_xla()  # Here, because checking the settings may start a device.
    chosen = _chosen(cls, recipe, args)
    config = cls(**cls.defaults(chosen) | chosen)
    _join(chosen)
    folder = RunFolder(config.out)
    if stored := hosts.lead(lambda: folder.inspect(config.resume)):
        if stored["config"].get("recipe") != recipe:
            raise ConfigError(f"cannot resume: {folder.path} is not a run of {recipe}")
        earlier = from_file(cls, recipe, stored["config"], folder.path / "config.json")
        # A flag that is newer than the run had its default.
        refuse_changes(field_defaults(cls) | earlier, _stored_only(chosen), flag)
        config = cls(**earlier | chosen)
    if isinstance(config, RunConfig):
        machine.add_cpu_devices(config.num_seeds, config.num_devices)
    config.check()
    return config


def parse_alone(cls: type[C], args: Sequence[str]) -> C:
    """As `parse`, with no look at a run folder and no change to the process."""
    chosen = _chosen(cls, None, args)
    config = cls(**cls.defaults(chosen) | chosen)
    config.check()
    return config


def _chosen(cls: type, recipe: str | None, args: Sequence[str] | None) -> dict[str, Any]:
    chosen, _ = read_flags(cls, recipe or "", args)
    if path := chosen.get("config"):
        chosen = from_file(cls, recipe, read_file(path), path) | chosen
        if path.suffix.lower() == ".json" and "format_version" in read_json(path):
            # A run's own file, in which a missing flag had its default and not a later preset's.
            chosen = _stored_only(field_defaults(cls)) | chosen
    return chosen


def experiment(config: C, recipe: str, work: Callable[[C, Path], dict[str, Any]]) -> Path:
    """Give `work` a run folder, and store the summary that it returns.

    This is for experiments that take seconds and so keep no checkpoints: a resume repeats them.
    """
    caches.use_compilation_cache()
    folder = RunFolder(config.out)
    with folder.claim(config.resume):
        folder.write_config(settings_of(config, recipe), {}, jax.devices()[0])
        files.write_json(folder.path / "summary.json", work(config, folder.path))
    print(printable(f"Results and figures: {folder.path}"))
    return folder.path


def _stored_only(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in LAUNCH}


def _join(chosen: dict[str, Any]) -> None:
    meeting = [chosen.get(name) for name in ("coordinator", "num_processes", "process_id")]
    if meeting[0] is not None and not re.fullmatch(r".+:\d{1,5}", meeting[0]):
        raise ConfigError(f"--coordinator must be HOST:PORT, got {meeting[0]!r}")
    if chosen.get("distributed") or meeting != [None] * 3:
        hosts.join(*meeting)
