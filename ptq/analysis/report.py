"""A report on runs: learning curves, achievements, recovery, diagnostics and tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from ptq.analysis import contrasts, tables
from ptq.analysis.aggregates import Intervals
from ptq.analysis.figures import report_figures
from ptq.analysis.latex import latex
from ptq.analysis.measures import at_equal_steps, default_target, measure
from ptq.analysis.notebook import ReportText
from ptq.analysis.runs import find_runs
from ptq.analysis.statistics import IntervalMethod
from ptq.analysis.text import contrast_text, heading_of, markdown, report_text
from ptq.store import outputs

if TYPE_CHECKING:
    from pandas import DataFrame

_IN_NOTEBOOKS = ("learning_curves", "transfer")


def load_results(
    *paths: str | Path,
    target: float | None = None,
    confidence: float = 0.95,
    interval: IntervalMethod = "student",
) -> "DataFrame":
    """The report's table for the runs in or under these folders, with a row for each method."""
    import pandas as pd  # Slow to import.

    methods = measure(find_runs(paths))
    if target is None:
        target = default_target(methods)
    return pd.DataFrame(tables.summary_rows(methods, target, Intervals(confidence, interval)))


def write_report(
    *paths: str | Path,
    out: str | Path,
    target: float | None = None,
    confidence: float = 0.95,
    score: str | None = None,
    reference: str | None = None,
    interval: IntervalMethod = "student",
) -> str:
    """Write figures and tables on the runs in or under these folders. Returns the Markdown table.

    In a notebook, that text shows itself with the main figures.

    Args:
        paths: Run folders, finished or not, or folders that hold some.
        out: The folder to write in. An earlier report's files are replaced, and no other is lost.
        target: The return that steps are counted to. By default, halfway up the best curve.
        confidence: Of the intervals.
        score: The figure that methods are compared by, as `table.csv` names it. By default that of
            the lifetime score if the task changes, and otherwise the final return.
        reference: The label of the method that the others are compared with. By default the first.
        interval: `"student"` for t intervals, or `"bootstrap"` for rliable's percentile bootstrap.

    Example:
        ```python
        print(ptq.analysis.write_report("runs/ptq", "runs/pqn", out="report"))
        ```
    """
    intervals = Intervals(confidence, interval)
    runs = find_runs(paths)
    methods = measure(runs)
    if target is None:
        target = default_target(methods)
    rows = tables.summary_rows(methods, target, intervals)

    compared = at_equal_steps(runs, methods)
    figures = tables.figures_of(compared, target)
    score = contrasts.chosen_score(compared, figures, score)
    base = contrasts.chosen_reference(compared, reference)
    differences = contrasts.difference_rows(compared, figures, base, intervals)
    compared_rows = (
        rows if compared is methods else tables.summary_rows(compared, target, intervals)
    )
    contrast = contrast_text(compared, compared_rows, differences, score)

    words = report_text(methods, rows, contrast, intervals)
    text = ReportText(markdown(words))
    sheets = {
        "table": rows,
        "seeds": tables.seed_rows(methods, target),
        "seed_curves": tables.curve_rows(methods),
        "turns": tables.rows_by_turn(methods),
        "phases": tables.rows_by_phase(methods),
        "differences": differences,
    }
    scores = [own[score] for own in figures]
    out = Path(out)
    with outputs.replacing(out, remove_stale=True) as draft:
        for name, sheet in sheets.items():
            if sheet:
                tables.write_csv(sheet, draft / f"{name}.csv")
        (draft / "table.md").write_text(text, encoding="utf-8")
        (draft / "table.tex").write_text(latex(words.tables, words.notes), encoding="ascii")
        for name, figure in report_figures(methods, heading_of(score, target), scores, intervals):
            if figure is None:
                continue
            figure.savefig(draft / f"{name}.png")
            figure.savefig(draft / f"{name}.pdf")
            if name in _IN_NOTEBOOKS:
                text.figures = [*text.figures, out / f"{name}.png"]
    return text
