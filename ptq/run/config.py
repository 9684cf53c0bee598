"""The old home of `ptq.cli.config`, which users' recipes had to import. Use `ptq.recipes`."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module("ptq.cli.config"), name)
