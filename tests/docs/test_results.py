"""The tables and plots of the docs are those of the data beside the studies."""

import pytest

from benchmarks.results import redraw

REMEDY = "run python benchmarks/results/redraw.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The empty folder of studies of a project in `tmp_path`, which `redraw` then reads."""
    monkeypatch.setattr(redraw, "ROOT", tmp_path)
    studies = tmp_path / "recipes/studies"
    studies.mkdir(parents=True)
    return studies


@pytest.mark.parametrize(
    "page", redraw.pages(), ids=lambda page: str(page.relative_to(redraw.ROOT))
)
def test_a_page_agrees_with_the_data(page):
    assert page.read_text(encoding="utf-8") == redraw.redrawn(page), REMEDY
    assert [plot.path for plot in redraw.plots(page) if not plot.is_current] == [], REMEDY


def test_a_change_of_the_data_shows(tmp_path, folder):
    (folder / "a.seeds.csv").write_text("label,seed,score\nA,0,1\nA,1,2\nA,2,3\n")
    (folder / "a.curves.csv").write_text("label,seed,step 5,step 15\nA,0,1,2\n")
    page = tmp_path / "README.md"
    page.write_text(
        '<!-- table: study = "a", columns = {score = "Score"} -->\n<!-- end -->\n'
        '<!-- plot: study = "a", file = "a.png", title = "Return" -->\n<!-- end -->\n'
    )
    redraw.main()
    assert "| A | 2.00 (−0.48 to 4.48) |" in page.read_text(encoding="utf-8")
    (plot,) = redraw.plots(page)
    assert plot.is_current
    (folder / "a.curves.csv").write_text("label,seed,step 5,step 15\nA,0,1,3\n")
    assert not plot.is_current


def test_gaps_and_leads_by_hand(tmp_path, folder):
    returns = {"Low": (0, 1, 2), "Agent": (1, 3, 5), "High": (8, 9, 10)}
    lines = [f"{name},{seed},{x}" for name, row in returns.items() for seed, x in enumerate(row)]
    (folder / "a.seeds.csv").write_text("\n".join(["label,seed,lifetime_return", *lines]))
    page = tmp_path / "README.md"
    page.write_text(
        '<!-- gaps: studies = {A = "a"}, methods = ["Low", "Agent", "High"] -->\n<!-- end -->\n'
        '<!-- leads: studies = {A = "a"}, columns = {X = ["Agent", "Low"], Y = ["Agent", "B"]} -->'
        "\n<!-- end -->\n"
    )
    text = redraw.redrawn(page)
    assert "| 2.00 (−0.48 to 4.48) | 25% |" in text
    assert "| A | 2.00 (−0.48 to 4.48) | not run |" in text


def test_records_use_each_studys_own_figure(tmp_path, folder):
    scores = {"Low": (0, 1, 2), "Agent": (1, 3, 5)}
    lines = [f"{name},{seed},9,{x}" for name, row in scores.items() for seed, x in enumerate(row)]
    (folder / "a.seeds.csv").write_text("\n".join(["label,seed,lifetime_return,own", *lines]))
    page = tmp_path / "README.md"
    page.write_text(
        '<!-- records: methods = ["Low", "Agent"], studies = {A = ["a", "own", "about 4"]} -->\n'
        "<!-- end -->\n"
    )
    row = "| A | about 4 | 1.00 (−1.48 to 3.48) | 3.00 (−1.97 to 7.97) | 2.00 (−0.48 to 4.48) |"
    assert row in redraw.redrawn(page)
