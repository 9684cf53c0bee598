"""`python -m ptq` lists the recipes."""

from ptq.cli.registry import load_recipe, recipe_names

if __name__ == "__main__":
    print("Recipes (each takes --help):")
    for name in recipe_names():
        module = load_recipe(name)
        summary = (module.__doc__ or "").splitlines()[0]
        print(f"  python -m {module.__name__}\n      {summary}")
