"""Writing a set of files into a folder that may hold a user's own.

A hidden list of checksums says which files ptq wrote there. Only those, while they are unchanged,
are ever replaced or deleted.
"""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ptq.store import files
from ptq.system.progress import notice

_RECORD = ".written-by-ptq.json"


@contextlib.contextmanager
def replacing(folder: Path, remove_stale: bool = False) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `folder` when the block ends.

    A user's file that has one of their names moves to `folder/replaced/`. With `remove_stale`,
    files that an earlier call wrote and this one does not are deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        drafts = sorted(Path(scratch).iterdir())
        own = _unchanged(folder)
        for draft in drafts:
            if draft.name not in own:
                keep_aside(folder / draft.name, unless_like=draft)
        if remove_stale:
            for name in own:
                (folder / name).unlink()
            own = {}
        own |= {draft.name: files.sha256(draft) for draft in drafts}
        files.write_json(folder / _RECORD, own)
        for draft in drafts:
            draft.replace(folder / draft.name)


def keep_aside(path: Path, unless_like: Path | None = None) -> None:
    """Move what is at `path` into `replaced/` beside it, unless another file has its bytes."""
    if not path.exists():
        return
    if unless_like and path.is_file() and files.sha256(path) == files.sha256(unless_like):
        return
    aside = path.parent / "replaced"
    aside.mkdir(exist_ok=True)
    target = shutil.move(path, files.unused(aside / path.name))
    notice(f"Moved {path} to {target}, since ptq has no record of writing it")


def _unchanged(folder: Path) -> dict[str, str]:
    """The checksums of the files that are as ptq wrote them, by name."""
    try:
        recorded = dict(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}
    return {
        path.name: recorded[path.name]
        for path in folder.iterdir()
        if path.name in recorded and path.is_file() and files.sha256(path) == recorded[path.name]
    }
