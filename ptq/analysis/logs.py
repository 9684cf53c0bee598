"""A run's logs as tables, also after a spreadsheet or an editor saved them."""

import collections
import csv
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptq._core.errors import ConfigError
from ptq._core.text import read_text
from ptq.analysis.cells import to_numbers
from ptq.store.format import as_text

_ORDER = ("step", "seed", "env")  # In which a run writes its rows.
# Every column that a report reads by its name.
_COLUMNS = (
    *_ORDER,
    "return",
    "length",
    "task",
    "drift",
    "since_switch",
    "returning",
    "reward",
    "dormant",
    "q_permanent",
    "q_transient",
    "training",
    "cut",
    "permanent_return",
)
_MAX_TITLE_LINES = 100
_SEED = re.compile(r"""(?:^|([,;\t|]))[ "']*seed[ "']*(?:([,;\t|])|$)""", re.IGNORECASE)
_UNNAMED = re.compile(r"|unnamed: \d+", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"|unnamed: \d+|index|#|row", re.IGNORECASE)


class _Header(NamedTuple):
    line: int
    end: int  # The place in the text where its line ends.
    separator: str
    names: list[str]


def read_log(
    path: Path, needed: Sequence[str], achievements: Sequence[str], finished: bool
) -> pd.DataFrame:
    """A log's rows as numbers, in the order in which the run wrote them.

    Args:
        path: The file.
        needed: The columns that must be there, with no blank cell.
        achievements: More columns whose spelling is known.
        finished: The run has ended, so a last line with no line end is whole.
    """
    text = read_text(path) if path.exists() else ""
    if not finished:
        text = _without_open_line(path, text)
    if not text or text.isspace():
        if finished:
            _warn(f"{path} is {'empty' if path.exists() else 'missing'}")
        return pd.DataFrame(columns=pd.Index(needed))

    if "\0" in text:  # The parser would end a cell there, and say nothing.
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(f"{path}, line {line} holds a zero byte: it is damaged, or is not CSV")

    header = _find_header(path, text)
    # Empty lines stand in for the title and the header, so that the parser counts lines rightly.
    text = "\n" * (header.line - 1) + text[header.end :]
    names = _own_names(header.names, [*_COLUMNS, *achievements])
    try:
        # Columns go by number, and one more than the header has catches cells that overflow it.
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=header.separator,
            skiprows=header.line,
            names=range(len(names) + 1),
            index_col=False,
            skip_blank_lines=False,  # So that a row's place gives its line.
            keep_default_na=False,
            na_values=[""],
            # With commas between the cells, 1.500 is a fraction. With another mark, it may not be.
            dtype=None if header.separator == "," else str,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise ConfigError(f"{path} cannot be read: {str(error).strip()}") from error
    table.index += header.line + 1
    if header.line + len(table) < text.removesuffix("\n").count("\n") + 1:
        _warn_of_joined_lines(path, table)

    table = _named_columns(path, table, names, header.line)
    for name in needed:
        if name not in table:
            raise ConfigError(f"{path}, line {header.line} has no column {name}")
    table = to_numbers(path, table, needed)
    if path.stem == "evaluations":  # It has no column of a user's, so this is one renamed.
        for name in sorted(set(table) - set(_COLUMNS)):
            _warn(f"{path}, line {header.line}: {name} is not one of this log's columns")
    if finished and path.stem == "metrics" and not len(table):
        _warn(f"{path} has no rows, though its run has finished")
    return _in_order(path, table)


def _without_open_line(path: Path, text: str) -> str:
    whole, line_end, last = text.rpartition("\n")
    if last.strip():
        line = text.count("\n") + 1
        _warn(f"{path}, line {line} is left out: it has no line end, and the run is unfinished")
    return whole + line_end


def _find_header(path: Path, text: str) -> _Header:
    """The first line with the cells `seed` and `step`. The mark beside `seed` parts the cells."""
    lines = re.finditer(r"^.*$", text, re.MULTILINE)
    for number, line in zip(range(1, _MAX_TITLE_LINES + 2), lines, strict=False):
        seed = _SEED.search(line[0])
        if seed is None:
            continue
        separator = seed[2] or seed[1] or ","
        cells = next(csv.reader([line[0]], delimiter=separator, skipinitialspace=True))
        names = [cell.strip() for cell in cells]
        if "step" in (name.casefold() for name in names):
            return _Header(line=number, end=line.end(), separator=separator, names=names)
    first = text.lstrip().partition("\n")[0]
    raise ConfigError(
        f"{path} has no header with the columns seed and step, parted by commas, semicolons, tabs "
        f"or bars. It starts with {first[:80]!r}"
    )


def _warn_of_joined_lines(path: Path, table: Any) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    joined = table.map(lambda cell: "\n" in str(cell)).any(axis=1)
    _warn(f"{path}, line {joined.idxmax()}: a cell in quotes takes in the lines after it")


def _own_names(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns' names as the run spelled them."""

    def plain(name: str) -> str:
        return re.sub(r"[ -]", "_", name.casefold())

    # A name that is there as it is leaves its look-alikes alone: they are the user's own figures.
    spellings = {plain(as_text(name)): name for name in known if name not in names}
    recased = "seed" not in names
    return [spellings.get(plain(name), plain(name) if recased else name) for name in names]


def _named_columns(path: Path, table: Any, names: Sequence[str], line: int) -> Any:
    """The table under its names, without row numbers or empty columns that have no name."""
    kept = {}
    for place, name in enumerate([*names, ""]):
        if place < names.index("seed") and _ROW_NUMBER.fullmatch(name):
            continue
        if not _UNNAMED.fullmatch(name):
            kept[place] = name
            continue
        cells = table[place].dropna().astype(str).str.strip()
        cells = cells[cells != ""]
        if len(cells):
            raise ConfigError(
                f"{path}, line {cells.index[0]} has a cell under no column's name: "
                f"{cells.iloc[0]!r}. Name the column, or put quotes around a decimal comma"
            )
    for name, count in collections.Counter(kept.values()).items():
        if count > 1:
            raise ConfigError(f"{path}, line {line} has {count} columns named {name}")
    return table[list(kept)].rename(columns=kept)


def _in_order(path: Path, table: Any) -> pd.DataFrame:
    """The rows as a run writes them. One that was pasted twice counts once."""
    keys = [name for name in _ORDER if name in table]
    if path.stem == "evaluations":
        keys.append("task")
    # Two environments may end an episode at one step, and only `env` tells them apart.
    if "env" in keys or path.stem != "episodes":
        table = table[~table.duplicated()]
        clashes = table[table.duplicated(keys, keep=False)].sort_values(keys, kind="stable")
        if len(clashes):
            raise ConfigError(
                f"{path}, line {clashes.index[1]} has the same {', '.join(keys)} as line "
                f"{clashes.index[0]}, but other figures: delete the one that is wrong"
            )
    table = table.iloc[np.lexsort([table[name] for name in reversed(keys)])]
    return table.reset_index(drop=True)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
