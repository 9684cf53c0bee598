"""A report on runs: learning curves, achievements, recovery, diagnostics and tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from ptq.analysis import tables
from ptq.analysis.figures import report_figures
from ptq.analysis.measures import default_target, measure
from ptq.analysis.runs import find_runs

if TYPE_CHECKING:
    from pandas import DataFrame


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
    *paths: str | Path, out: str | Path, target: float | None = None, confidence: float = 0.95
) -> str:
    """Write figures and tables on the runs in or under these folders. Returns the Markdown table.

    Args:
        paths: Run folders, finished or not, or folders that hold some.
        out: The folder to write in. An earlier report there is replaced.
        target: The return that steps are counted to. By default, halfway up the best curve.
        confidence: Of the intervals.

    Example:
        ```python
        print(ptq.analysis.write_report("runs/ptq", "runs/pqn", out="report"))
        ```
    """
    methods = measure(find_runs(paths))
    if target is None:
        target = default_target(methods)
    rows = tables.summary_rows(methods, target=target, confidence=confidence)

    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    tables.write_csv(rows, out / "table.csv")
    tables.write_csv(tables.seed_rows(methods, target), out / "seeds.csv")
    # A file that these runs do not give must not be left over from an earlier report.
    (out / "turns.csv").unlink(missing_ok=True)
    turns = tables.rows_by_turn(methods)
    if turns:
        tables.write_csv(turns, out / "turns.csv")
    text = tables.markdown(methods, rows, confidence)
    (out / "table.md").write_text(text, encoding="utf-8")

    for name, figure in report_figures(methods, confidence):
        for path in (out / f"{name}.png", out / f"{name}.pdf"):
            path.unlink(missing_ok=True)
            if figure is not None:
                figure.savefig(path)
    return text
