"""File operations that survive a kill or a power cut."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

# How a file system such as NFS or Lustre says that it does not offer something.
_NOT_OFFERED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK}
# Some have yet other ways to say that they do not sync a folder.
_NOT_OFFERED_FOR_FOLDERS = _NOT_OFFERED | {errno.EACCES, errno.EPERM, errno.EBADF}


def sync(path: Path) -> None:
    """Force a file, or a folder's list of entries, to disk."""
    is_folder = path.is_dir()
    if os.name == "nt" and is_folder:  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Any other error on a file means that its data may not have been stored.
        refusals = _NOT_OFFERED_FOR_FOLDERS if is_folder else _NOT_OFFERED
        if error.errno not in refusals:
            raise
        warnings.warn(
            f"this file system refuses fsync ({error.strerror}), so a power cut may lose the "
            "newest checkpoint",
            stacklevel=1,
        )
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold a lock file, or go on with a warning where there are no locks.

    Raises:
        filelock.Timeout: Another process held it for `timeout` seconds. By default, wait.
    """
    # The system drops this lock when its process dies. A soft one would outlive a killed job.
    lock = filelock.FileLock(path, timeout=timeout, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
        warnings.warn(
            f"this file system refuses locks ({error.strerror}), so nothing stops two processes "
            f"from writing in {path.parent} at once",
            stacklevel=1,
        )
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, content: Any) -> None:
    """Replace `path` in one step, so that it is never seen half written."""
    draft = _draft(path)
    draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    sync(draft)
    draft.replace(path)


def copy_over(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source` in one step."""
    draft = _draft(target)
    shutil.copyfile(source, draft)
    draft.replace(target)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unused(path: Path) -> Path:
    """`path`, or the first of `path-2`, `path-3`, ... that does not exist."""
    candidate = path
    number = 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")
    return candidate


def _draft(path: Path) -> Path:
    """A hidden name in the same folder, since only a rename within a file system is atomic."""
    return path.with_name(f".{path.name}.partial")
