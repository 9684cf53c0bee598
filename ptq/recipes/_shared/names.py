"""Which recipes there are."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType

from ptq import recipes


def recipe_names() -> list[str]:
    modules = pkgutil.iter_modules(recipes.__path__)
    return [module.name for module in modules if not module.name.startswith("_")]


def load_recipe(name: str) -> ModuleType:
    return importlib.import_module(f"ptq.recipes.{name}")


def recipe_loaders() -> dict[str, Callable[[], ModuleType]]:
    """For each recipe, a function that imports it."""
    return {name: functools.partial(load_recipe, name) for name in recipe_names()}
