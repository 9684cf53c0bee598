"""Importing Craftax without the libraries that only its drawing code uses."""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

# Craftax imports each as `import package.module as name`. They take most of its import's time.
_DRAWING = (("matplotlib", "pyplot"), ("imageio", "v3"))


class _Postponed(types.ModuleType):
    """Stands for a module in `sys.modules`, and imports it when an attribute is asked for."""

    def __getattr__(self, name: str) -> Any:
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def drawing_postponed() -> Iterator[None]:
    """A module that is imported while this is open gets its drawing libraries on first use."""
    for package, module in _DRAWING:
        if package not in sys.modules:
            parent = _Postponed(package)
            child = _Postponed(f"{package}.{module}")
            setattr(parent, module, child)
            sys.modules.update({parent.__name__: parent, child.__name__: child})
    try:
        yield
    finally:
        _withdraw()


def _withdraw() -> None:
    for package, module in _DRAWING:
        for name in (package, f"{package}.{module}"):
            if isinstance(sys.modules.get(name), _Postponed):
                del sys.modules[name]
