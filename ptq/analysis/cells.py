"""A log's cells as numbers. A table's index is the line of each row in its file."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ptq._core.errors import ConfigError

_NON_FINITE = r"[-+]?(?i:nan|inf|infinity)"


def to_numbers(path: Path, table: Any, needed: Sequence[str]) -> Any:
    """The table without its empty rows. Whatever else is not a number is refused or warned of."""
    texts = {
        name: _trimmed(table[name]) for name in table if table[name].dtype.kind not in ("i", "f")
    }
    table = table.assign(**texts)
    filled = table.notna().any(axis=1)
    retyped = list(texts) if filled.all() else list(table)
    table = table[filled]

    for name in [name for name in texts if name not in needed]:
        cells = table[name].dropna()
        # A number starts like one, so a column of which no cell does holds somebody's notes.
        if len(cells) and not cells.str.match(rf"[-+.,]?\d|{_NON_FINITE}$").any():
            warnings.warn(f"{path}: column {name} holds no number, and is left out", stacklevel=2)
            table = table.drop(columns=name)
            del texts[name]
    blanks = table[list(needed)].isna()  # Before the text "nan" becomes a missing value too.
    if texts:
        table = table.assign(**_read_texts(path, table, list(texts)))
    for name in needed:
        _refuse_first(path, blanks[name], f"{name} is blank: fill it in, or delete the row")

    counts = ["seed", "step", "task"] if path.stem == "metrics" else ["seed", "step"]
    for name in table:
        column = table[name]
        if column.dtype.kind == "f":
            whole = (column == column.round()) & (column.abs() < 2**63)
            if name in counts:
                _refuse_first(path, ~whole, f"{name} must be a whole number")
            # An empty row, or text, makes fractions of a column of whole numbers.
            if whole.all() and (name in counts or name in retyped):
                table = table.astype({name: np.int64})
    _refuse_first(path, table["step"] < 0, "step must not be negative")
    _warn_of_gaps(path, table)
    return table


def _trimmed(column: Any) -> Any:
    """Text without spaces around it, and missing where that leaves nothing."""
    cells = column.astype("string").str.strip().str.replace("−", "-")
    return cells.replace("", pd.NA)


def _read_texts(path: Path, table: Any, names: Sequence[str]) -> dict[str, Any]:
    """Columns of text, read with the one decimal mark that fits the whole file."""
    readings = {}
    faults = []
    for mark in ".,":
        columns = {name: _read_column(table[name], mark) for name in names}
        unread = []  # Each column's first cell that is no number with this mark.
        for name in names:
            lines = table[name].dropna().index.difference(columns[name].index)
            if len(lines):
                unread.append((lines[0], name))
        if unread:
            faults.append(min(unread))
        else:
            readings[mark] = columns
    if not readings:
        line, name = max(faults)  # The mark that read further is the file's own.
        cell = table.at[line, name]
        mixed = any(len(_read_column(table[name].loc[[line]], mark)) for mark in ".,")
        cause = "has another decimal mark than the cells before it" if mixed else "is not a number"
        raise ConfigError(
            f"{path}, line {line}: column {name} is not all numbers: {cell!r} {cause}"
        )

    # Fractions that were read as numbers already have shown that the mark is a point.
    has_points = (table.select_dtypes("float") % 1 > 0).any(axis=None)
    if len(readings) == 2 and not has_points:
        for name in names:
            differs = (readings["."][name] - readings[","][name]).abs() > 0
            if differs.any():
                line = differs.idxmax()
                raise ConfigError(
                    f"{path}, line {line}: {name} is {table.at[line, name]!r}, which may be a "
                    "fraction or thousands: save the file with commas between the cells, decimal "
                    "points, and no mark between thousands"
                )
    return next(iter(readings.values()))


def _read_column(column: Any, mark: str) -> Any:
    """The cells that are numbers if `mark` is the decimal mark, without the other rows."""
    other_mark = "," if mark == "." else "."
    group = f"[{other_mark} '’\u00a0\u202f]"  # What may part thousands.
    point = re.escape(mark)
    digits = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    number = rf"[-+]?(?:{digits}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    # Most cells of a log are repeats, so each text is read once.
    numbers = {
        cell: float(re.sub(group, "", cell).replace(mark, "."))
        for cell in column.dropna().unique()
        if re.fullmatch(number, cell) or re.fullmatch(_NON_FINITE, cell)
    }
    return column[column.isin(numbers)].map(numbers).astype(float)


def _refuse_first(path: Path, faulty: Any, cause: str) -> None:
    if faulty.any():
        raise ConfigError(f"{path}, line {faulty.idxmax()}: {cause}")


def _warn_of_gaps(path: Path, table: Any) -> None:
    for name in table.select_dtypes("float"):
        gaps = ~np.isfinite(table[name])
        if gaps.any():
            warnings.warn(
                f"{path}, line {gaps.idxmax()}: {name} is blank or not finite ({gaps.sum():,} of "
                f"{len(gaps):,} rows), so the figures that need it are unknown",
                stacklevel=2,
            )
