"""The run folder: who may write to it, and what it was started with."""

import contextlib
import importlib.metadata
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from ptq._core.errors import ArgumentError, ConfigError
from ptq.store import files
from ptq.store.format import ADJUSTABLE, FORMAT_VERSION, read_config
from ptq.store.outputs import keep_aside

# The packages whose versions a run records, if they are installed.
_PACKAGES = (
    "ptq",
    "jax",
    "jaxlib",
    "equinox",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "craftax",
    "gymnax",
    "gymnasium",
    "continual-foragax",
)
# A folder with any of these holds a run.
_CONTENTS = ("config.json", "episodes.csv", "metrics.csv", "summary.json", "checkpoints")
_OTHER_FILES = ("blueprint.json", "learning_curve.png", "tokens.json", "tuning.json")
_MOST_CHANGES_SHOWN = 3
# `Path` has made one slash of a URL's two. A scheme of one letter is a drive of Windows.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):([/\\]|$)")


class RunFolder:
    """A folder that holds one run, or is about to. `None` names a new one under `runs/`."""

    def __init__(self, path: str | Path | None) -> None:
        self._unnamed = path is None
        if path is None:
            path = f"runs/{time.strftime('%Y%m%d-%H%M%S')}"
        self.path = Path(os.path.expanduser(Path(path)))  # Path's own method refuses "~draft".
        url = _URL.match(str(self.path))
        if url:
            raise ConfigError(
                f"{url[1]}://... is a URL, and ptq writes only to local folders: mount the bucket, "
                "or copy the results afterwards. For a folder of that name, give its absolute path"
            )

    @property
    def has_begun(self) -> bool:
        """Whether the folder holds a checkpoint."""
        return not self._unnamed and any(self.path.glob("checkpoints/[0-9]*"))

    def require_writable(self) -> None:
        """Raise `ConfigError` unless the folder could be made and written in."""
        with self._writing():
            candidates = [self.path, *self.path.absolute().parents]
            nearest = next(folder for folder in candidates if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()

    def inspect(self, resume: bool) -> dict[str, Any] | None:
        """The stored `config.json`, if there is a run to resume. Nothing is changed.

        Raises:
            ConfigError: The folder is unwritable, in use, or holds a run that may not be resumed.
        """
        if resume and self._unnamed:
            raise _refusal("`resume=True` needs `out`, the folder to continue")
        self.require_writable()
        if self._unnamed:
            return None
        if not (self.path / ".lock").exists():  # Taking the lock would create its file.
            return self._stored(resume)
        with self._lock():
            return self._stored(resume)

    @contextlib.contextmanager
    def claim(self, resume: bool) -> Iterator[dict[str, Any] | None]:
        """Create the folder and hold its lock. Yields what `inspect` returns."""
        with self._writing():
            if self._unnamed:
                self._make_new()
            self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            stored = self._stored(resume)
            if stored is None:  # No run is here yet, so files with these names are somebody's own.
                for name in _OTHER_FILES:
                    keep_aside(self.path / name)
            yield stored

    def write_config(
        self, config: Mapping[str, Any], parts: dict[str, str], device: Any, **sections: Any
    ) -> None:
        """Write `config.json`.

        Args:
            config: The run's settings.
            parts: The description of its agent and environment.
            device: The device that it runs on.
            sections: More entries for the top level of the file.
        """
        content = {
            "format_version": FORMAT_VERSION,
            "config": dict(config),
            "versions": _versions(),
            "device": f"{device.platform}: {device.device_kind}",
        }
        content |= sections
        content["parts"] = parts  # Last, since it is by far the longest.
        with self._writing():
            files.write_json(self.path / "config.json", content)

    def write_blueprint(self, content: Any) -> None:
        files.write_json(self.path / "blueprint.json", content)

    def set_aside(self, path: Path) -> Path:
        """Move something of the run's out of the way, and return its new place."""
        damaged = self.path / "damaged"
        damaged.mkdir(exist_ok=True)
        target = files.unused(damaged / path.name)
        return Path(shutil.move(path, target))

    def _stored(self, resume: bool) -> dict[str, Any] | None:
        present = [name for name in _CONTENTS if (self.path / name).exists()]
        if not present:
            return None
        if not resume:
            raise _refusal(
                f"{self.path} already holds a run ({present[0]}): "
                "pass `resume=True` to continue it, or choose another `out`"
            )
        return read_config(self.path)

    def _make_new(self) -> None:
        """Create a folder that no other run has, with a number after its name if need be."""
        base = self.path
        while True:
            self.path = files.unused(base)
            with contextlib.suppress(FileExistsError):  # Another run took the name just now.
                self.path.mkdir(parents=True)
                return

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        # Through a stack, so that only errors in taking the lock are reworded, not the caller's.
        with contextlib.ExitStack() as stack:
            with self._writing():
                try:
                    stack.enter_context(files.locked(self.path / ".lock", timeout=1))
                except filelock.Timeout:
                    raise ConfigError(
                        f"{self.path} is in use: another process holds its lock"
                    ) from None
            yield

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"cannot write to {self.path}: {error.strerror}") from error


def require_writable_file(path: Path) -> None:
    """Raise `ConfigError` now, and not after the work, if a result could not be written there."""
    RunFolder(path.parent).require_writable()
    if path.is_dir():
        raise ConfigError(f"cannot write {path}: it is a folder")


def refuse_changes(
    stored: Mapping[str, Any], now: Mapping[str, Any], label: Callable[[str], str] = str
) -> None:
    """Raise if a setting that both have differs, unless it is adjustable.

    Args:
        stored: The settings that the run was started with.
        now: The settings that it is to be resumed with.
        label: How the message spells the name of a setting.
    """
    changes = []
    for name, value in now.items():
        if name in stored and name not in ADJUSTABLE and stored[name] != value:
            changes.append(f"{label(name)} was {stored[name]} and is now {value}")
    if not changes:
        return
    shown = changes[:_MOST_CHANGES_SHOWN]
    if len(changes) > _MOST_CHANGES_SHOWN:
        shown.append(f"and {len(changes) - _MOST_CHANGES_SHOWN} more")
    raise ConfigError(f"cannot resume with changed settings: {'; '.join(shown)}")


def _refusal(message: str) -> ArgumentError:
    return ArgumentError(message, resume="--resume", out="--out")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
