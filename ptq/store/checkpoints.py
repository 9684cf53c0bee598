"""Orbax checkpoints that appear whole or not at all, and are verified before they are read.

Orbax alone loads a flipped bit without complaint, casts a changed type, and takes an empty folder
for a checkpoint. So each one also gets a manifest of its arrays and checksums of its files.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptq._core.arrays import Arrays, blank, digest, first_difference, signatures
from ptq._core.errors import ConfigError, RunError
from ptq.store import files, format_1, orbax_io

_MANIFEST = "manifest.json"
_CHECKSUMS = "SHA256SUMS"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose checksums hold.

    Attributes:
        path: Its folder.
        step: The step of the run at which it was saved.
        arrays: The signature of each array, by name.
        notes: What was saved beside the arrays.
        stored_names: The name on disk of each array that an older format named otherwise.
    """

    path: Path
    step: int
    arrays: dict[str, str]
    notes: dict[str, Any]
    stored_names: dict[str, str] = field(default_factory=dict)

    def upgraded(self, parts: Mapping[str, str]) -> "Checkpoint":
        """The checkpoint with its arrays' present names, given the `parts` of its run."""
        names = format_1.present_names(self.arrays, parts)
        arrays = {names[stored]: text for stored, text in self.arrays.items()}
        stored_names = {name: stored for stored, name in names.items() if name != stored}
        return replace(self, arrays=arrays, stored_names=stored_names)

    @property
    def rollout_steps(self) -> int:
        """The steps in one of the run's rollouts, or 1 if that was not noted."""
        return self.notes.get("rollout_steps", 1)

    def load(self, wanted: Arrays | None = None) -> Arrays:
        """The arrays, on the host. They must be exactly those `wanted`, if that is given."""
        if wanted is not None:
            self.require_same(wanted, doing="resume")
        on_disk = {name: self.stored_names.get(name, name) for name in self.arrays}
        blanks = {on_disk[name]: blank(text) for name, text in self.arrays.items()}
        try:
            loaded = orbax_io.read(self.path, _without_empty(blanks))
        except Exception as error:  # Orbax and TensorStore raise many types.
            raise ConfigError(f"{self.path} cannot be read: {orbax_io.cause(error)}") from error
        arrays = blanks | {name: np.asarray(array) for name, array in loaded.items()}
        return {name: arrays[stored] for name, stored in on_disk.items()}

    def require_same(self, wanted: Arrays, doing: str) -> None:
        """Refuse unless the arrays have exactly these names, types and shapes."""
        difference = first_difference(theirs=self.arrays, ours=signatures(wanted))
        if difference:
            name, stored, now = difference
            raise ConfigError(
                f"cannot {doing}: {name} is {stored} in {self.path}, but {now} in this run"
            )


class Checkpoints:
    """The `checkpoints` folder of a run. The caller holds the run's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._scratch = self.root / ".partial"
        self._has_read_back = False

    def save(
        self,
        step: int,
        arrays: Arrays,
        copies: Iterable[Path],
        notes: dict[str, Any],
        sizes: Mapping[Path, int] | None = None,
    ) -> None:
        """Store arrays, copies of some files, and notes that JSON can hold.

        The arrays are stored whole and with no sharding, so any devices can load them. The first
        save is read back, so that a place which loses arrays stops the run before it has begun.
        Files that may grow meanwhile are copied up to their `sizes`.
        """
        draft = Checkpoint(
            path=self._scratch / str(step), step=step, arrays=signatures(arrays), notes=notes
        )
        try:
            self._clear_scratch()
            self._scratch.mkdir(parents=True)
            on_host = {name: np.asarray(array) for name, array in arrays.items()}
            orbax_io.write(draft.path, _without_empty(on_host))
            if not self._has_read_back:
                if digest(draft.load()) != digest(arrays):
                    raise RunError("other arrays were read back than were written")
                self._has_read_back = True
            for path in copies:
                shutil.copyfile(path, draft.path / path.name)
            for path, size in (sizes or {}).items():
                os.truncate(draft.path / path.name, size)
            manifest = {"step": step, "arrays": draft.arrays, "notes": notes}
            files.write_json(draft.path / _MANIFEST, manifest)
            _seal(draft.path)
            draft.path.rename(self.root / str(step))  # The one step in which it appears.
            files.sync(self.root)
        except Exception as error:  # Orbax and TensorStore report a full disk under many types.
            cause = orbax_io.cause(error)
            raise RunError(f"could not save step {step} in {self.root}: {cause}") from error
        finally:
            self._clear_scratch()

    def prune(self, keep: int, spared: Collection[int] = ()) -> None:
        """Delete all but the newest `keep`, the `spared` steps, and any with a user's file."""
        for path in self._newest_first()[keep:]:
            if int(path.name) in spared or not _holds_only_listed(path):
                continue
            path.rename(self._scratch)  # So that a kill leaves no half-deleted checkpoint.
            self._clear_scratch()

    def newest_sound(self) -> tuple[Checkpoint | None, dict[Path, str]]:
        """The newest sound checkpoint, and the faults of those after it. Nothing is changed.

        Raises:
            ConfigError: There are checkpoints, but none is sound.
        """
        damaged: dict[Path, str] = {}
        for path in self._newest_first():
            fault = _fault(path)
            if fault is not None:
                damaged[path] = fault
                continue
            checkpoint = _open(path)
            if checkpoint.step == int(path.name):
                return checkpoint, damaged
            damaged[path] = f"it holds step {checkpoint.step}"
        if damaged:
            faults = "; ".join(f"{path.name}: {fault}" for path, fault in damaged.items())
            raise ConfigError(
                f"every checkpoint in {self.root} is damaged ({faults}); nothing was changed"
            )
        return None, damaged

    def at(self, step: int) -> Checkpoint:
        """The checkpoint of that step, or of the end of the rollout that the step is in."""
        paths = self._newest_first()[::-1]
        path = next((path for path in paths if int(path.name) >= step), None)
        if path is not None:
            fault = _fault(path)
            if fault is None:
                checkpoint = _open(path)
                if step <= checkpoint.step < step + checkpoint.rollout_steps:
                    return checkpoint
            elif int(path.name) == step:
                raise ConfigError(f"the checkpoint {path} is damaged ({fault})")
        steps = ", ".join(path.name for path in paths) or "none"
        raise ConfigError(
            f"{self.root} has no sound checkpoint of step {step}; it has {steps}. A run keeps "
            "those that --keep-at names"
        )

    def _newest_first(self) -> list[Path]:
        paths = [path for path in self.root.glob("[0-9]*") if path.name.isdecimal()]
        return sorted(paths, key=lambda path: int(path.name), reverse=True)

    def _clear_scratch(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


def _without_empty(arrays: Arrays) -> Arrays:
    """Orbax refuses an array with no entries. The manifest says all there is to say of one."""
    return {name: array for name, array in arrays.items() if array.size > 0}


def _open(path: Path) -> Checkpoint:
    manifest = json.loads((path / _MANIFEST).read_bytes())
    return Checkpoint(
        path=path, step=manifest["step"], arrays=manifest["arrays"], notes=manifest["notes"]
    )


def _closing_line(listing: bytes) -> bytes:
    """The list of checksums ends with its own, so that a cut or changed list is noticed."""
    return f"# {hashlib.sha256(listing).hexdigest()}\n".encode()


def _seal(folder: Path) -> None:
    """List each file's checksum as `sha256sum` would, and force everything to disk."""
    paths = sorted(folder.rglob("*"))
    lines = []
    for path in paths:
        if path.is_file():
            lines.append(f"{files.sha256(path)}  {path.relative_to(folder).as_posix()}\n")
    listing = "".join(lines).encode()
    (folder / _CHECKSUMS).write_bytes(listing + _closing_line(listing))

    for path in paths:
        files.sync(path)
    files.sync(folder / _CHECKSUMS)
    files.sync(folder)


def _holds_only_listed(folder: Path) -> bool:
    try:
        lines = (folder / _CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return False
    listed = {line.partition("  ")[2] for line in lines} | {_CHECKSUMS}
    present = (path for path in folder.rglob("*") if not path.is_dir())
    return all(path.relative_to(folder).as_posix() in listed for path in present)


def _fault(folder: Path) -> str | None:
    """What is wrong with a checkpoint's files, if anything."""
    try:
        lines = (folder / _CHECKSUMS).read_bytes().splitlines(keepends=True)
    except OSError as error:
        return f"{_CHECKSUMS} cannot be read: {error.strerror}"
    entries = lines[:-1]
    if not entries or lines[-1] != _closing_line(b"".join(entries)):
        return f"{_CHECKSUMS} is corrupt"

    for entry in entries:
        checksum, name = entry.decode().rstrip("\n").split("  ", 1)
        try:
            if files.sha256(folder / name) != checksum:
                return f"{name} fails its checksum"
        except OSError as error:
            return f"{name} cannot be read: {error.strerror}"
    return None
