"""Arrays to and from an Orbax folder, at any path.

Orbax globs a path without escaping it, and removes `..` without following links. TensorStore
refuses some names. So both are only ever shown a resolved path of plain characters.
"""

import contextlib
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import numpy as np

from ptq._core.arrays import Arrays
from ptq.system import hosts
from ptq.system.progress import notice

_PLAIN = re.compile(r"[\w /.,=+@~()-]+")
_INDEX = "manifest.ocdbt"
_OWN_STORE = "ocdbt.process_0"  # Where a process writes, before Orbax indexes it in `state`.
_LONGEST_CAUSE = 300  # In characters.


def write(path: Path, arrays: Arrays) -> None:
    """Save in a new folder, whose parent exists. The arrays must not change meanwhile."""
    import orbax.checkpoint as orbax  # Slow to import.

    context = orbax.v1.Context()
    context.memory.deepcopy_host_arrays = False
    with _plainly_named(path.parent) as parent, _failing_quietly(), context:
        if hosts.count() == 1:
            orbax.v1.save(str(parent / path.name), arrays)  # pyright: ignore[reportArgumentType]
        else:
            _write_alone(parent / path.name, arrays)


def _write_alone(path: Path, arrays: Arrays) -> None:
    """Save from the leader only, through Orbax's older interface.

    `orbax.v1.save` waits for every process, whatever it is told.
    """
    import orbax.checkpoint as orbax

    alone = orbax.options.MultiprocessingOptions(active_processes={0})
    without_copies = orbax.type_handlers.create_type_handler_registry(
        (np.ndarray, orbax.type_handlers.NumpyHandler(deepcopy_host_arrays=False))
    )
    tree_handler = orbax.PyTreeCheckpointHandler(
        multiprocessing_options=alone, type_handler_registry=without_copies
    )
    registry = orbax.handlers.DefaultCheckpointHandlerRegistry()
    registry.add("state", orbax.args.PyTreeSave, tree_handler)
    handler = orbax.CompositeCheckpointHandler(
        composite_options=orbax.CompositeOptions(multiprocessing_options=alone),
        handler_registry=registry,
    )
    with orbax.Checkpointer(handler, multiprocessing_options=alone) as writer:
        content = orbax.args.Composite(state=orbax.args.PyTreeSave(arrays))
        writer.save(path, content)


def read(path: Path, blanks: Arrays) -> Arrays:
    """The arrays that have these names, shapes and types."""
    from orbax.checkpoint import v1 as ocp  # Slow to import.

    context = ocp.Context()
    if hosts.count() > 1:  # By default Orbax waits for every process.
        context.multiprocessing.active_processes = {0}
    indexed = (path / "state" / _INDEX).exists()
    view = _plainly_named(path) if indexed else _with_index(path)
    with view as readable, context:
        return ocp.load(str(readable), blanks)  # pyright: ignore[reportReturnType]


def cause(error: Exception) -> str:
    """Why a read or a write failed, in one line."""
    # TensorStore puts the system's error last, after many paths.
    found = re.search(r"os_error_code='(\d+)'", str(error))
    if found:
        return os.strerror(int(found[1]))
    lines = str(error).splitlines()
    if not lines:
        return type(error).__name__
    return lines[0][:_LONGEST_CAUSE]


def _is_plain(folder: Path) -> bool:
    text = folder.as_posix().removeprefix(folder.drive)
    # TensorStore keeps that ending for its own lock files.
    return _PLAIN.fullmatch(text) is not None and ".__lock" not in text


@contextlib.contextmanager
def _scratch() -> Generator[Path]:
    """A temporary folder with a plain path. The usual place may itself be in a project's folder."""
    usual = Path(tempfile.gettempdir()).resolve()
    parent = usual if _is_plain(usual) else Path("/tmp")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Generator[Path]:
    """The folder's own path, or a temporary link to it."""
    folder = folder.resolve()
    if _is_plain(folder):
        yield folder
        return
    with _scratch() as scratch:
        link = scratch / "link"
        link.symlink_to(folder, target_is_directory=True)
        yield link


@contextlib.contextmanager
def _with_index(path: Path) -> Generator[Path]:
    """A view of a checkpoint that Orbax, misled by its path, left without an index.

    The one process's own store holds every array, and so can stand in for the whole.
    """
    path = path.resolve()
    store = path / "state" / _OWN_STORE
    if not store.exists():
        store = _stray_store(path)
        notice(f"The arrays of {path} are read from {store}, where no checksum covers them")
    with _scratch() as view:
        (view / "state").mkdir()
        for entry in path.iterdir():
            if entry.is_file():
                (view / entry.name).symlink_to(entry)
        (view / "state" / "_METADATA").symlink_to(path / "state" / "_METADATA")
        for entry in store.iterdir():
            (view / "state" / entry.name).symlink_to(entry)
        yield view


def _stray_store(path: Path) -> Path:
    """Where the arrays went if the path had `..` after a link. Orbax noted that path."""
    note = (path / "commit_success.txt").read_text(encoding="utf-8")
    given = note.partition("successful to ")[2]
    store = Path(f"{os.path.normpath(given)}.orbax-checkpoint-tmp", "state", _OWN_STORE)
    if not store.exists():
        raise FileNotFoundError(f"its arrays were written to {store}, which is gone")
    return store


@contextlib.contextmanager
def _failing_quietly() -> Generator[None]:
    """A failed write raises once. Orbax and TensorStore would also print it for every array."""

    def is_below_error(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    hook = sys.unraisablehook
    logger = logging.getLogger("absl")
    sys.unraisablehook = lambda _: None
    logger.addFilter(is_below_error)
    try:
        yield
    except Exception:
        time.sleep(1)  # The other arrays' writes are still under way, and cannot be waited for.
        raise
    finally:
        sys.unraisablehook = hook
        logger.removeFilter(is_below_error)
