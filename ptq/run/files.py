"""File operations that survive a kill or a power cut."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any


def sync(path: Path) -> None:
    """Force a file, or a folder's list of entries, to disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, content: Any) -> None:
    """Replace `path` in one step, so that it is never seen half written."""
    draft = _draft(path)
    draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    sync(draft)
    draft.replace(path)


def copy_over(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source` in one step."""
    shutil.copyfile(source, _draft(target))
    _draft(target).replace(target)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unused(path: Path) -> Path:
    """`path`, or the first of `path-2`, `path-3`, ... that does not exist."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")
    return candidate


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")
