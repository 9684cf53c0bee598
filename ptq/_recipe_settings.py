"""What ptq's own recipes know of the settings that a run stored."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ptq._errors import ConfigError


def with_recipe_sections(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A `config.json` with `defaults` and `unused`, if it lacks them and is of a recipe of ptq."""
    # By name, since reports lie below the recipes and need them only for such runs.
    names = importlib.import_module("ptq.recipes._names")
    settings = importlib.import_module("ptq.run.config")
    recipe = stored["config"].get("recipe")
    if "unused" in stored or recipe not in names.recipe_names():
        return dict(stored)
    cls = importlib.import_module(f"ptq.recipes.{recipe}").Config
    if not issubclass(cls, settings.RunConfig):
        return dict(stored)
    try:
        config = cls(**settings.from_file(cls, recipe, stored["config"], Path("config.json")))
    except ConfigError:  # A user's recipe that took the same name, and has other flags.
        return dict(stored)
    declared = importlib.import_module("ptq.run.declared")
    defaults = {"config": declared.flag_defaults(cls)}
    return {**stored, "defaults": defaults, "unused": sorted(declared.unused_flags(config))}
