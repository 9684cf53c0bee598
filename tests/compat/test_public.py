"""The names, signatures and flags that programs rely on."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import ptq
from ptq._core.extras import EXTRAS
from tests.compat import listing

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


def test_the_reference_shows_every_public_name_and_every_method_to_write():
    names, documented = listing.public_names(), listing.documented()
    assert documented.keys() == names.keys()
    for name, value in names.items():
        assert vars(value).get("__doc__") or value.__doc__, name
        if inspect.isabstract(value):
            assert value.__abstractmethods__ <= set(documented[name]), name


def test_an_extra_is_named_as_it_is_declared():
    declared = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text("utf-8"))
    for name, (requirement, _) in EXTRAS.items():
        assert declared["project"]["optional-dependencies"][name] == [requirement]


IMPORT = """
import contextlib, os, runpy, sys, warnings
import ptq
from ptq.cli.registry import recipe_names

for name in recipe_names():
    sys.argv = [name, "--help"]
    with contextlib.suppress(SystemExit), warnings.catch_warnings(action="ignore"):
        runpy.run_module(f"ptq.recipes.{name}", run_name="__main__", alter_sys=True)
assert "jax" not in sys.modules

import equinox, jax, optax
from jax._src import xla_bridge

os.environ.pop("XLA_FLAGS", None)
before = dict(os.environ), dict(jax.config.values)
from ptq import *
assert (dict(os.environ), dict(jax.config.values)) == before
assert not {"craftax", "gymnax", "gymnasium", "matplotlib", "orbax", "pandas"} & set(sys.modules)
assert not xla_bridge.backends_are_initialized()
"""


def test_help_needs_no_jax_and_importing_changes_nothing():
    result = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--num-seeds" in result.stdout


def test_the_loop_knows_agents_and_environments_only_by_their_abstract_classes():
    imported = set()
    for path in Path(ptq.__file__).with_name("run").glob("*.py"):
        if path.stem not in (
            "evaluate",
            "export",
            "film",
            "probes",
            "evaluations",
        ):  # Of trained agents.
            imported |= set(re.findall(r"ptq\.(?:agents|envs)\b[\w.]*", path.read_text("utf-8")))
    assert imported == {
        "ptq.agents.base",
        "ptq.envs.base",
        "ptq.envs.spares",
        "ptq.envs.statistics",
    }
