"""The recipes that come with ptq."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType

_PACKAGE = "ptq.recipes"


def recipe_names() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return [module.name for module in modules if not module.ispkg]


def load_recipe(name: str) -> ModuleType:
    return importlib.import_module(f"{_PACKAGE}.{name}")


def recipe_loaders() -> dict[str, Callable[[], ModuleType]]:
    """For each recipe, a function that imports it."""
    return {name: functools.partial(load_recipe, name) for name in recipe_names()}
