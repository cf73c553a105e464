"""Reads columns of numbers from a CSV file.

Arrow reads a regular file many times faster than Python. Whatever it stumbles on is read again
row by row, which understands more spellings and can name the line of a fault.
"""

import logging
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io import numerals
from hive.ml.io.columns import Choice, drop_hint
from hive.ml.io.csv_layout import Hints, Layout, Row, find_layout

log = logging.getLogger("hive")

_TOTAL = r"\s*(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|gesamt|mean|average):?\s*"


def read_csv(path: Path, choice: Choice, hints: Hints) -> pd.DataFrame:
    layout = find_layout(path, header=hints.header)
    names = choice.among(layout.names, path, index=layout.unnamed)
    position = {name: at for at, name in enumerate(layout.names)}
    columns = [position[name] for name in names]
    values = _read(layout, columns, hints.decimal)
    _tell_guesses(layout, names, hints)
    return pd.DataFrame(values, columns=names, copy=False)


def _read(layout: Layout, columns: Sequence[int], mark: str | None) -> Floats:
    mark = mark or numerals.proven_mark(_cells(layout.sample, columns))
    usual = "," if layout.delimiter == ";" else "."
    values = _read_regular(layout, columns, mark or usual)
    if values is not None:
        return values
    mark = mark or numerals.proven_mark(_cells(layout.rows(), columns))
    if not mark:
        _refuse_ambiguous(layout, columns, usual)
    return _read_by_row(layout, columns, mark or usual)


def _cells(rows: Iterable[Row], columns: Sequence[int]) -> Iterator[str]:
    return (cell for row in rows for cell in row.at(columns))


def _read_regular(layout: Layout, columns: Sequence[int], mark: str) -> Floats | None:
    """None unless each line is a whole row, of plain numbers where chosen, and none is a total."""
    types = {"0": pa.string()} | {str(at): pa.float64() for at in columns}
    try:
        with layout.path.open("rb") as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    skip_rows=layout.sample[0].line - 1,
                    column_names=[str(at) for at in range(len(layout.names))],
                    encoding=layout.encoding,
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), decimal_point=mark
                ),
            )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    if len(table) != layout.count_lines() or _is_total(str(table["0"][-1])):
        return None
    values = np.array([table[str(at)].to_numpy() for at in columns]).T
    return values if np.isfinite(values).all() else None


def _refuse_ambiguous(layout: Layout, columns: Sequence[int], mark: str) -> None:
    for row in layout.rows():
        for cell in row.at(columns):
            if numerals.groups_thousands(cell, mark) and numerals.is_number(cell):
                raise InputError(
                    f"{layout.path}, line {row.line}: '{cell}' could have decimals or thousands.",
                    remedy="Name the decimal mark with --decimal . or --decimal ,",
                )


def _read_by_row(layout: Layout, columns: Sequence[int], mark: str) -> Floats:
    values = array("d")
    for row in _data_rows(layout):
        _check_width(layout, row)
        values.extend(_number(layout, row, at, mark) for at in columns)
    return np.frombuffer(values).reshape(-1, len(columns))


def _data_rows(layout: Layout) -> Iterator[Row]:
    """Without the header where joined files repeat it, and without a last row of totals."""
    rows = (row for row in layout.rows() if not layout.header or row.cells != layout.header.cells)
    for row, following in pairwise(chain(rows, [None])):
        if row and not following and _is_total(row.cells[0]):
            log.warning("%s, line %d: left out, as a row of totals.", layout.path, row.line)
        elif row:
            yield row


def _is_total(cell: str) -> bool:
    return re.fullmatch(_TOTAL, cell, re.IGNORECASE) is not None


def _check_width(layout: Layout, row: Row) -> None:
    width = len(layout.names)
    absent = layout.names[len(row.cells) :]
    if any(cell.strip() for cell in row.cells[width:]) or set(absent) - set(layout.unnamed):
        raise InputError(
            f"{layout.path}, line {row.line}: the table has {width} columns, "
            f"but this row has {len(row.cells)}.",
            remedy="Mend the line, or remove it if it is a note.",
        )


def _number(layout: Layout, row: Row, column: int, mark: str) -> float:
    (cell,) = row.at([column])
    number = numerals.parse(cell, mark)
    if number is not None and math.isfinite(number):
        return number
    name, shown = layout.names[column], cell.strip()[:40]
    if shown.lower() in numerals.MISSING:
        fault, remedy = "has a missing value (NaN)", "Fill it in, remove the row"
    elif number is not None or shown.lower().lstrip("+-") in ("inf", "infinity"):
        fault, remedy = "has an infinite value", "Remove the row"
    elif numerals.is_number(cell):
        fault, remedy = (
            f"has '{shown}', but the decimal mark is '{mark}'",
            "Use one mark throughout",
        )
    else:
        fault, remedy = f"holds text ('{shown}'), not a number", "Write it as a plain number"
    raise InputError(
        f"{layout.path}, line {row.line}: column '{name}' {fault}.",
        remedy=f"{remedy}, or {drop_hint(name)}",
    )


def _tell_guesses(layout: Layout, chosen: Sequence[str], hints: Hints) -> None:
    header, first = layout.header, layout.sample[0]
    if hints.header is None and not header:
        log.warning(
            "%s seems to have no header, so line %d is data. If it has names, add --header.",
            *(layout.path, first.line),
        )
    elif hints.header is None and header and sum(map(numerals.is_number, header.cells)) > 1:
        log.warning(
            "%s: line %d is taken as the header. If it is data, add --no-header.",
            *(layout.path, header.line),
        )
    if layout.names[0] in layout.unnamed and layout.names[0] not in chosen:
        log.warning("%s: the first column has no name, and is left out as row labels.", layout.path)
