"""Traced programs kept on disk. JAX's own cache saves compiling, but not tracing and lowering,
which for Craftax take twice as long as loading the compiled code.

A traced program holds whatever its functions close over, such as the values inside an optax
schedule, and no key can list those for a user's code. So only ptq's own commands use this cache:
there, the source files and the settings decide everything.

An entry is used only while every Python file that was loaded when it was made is unchanged and
would still be the one imported. A stale or damaged entry is ignored and replaced. An entry
is a line with the checksum of the rest, a line of JSON that lists those files, and the program.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil


def is_safe(recipe: Any) -> bool:
    """This process is `python -m ptq.recipes.<recipe>`, and so runs no code of a user's."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    return spec is not None and spec.name == f"ptq.recipes.{recipe}"


def exported(
    folder: Path, identity: Any, export: Callable[[], jax.export.Exported]
) -> jax.export.Exported:
    """What `export()` returns, which the source code and `identity`, a JSON value, must decide."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    context = [identity, sys.executable, script, jax.config.values]
    key = json.dumps(context, sort_keys=True, default=str)
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    program = _read(path)
    if program is None:
        program = bytes(export().serialize())
        with contextlib.suppress(OSError):  # A run can do without its cache.
            _write(path, program)
    # A fresh program takes the same round trip, so that both compile to the same code.
    return jax.export.deserialize(bytearray(program))


def _read(path: Path) -> bytes | None:
    """The stored program, unless it is missing, damaged or stale."""
    try:
        checksum, body = path.read_bytes().split(b"\n", 1)
        if checksum != _checksum(body):
            return None
        header, program = body.split(b"\n", 1)
        stamps, origins = json.loads(header)
        if any(_stamp(file) != stamp for file, stamp in stamps.items()):
            return None
        if any(_origin(name) != origin for name, origin in origins.items()):
            return None
        return program
    except (OSError, ValueError):
        return None


def _write(path: Path, program: bytes) -> None:
    modules = dict(sys.modules)  # A copy, since looking for a module may import another.
    stamps = _stamps(modules)
    last_edit_ns = max(modified_ns for modified_ns, _ in stamps.values())
    started_ns = psutil.Process().create_time() * 1e9
    if last_edit_ns > started_ns:
        return  # A file was edited after it may have been imported.
    header = json.dumps([stamps, _origins(modules)]).encode()
    body = header + b"\n" + program
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_checksum(body) + b"\n" + body)


def _stamps(modules: dict[str, Any]) -> dict[str, list[int]]:
    """The stamp of each module's file."""
    stamps = {}
    for module in modules.values():
        # Not `module.__file__`, since asking a lazy module for an attribute would load it.
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and os.path.isfile(file):
            stamps[file] = _stamp(file)
    return stamps


def _origins(modules: dict[str, Any]) -> dict[str, str]:
    """Where each top-level module is found. A new file earlier on the path would change that."""
    origins = {}
    for name in modules:
        if "." in name or name.startswith("_"):
            continue
        origin = _origin(name)
        if origin:
            origins[name] = origin
    return origins


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _stamp(file: str) -> list[int]:
    """When a file was last changed, and its size. It is a list, as JSON gives it back."""
    status = os.stat(file)
    return [status.st_mtime_ns, status.st_size]


def _origin(name: str) -> str | None:
    """The file that `import name` loads."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module was made by hand.
        return None
    return spec.origin if spec and spec.has_location else None
