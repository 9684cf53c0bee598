"""`python -m ptq` lists the recipes."""

import importlib
import pkgutil

from ptq import recipes

if __name__ == "__main__":
    print("Recipes (each takes --help):")
    for recipe in pkgutil.iter_modules(recipes.__path__):
        if not recipe.name.startswith("_"):
            module = importlib.import_module(f"ptq.recipes.{recipe.name}")
            print(f"  python -m {module.__name__}\n      {(module.__doc__ or '').splitlines()[0]}")
