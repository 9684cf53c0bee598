"""The tutorial notebook, in a real kernel."""

import copy
import json
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "recipes" / "examples" / "tutorial.ipynb"


def shown(cell, kind):
    return "".join(output.get("data", {}).get(kind, "") for output in cell.outputs)


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


def test_the_tutorial_runs_draws_itself_and_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    build, train, memory, fork, report = [c for c in notebook.cells if c.cell_type == "code"]
    again = [copy.deepcopy(build), copy.deepcopy(train)]
    notebook.cells += again
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(notebook, timeout=600, resources=resources).execute()

    assert "\r100%|" in printed(train) and "Warning" not in printed(train)
    assert "32,000 steps" in shown(train, "text/html") and "image/png" in shown(train, "text/html")
    assert "value_1" in shown(memory, "text/html")
    assert "transient_lr from 0.5 to 0.05" in printed(fork)
    assert "| Slower |" in shown(report, "text/markdown")
    assert shown(report, "text/markdown").count("image/png") == 2
    assert (tmp_path / "runs/notebook-report/consolidation.png").exists()

    assert "Resuming at step 32,000" in printed(again[1])
    digest = json.loads((tmp_path / "runs/notebook/a/summary.json").read_text())["state_digest"]
    assert digest in shown(train, "text/plain") and digest in shown(again[1], "text/plain")
