"""The scripts in `recipes/`, and the examples in the manual."""

import functools
import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image

import ptq
from ptq.cli.flags import read_flags
from ptq.cli.grid import read_study
from ptq.recipes import evaluate, report
from ptq.recipes._shared.names import recipe_names
from tests.toys import rows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "recipes")


@pytest.fixture
def script(monkeypatch):
    def run(name, line):
        monkeypatch.setattr(sys, "argv", [name, *line.split()])
        runpy.run_path(str(ROOT / "recipes" / name), run_name="__main__")

    return run


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_a_transient_of_ones_own(script):
    script("custom_transient.py", "--steps 640 --out run")
    (metrics,) = rows(Path("run/metrics.csv"))
    assert metrics["step"] == 640 and metrics["weight_norm"] > 0 and metrics["q_transient"] > 0


def test_an_environment_and_tokenizer_of_ones_own_learn_and_are_compared(script, capsys):
    ptq.envs.check(importlib.import_module("custom_environment").Room((0, 0)))
    jobs = read_study(ROOT / "recipes/examples/custom_environment.toml", [])[0]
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
    """Each page is one program, and later pages read the README's run. Training is cut short."""
    train, results = ptq.train, []

    @functools.wraps(train)
    def briefly(*args, steps, **options):
        results.append(train(*args, steps=min(steps, 1280), **options))
        return results[-1]

    monkeypatch.setattr(ptq, "train", briefly)
    for page in PAGES:
        names = {"__name__": __name__}
        for block in blocks(page, "python"):
            if not block.startswith("--8<--"):  # A script from recipes/, tested above.
                exec(compile(block, str(page), "exec", dont_inherit=True), names)
    assert len(results) >= 2 and all(result.summary["episodes"] for result in results)

    evaluate.main(["runs/mine", "--episodes", "1", "--gif", "a.gif", "--gif-steps", "3"])
    with Image.open("a.gif") as gif:
        assert gif.n_frames > 1


def test_the_manuals_commands_have_known_flags_and_files(monkeypatch):
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    commands = re.findall(r"-m ptq\.recipes\.(\w+)([^#\n]*)", text)
    assert len(commands) > 20
    for name, line in commands:
        assert name in recipe_names()
        config = importlib.import_module(f"ptq.recipes.{name}").Config
        chosen, _ = read_flags(config, name, shlex.split(line), operands=True)
        if hasattr(config, "presets"):
            config(**config.defaults(chosen) | chosen).check()
    for page in PAGES:
        for path in re.findall(
            r"(?<![\w/])(?:recipes|benchmarks)/[a-z0-9_/]+\.\w+", page.read_text("utf-8")
        ):
            assert (ROOT / path).is_file(), f"{page.name}: {path}"
