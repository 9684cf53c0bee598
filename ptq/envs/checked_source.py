"""Whether another package's source is the one that ptq's shortcuts were checked against.

A version number cannot tell, since a researcher's edited checkout keeps it.
"""

import functools
import hashlib
import importlib.resources
from collections.abc import Iterator
from importlib.resources.abc import Traversable


@functools.cache
def source_digest(package: str) -> str:
    """A digest of a package's Python files, whatever their line ends."""
    digest = hashlib.sha256()
    for source in _sources(importlib.resources.files(package)):
        digest.update(b"\n".join(source.read_bytes().splitlines()))
    return digest.hexdigest()[:16]


def _sources(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py"):
            yield entry
