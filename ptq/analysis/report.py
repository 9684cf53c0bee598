"""A report on runs: learning curves, achievements, recovery, diagnostics and tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from ptq.analysis import contrasts, tables
from ptq.analysis.figures import report_figures
from ptq.analysis.latex import latex
from ptq.analysis.measures import default_target, measure
from ptq.analysis.notebook import ReportText
from ptq.analysis.runs import find_runs
from ptq.analysis.text import heading_of, markdown, report_text

if TYPE_CHECKING:
    from pandas import DataFrame

_IN_NOTEBOOKS = ("learning_curves", "transfer")


def load_results(
    *paths: str | Path, target: float | None = None, confidence: float = 0.95
) -> "DataFrame":
    """The report's table for the runs in or under these folders, with a row for each method."""
    import pandas as pd  # Slow to import.

    methods = measure(find_runs(paths))
    if target is None:
        target = default_target(methods)
    return pd.DataFrame(tables.summary_rows(methods, target=target, confidence=confidence))


def write_report(
    *paths: str | Path,
    out: str | Path,
    target: float | None = None,
    confidence: float = 0.95,
    score: str | None = None,
    reference: str | None = None,
) -> str:
    """Write figures and tables on the runs in or under these folders. Returns the Markdown table.

    In a notebook, that text shows itself with the main figures.

    Args:
        paths: Run folders, finished or not, or folders that hold some.
        out: The folder to write in. An earlier report there is replaced.
        target: The return that steps are counted to. By default, halfway up the best curve.
        confidence: Of the intervals.
        score: The figure that methods are compared by, as `table.csv` names it. By default that of
            the whole life if the world changes, and otherwise the final return.
        reference: The label of the method that the others are compared with. By default the first.

    Example:
        ```python
        print(ptq.analysis.write_report("runs/ptq", "runs/pqn", out="report"))
        ```
    """
    methods = measure(find_runs(paths))
    if target is None:
        target = default_target(methods)
    rows = tables.summary_rows(methods, target=target, confidence=confidence)
    figures = tables.figures_of(methods, target)
    score = contrasts.chosen_score(methods, figures, score)
    base = contrasts.chosen_reference(methods, reference)
    differences = contrasts.difference_rows(methods, figures, base, confidence)

    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    sheets = {
        "table": rows,
        "seeds": tables.seed_rows(methods, target),
        "turns": tables.rows_by_turn(methods),
        "phases": tables.rows_by_phase(methods),
        "differences": differences,
    }
    for name, sheet in sheets.items():
        # A file that these runs do not give must not be left over from an earlier report.
        (out / f"{name}.csv").unlink(missing_ok=True)
        if sheet:
            tables.write_csv(sheet, out / f"{name}.csv")
    words = report_text(methods, rows, differences, score, confidence)
    text = ReportText(markdown(words))
    (out / "table.md").write_text(text, encoding="utf-8")
    (out / "table.tex").write_text(latex(words.tables, words.notes), encoding="ascii")

    scores = [own[score] for own in figures]
    for name, figure in report_figures(methods, heading_of(score, target), scores, confidence):
        for path in (out / f"{name}.png", out / f"{name}.pdf"):
            path.unlink(missing_ok=True)
            if figure is not None:
                figure.savefig(path)
    images = [out / f"{name}.png" for name in _IN_NOTEBOOKS]
    text.figures = [path for path in images if path.exists()]
    return text
