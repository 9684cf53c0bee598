"""`python -m ptq` lists the recipes."""

import importlib

from ptq.recipes._shared.names import recipe_names

if __name__ == "__main__":
    print("Recipes (each takes --help):")
    for name in recipe_names():
        module = importlib.import_module(f"ptq.recipes.{name}")
        print(f"  python -m {module.__name__}\n      {(module.__doc__ or '').splitlines()[0]}")
