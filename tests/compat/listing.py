"""The public names, and those that the API reference shows."""

import inspect
import re
from pathlib import Path

import ptq

REFERENCE = Path(__file__).parents[2] / "docs" / "api"


def public_names():
    packages = ptq, ptq.analysis, ptq.data, ptq.envs, ptq.recipes, ptq.theory
    found = {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}
    return {name: value for name, value in sorted(found.items()) if not inspect.ismodule(value)}


def documented():
    """The names in the API reference, each with the members that it shows."""
    text = "".join(page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md"))
    entries = re.findall(r"^::: (\S+)(?:\n +options: \{members: \[([^]]*)\])?", text, re.M)
    return {name: re.findall(r"\w+", members) for name, members in entries}
