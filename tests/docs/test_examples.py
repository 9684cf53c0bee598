"""The scripts in `recipes/examples/`, and the examples in the manual and the docstrings."""

import ast
import functools
import importlib
import inspect
import re
import runpy
import shlex
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pooch
import pytest
from PIL import Image

import ptq
from ptq.catalog.table import markdown_table
from ptq.cli.flags import read_flags
from ptq.cli.registry import recipe_names
from ptq.recipes import evaluate, report
from ptq.run import loop
from ptq.run.train import train
from ptq.study.grid import read_study
from tests.catalog.tiny import CONFIGS
from tests.compat import listing
from tests.toys import rows

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "recipes" / "examples"
# In the manual's order, since later pages read the runs of earlier ones.
NAVIGATION = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
PAGES = [ROOT / "README.md", *(ROOT / "docs" / name for name in NAVIGATION)]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(url, **options):
        pytest.fail(f"an example would download {url}")

    monkeypatch.setattr(pooch, "retrieve", refuse)


@pytest.fixture
def script(monkeypatch):
    def run(name, line):
        monkeypatch.setattr(sys, "argv", [name, *line.split()])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def blocks(text, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.M | re.S)
    return [textwrap.dedent(block) for block in found]


def run_block(block, source, names):
    exec(compile(block, source, "exec", dont_inherit=True), names)


def trace_only(agent, env, *, num_envs=1, **options):
    """In place of `ptq.train`: raises whatever a rollout would, and compiles nothing."""

    def one_rollout(key):
        return loop.rollout(loop.initial_state(agent, env, num_envs, key), env)

    inspect.signature(train).bind(agent, env, **options)
    eqx.filter_eval_shape(one_rollout, jax.random.key(0))
    return SimpleNamespace(agent=agent, summary={"mean_return": None})


def test_a_transient_of_ones_own(script):
    script("custom_transient.py", "--steps 640 --out run")
    (metrics,) = rows(Path("run/metrics.csv"))
    assert metrics["step"] == 640
    assert metrics["weight_norm"] > 0
    assert metrics["q_transient"] > 0


def test_a_transient_with_traces_of_ones_own(script):
    script("custom_traces.py", "--steps 640 --out run")
    (metrics,) = rows(Path("run/metrics.csv"))
    assert metrics["q_transient"] > 0  # The weights start at 0, and only `learn` moves them.


def test_a_replay_column_of_ones_own(script):
    script("custom_replay.py", "--steps 640 --out run")
    (metrics,) = rows(Path("run/metrics.csv"))
    assert metrics["loss"] > 0  # The permanent starts at 0, as does a column that is not written.


def test_a_recurrent_permanent_of_ones_own(script, capsys):
    script("custom_recurrent.py", "--steps 128 --out run")
    (metrics,) = rows(Path("run/metrics.csv"))
    assert metrics["step"] == 128
    assert metrics["loss"] > 0
    printed = float(re.search(r"Greedy return: (\S+)", capsys.readouterr().out)[1])
    assert -1 <= printed <= 1  # The task's only reward is +1 or −1.


def test_an_agent_of_ones_own_is_evaluated_through_its_act(script, capsys):
    script("custom_act.py", "")
    returns = dict(re.findall(r"act=(\w+): (\S+)", capsys.readouterr().out))
    assert float(returns["own"]) == 1.0
    assert abs(float(returns["preferences"])) < 0.3


def test_an_environment_and_tokenizer_of_ones_own_learn_and_are_compared(script, capsys):
    ptq.envs.check(importlib.import_module("custom_environment").Room((0, 0)))
    jobs = read_study(ROOT / "recipes/examples/custom_environment.toml", {})[0]
    labels = [f"PTQ-Memory, rho={rho}" for rho in (0.5, 0.85, 1.0)]
    assert [job.settings["label"] for job in jobs] == [*labels, "PQN"]

    script("custom_environment.py", "--steps 2000 --out runs/memory")
    script("custom_environment.py", "--steps 8000 --out runs/memory --resume")
    assert sum(row["return"] for row in rows(Path("runs/memory/episodes.csv"))[-50:]) > 0.7 * 50
    script("custom_environment.py", "--steps 2000 --out runs/pqn --agent pqn")
    capsys.readouterr()
    report.main(["runs"])
    assert re.search(r"\| ptq-memory .*\n\| pqn ", capsys.readouterr().out)


def test_the_manuals_python_runs(monkeypatch):
    """Each page is one program, and later pages read earlier runs.

    Training is cut short, or only traced if it leaves no folder. `benchmarks/readme_sample.py`
    checks that the README's agent learns.
    """
    results = []

    @functools.wraps(train)
    def briefly(agent, env, *, steps, **options):
        if "out" not in options:
            return trace_only(agent, env, steps=steps, **options)
        results.append(train(agent, env, steps=min(steps, 640), **options))
        return results[-1]

    monkeypatch.setattr(ptq, "train", briefly)
    for page in PAGES:
        names = {"__name__": __name__}
        # An included script is from recipes/examples/, and has a test of its own.
        text = re.sub(r"<!-- include:.*?<!-- end -->", "", page.read_text("utf-8"), flags=re.S)
        for block in blocks(text, "python"):
            run_block(block, str(page), names)
    assert set(PAGES[1:]) == set(ROOT.glob("docs/*.md"))
    assert len(results) >= 2
    assert all(result.summary["episodes"] for result in results)

    evaluate.main(["runs/mine", "--episodes", "1", "--gif", "a.gif", "--gif-steps", "3"])
    with Image.open("a.gif") as gif:
        assert gif.n_frames > 1


def docstring_examples():
    """The example of each public name, with those of the members that the reference shows."""
    members = listing.documented()
    examples = {}
    for name, value in listing.public_names().items():
        shown = [getattr(value, member, None) for member in members.get(name, ())]
        text = "\n".join(each.__doc__ or "" for each in [value, *shown])
        examples[name] = "".join(blocks(text, "python"))
    return examples


# Examples that need the reader's own files, a download, or much computing. Only their syntax and
# their public names are checked.
NOT_RUN = {
    "ptq.analysis.write_report",
    "ptq.data.load_images",
    "ptq.envs.ImageMDP",
    "ptq.recipes.start",
    "ptq.sweep",
}
RECIPE_IMPORTS = """
from dataclasses import dataclass
from typing import Annotated
from ptq.recipes import *
"""
# What an example takes for granted, where that differs from the others.
PRELUDES = {
    "ptq.Adapting": "env = ptq.envs.CraftaxClassic()",
    "ptq.RewardRegimes": "env = ptq.envs.CraftaxClassic()",
    "ptq.Things": "env = ptq.envs.CraftaxClassic()",
    "ptq.History": "env = ptq.envs.CraftaxClassic()",
    "ptq.Optimizer": "network = agent.permanent; obs = obs[None]",
    "ptq.recipes.AgentSpec": RECIPE_IMPORTS,
    "ptq.recipes.Bounds": RECIPE_IMPORTS,
    "ptq.recipes.parse": "from ptq.recipes import craftax_online",
}


def test_the_docstrings_examples_run(monkeypatch):
    """An example may take for granted the usual imports, `env`, `obs`, `key` and `agent`."""
    monkeypatch.setattr(ptq, "train", trace_only)
    env = ptq.envs.maze()
    key = jax.random.key(0)
    _, obs = env.reset(key)
    features = ptq.ColumnFeatures(range(env.obs_size))
    agent = ptq.PTQ(
        permanent=ptq.LinearPermanent(features, env.num_actions),
        transient=ptq.LinearTransient(features, env.num_actions),
        consolidation=ptq.DecayOnly(period=2, decay=1.0),
        transient_lr=0.1,
    )
    imports = {"eqx": eqx, "jax": jax, "jnp": jnp, "np": np, "optax": optax, "ptq": ptq}
    given = imports | {"__name__": __name__, "env": env, "obs": obs, "key": key, "agent": agent}

    examples = docstring_examples()
    assert all(examples[name] for name in [*NOT_RUN, *PRELUDES])
    failures = []
    for name, example in examples.items():
        if name in NOT_RUN:
            ast.parse(example)
            assert set(re.findall(r"\bptq\.[\w.]+", example)) <= examples.keys(), name
            continue
        try:
            run_block(f"{PRELUDES.get(name, '')}\n{example}", name, dict(given))
        except Exception as error:
            failures.append(f"{name}: {error!r}")
    assert not failures, "\n".join(failures)


def test_the_manuals_commands_have_known_flags_and_files():
    texts = {page: page.read_text("utf-8") for page in PAGES}
    fenced = "".join(block for text in texts.values() for block in blocks(text, "sh"))
    commands = re.findall(r"-m ptq\.recipes\.(\w+)([^#\n]*)", fenced.replace("\\\n", " "))
    assert len(commands) > 15
    for name, line in commands:
        assert name in recipe_names()
        config = importlib.import_module(f"ptq.recipes.{name}").Config
        if hasattr(config, "presets"):
            ptq.recipes.parse(config, shlex.split(line))
        else:
            read_flags(config, name, shlex.split(line), operands=True)
    for page, text in texts.items():
        for path in re.findall(r"(?<![\w/])(?:recipes|benchmarks|tests|ptq)/[\w/]+\.\w+", text):
            assert (ROOT / path).is_file(), f"{page.name}: {path}"


@pytest.mark.parametrize("family", CONFIGS)
def test_the_manuals_table_of_agents_is_the_generated_one(family):
    page = (ROOT / "docs" / ("ptq.md" if family == "discrete" else "gem.md")).read_text("utf-8")
    assert f"\n\n{markdown_table(CONFIGS[family].agent_specs().values())}\n\n" in page


@pytest.mark.parametrize("readme", ["README.md", "benchmarks/README.md"])
def test_a_readmes_links_lead_somewhere(readme):
    """The manual's build checks its own links, but does not read these two pages."""
    page = ROOT / readme
    links = re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text("utf-8"))
    assert links
    for path, anchor in links:
        target = page.parent / path
        assert target.is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            plain = [re.sub(r"[^\w -]", "", heading).lower() for heading in headings]
            assert anchor in [heading.replace(" ", "-") for heading in plain], f"{path}#{anchor}"
