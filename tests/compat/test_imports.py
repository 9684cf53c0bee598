"""Examples and benchmarks use only what a user may use."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import ptq
from ptq.cli.registry import recipe_names

ROOT = Path(__file__).parents[2]


def is_public(dotted):
    """Each step down through ptq's modules is to a recipe, or to a name in `__all__`."""
    value = ptq
    for name in dotted.split(".")[1:]:
        if not inspect.ismodule(value):
            return True
        if value is ptq.recipes and name in recipe_names():
            value = importlib.import_module(f"ptq.recipes.{name}")
        elif name in value.__all__:
            value = getattr(value, name)
        else:
            return False
    return True


def private_names(source):
    """The private names of ptq that the source imports, or reaches through what it imports."""
    nodes = list(ast.walk(ast.parse(source)))
    used = set()
    bound = {"ptq": "ptq"}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                used.add(alias.name)
                if alias.asname:
                    bound[alias.asname] = alias.name
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                used.add(f"{node.module}.{alias.name}")
                bound[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    for node in nodes:
        if isinstance(node, ast.Attribute):
            head, _, rest = ast.unparse(node).partition(".")
            if head in bound and re.fullmatch(r"[\w.]+", rest):  # Not what a call returns.
                used.add(f"{bound[head]}.{rest}")
    return {name for name in used if name.partition(".")[0] == "ptq" and not is_public(name)}


def test_no_benchmark_or_example_uses_a_private_name():
    found = {}
    for folder in ("benchmarks", "recipes"):
        for path in (ROOT / folder).rglob("*.py"):
            found[path.relative_to(ROOT).as_posix()] = private_names(path.read_text("utf-8"))
    assert "benchmarks/throughput.py" in found
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import ptq.run.loop",
        "from ptq._core.trees import replace",
        "from ptq.envs.gymnasium.adapter import BODIES",
        "from ptq.recipes import linear_control as recipe; recipe.problem",
        "import ptq; ptq.system.machine.tune_xla()",
    ],
)
def test_a_private_name_is_found(source):
    assert private_names(source)
