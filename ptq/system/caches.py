"""What ptq keeps on disk to save time. All of it can be made again, and each kind has a limit."""

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from ptq._core.deferred import compilation_cache, jax

LIMITS = {"xla": 2 * 2**30, "classifiers": 2**28}  # In bytes.
_DIGEST = re.compile(r"[0-9a-f]{16}")


class _Entry(NamedTuple):
    """A file of the cache. Entries sort by their last use."""

    last_used: float
    size: int
    path: Path


def cache_folder() -> Path | None:
    """ptq's cache folder, or `None` if that place cannot be written."""
    try:
        root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(root, "ptq")
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # RuntimeError: there is no home folder.
        return None
    if not os.access(folder, os.W_OK):
        return None
    _trim_once(folder)
    return folder


def use_compilation_cache() -> None:
    """Turn JAX's persistent cache on, in ptq's cache folder unless the user has placed it."""
    folder = cache_folder()
    if folder and jax.config.values["jax_compilation_cache_dir"] is None:
        compilation_cache.set_cache_dir(str(folder / "xla"))
        compilation_cache.reset_cache()  # JAX may have settled on having no cache.
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        # Building an agent compiles dozens of small programs, which add up to seconds.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def trim(folder: Path, limit: int) -> None:
    """Delete the files used longest ago, until the rest take at most `limit` bytes."""
    entries = []
    for path in folder.glob("*"):
        if not _DIGEST.search(path.name):  # Each entry is named by one, so this is a user's file.
            continue
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            last_used = max(status.st_atime, status.st_mtime)  # Some mounts record no reads.
            entries.append(_Entry(last_used=last_used, size=status.st_size, path=path))

    excess = sum(entry.size for entry in entries) - limit
    for entry in sorted(entries):
        if excess <= 0:
            return
        if entry.size == 0:  # An empty file is a lock, which another process may hold.
            continue
        with contextlib.suppress(OSError):
            entry.path.unlink()
        excess -= entry.size


@functools.lru_cache(maxsize=1)
def _trim_once(folder: Path) -> None:
    # JAX's own limit takes a lock for each entry, and lists the whole folder at each write.
    for name, limit in LIMITS.items():
        trim(folder / name, limit)
