"""Which recipes there are."""

import pkgutil

from ptq import recipes


def recipe_names() -> list[str]:
    return [m.name for m in pkgutil.iter_modules(recipes.__path__) if not m.name.startswith("_")]
