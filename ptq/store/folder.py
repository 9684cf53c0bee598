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

_PACKAGES = ("ptq", "jax", "jaxlib", "equinox", "optax", "orbax-checkpoint", "numpy")
_PACKAGES += ("craftax", "gymnax", "gymnasium", "continual-foragax")
_CONTENTS = ("config.json", "episodes.csv", "metrics.csv", "summary.json", "checkpoints")
_FLAGS = {"resume": "--resume", "out": "--out"}
# `Path` has made one slash of a URL's two. A scheme of one letter is a drive of Windows.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):([/\\]|$)")


class RunFolder:
    """A folder that holds one run, or is about to. `None` names a new one under `runs/`."""

    def __init__(self, path: str | Path | None) -> None:
        self._unnamed = path is None
        self.path = Path(path if path is not None else f"runs/{time.strftime('%Y%m%d-%H%M%S')}")
        self.path = Path(os.path.expanduser(self.path))  # Path's own method refuses "~draft".
        url = _URL.match(str(self.path))
        if url:
            raise ConfigError(
                f"{url[1]}://... is a URL, and ptq writes only to local folders: mount the bucket, "
                "or copy the results afterwards. For a folder of that name, give its absolute path"
            )

    @property
    def has_begun(self) -> bool:
        return not self._unnamed and any(self.path.glob("checkpoints/[0-9]*"))

    def require_writable(self) -> None:
        """Raise `ConfigError` unless the folder could be made and written in."""
        with self._writing():
            nearest = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
            tempfile.TemporaryFile(dir=nearest).close()

    def inspect(self, resume: bool) -> dict[str, Any] | None:
        """The stored `config.json`, if there is a run to resume. Nothing is changed.

        Raises:
            ConfigError: The folder is unwritable, in use, or holds a run that may not be resumed.
        """
        if resume and self._unnamed:
            raise ArgumentError("`resume=True` needs `out`, the folder to continue", **_FLAGS)
        self.require_writable()
        if self._unnamed:
            return None
        with self._lock() if (self.path / ".lock").exists() else contextlib.nullcontext():
            return self._stored(resume)

    @contextlib.contextmanager
    def claim(self, resume: bool) -> Iterator[dict[str, Any] | None]:
        """Create the folder and hold its lock. Yields what `inspect` returns."""
        with self._writing():
            if self._unnamed:
                self._make_new()
            self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            yield self._stored(resume)

    def write_config(
        self, config: Mapping[str, Any], parts: dict[str, str], device: Any, **sections: Any
    ) -> None:
        versions = {"python": platform.python_version()}
        for name in _PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        device = f"{device.platform}: {device.device_kind}"
        content = {
            "config": dict(config),
            "versions": versions,
            "device": device,
            **sections,
            "parts": parts,
        }
        with self._writing():
            files.write_json(
                self.path / "config.json", {"format_version": FORMAT_VERSION, **content}
            )

    def write_blueprint(self, content: Any) -> None:
        files.write_json(self.path / "blueprint.json", content)

    def set_aside(self, path: Path) -> Path:
        """Move something of the run's out of the way, and return its new place."""
        (self.path / "damaged").mkdir(exist_ok=True)
        return Path(shutil.move(path, files.unused(self.path / "damaged" / path.name)))

    def _stored(self, resume: bool) -> dict[str, Any] | None:
        present = [name for name in _CONTENTS if (self.path / name).exists()]
        if not present:
            return None
        if not resume:
            raise ArgumentError(
                f"{self.path} already holds a run ({present[0]}): "
                "pass `resume=True` to continue it, or choose another `out`",
                **_FLAGS,
            )
        return read_config(self.path)

    def _make_new(self) -> None:
        base = self.path
        while True:
            self.path = files.unused(base)
            with contextlib.suppress(FileExistsError):  # Another run took the name just now.
                return self.path.mkdir(parents=True)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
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


def refuse_changes(
    stored: Mapping[str, Any], now: Mapping[str, Any], label: Callable[[str], str] = str
) -> None:
    """Raise if a setting that both have differs, unless it is adjustable."""
    changes = [
        f"{label(name)} was {stored[name]} and is now {value}"
        for name, value in now.items()
        if name not in ADJUSTABLE and stored.get(name, value) != value
    ]
    if changes:
        more = f"; and {len(changes) - 3} more" if len(changes) > 3 else ""
        raise ConfigError(f"cannot resume with changed settings: {'; '.join(changes[:3])}{more}")
