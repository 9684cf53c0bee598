"""Prints what users may rely on: `python -m tests.compat.listing > tests/compat/public.txt`."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import equinox as eqx

import ptq
from ptq.cli.config import flag
from ptq.recipes._shared.names import recipe_names

REFERENCE = Path(__file__).parents[2] / "docs" / "api"


def public_names():
    packages = ptq, ptq.analysis, ptq.data, ptq.envs, ptq.recipes, ptq.theory
    found = {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}
    return {name: value for name, value in sorted(found.items()) if not inspect.ismodule(value)}


def documented():
    """The names in the API reference, each with the members that it shows."""
    text = "".join(page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md"))
    entries = re.findall(r"^::: (\S+)(?:\n +options: \{members: \[(.*)\]\})?", text, re.M)
    return {name: re.findall(r"\w+", members) for name, members in entries}


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def extends(new, old):
    """Whatever was written against the line `old` works with the line `new`."""
    if " stores " in old:
        return f"{new} ".startswith(f"{old} ")
    name, bracket, _ = old.partition("(")
    if not bracket or not new.startswith(f"{name}("):
        return new == old
    old_placed, old_named = _arguments(old)
    new_placed, new_named = _arguments(new)
    added = [*new_placed[len(old_placed) :], *(new_named - old_named)]
    kept = new_placed[: len(old_placed)] == old_placed and old_named <= new_named
    return kept and all("=" in argument or argument.startswith("*") for argument in added)


def _arguments(line):
    """Those that can be given by place, in order, and the others."""
    inside = line.partition("(")[2].removesuffix(")")
    words = re.split(r", (?![^()]*\))", inside) if inside else []
    cut = next((i for i, word in enumerate(words) if word.startswith("*")), len(words))
    return words[:cut], set(words[cut:]) - {"*"}


def lines():
    members = documented()
    for name, value in public_names().items():
        if not inspect.isclass(value):
            yield name + signature(value)
            continue
        if issubclass(value, tuple):
            yield name + signature(value)
        elif issubclass(value, (Exception, ptq.recipes.RunConfig)) or ".Abstract" in name:
            yield f"{name}: {value.__mro__[1].__name__}"
        else:
            yield name + signature(value.__init__)
        if issubclass(value, eqx.Module) and (fields := dataclasses.fields(value)):
            yield f"{name} stores {' '.join(field.name for field in fields)}"
        for member in members.get(name, ()):
            declared = any(member in inspect.get_annotations(base) for base in value.__mro__)
            found = None if declared else getattr(value, member)
            yield f"{name}.{member}{signature(found) if inspect.isroutine(found) else ''}"
    for name in recipe_names():
        recipe = importlib.import_module(f"ptq.recipes.{name}")
        for function in sorted(set(recipe.__all__) - {"Config"}):
            yield f"{recipe.__name__}.{function}{signature(getattr(recipe, function))}"
        for preset in getattr(recipe.Config, "presets", ()):
            yield f"{name} --preset {preset}"
        for field in sorted(dataclasses.fields(recipe.Config), key=lambda field: field.name):
            yield f"{name} {flag(field.name)}={field.default}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
