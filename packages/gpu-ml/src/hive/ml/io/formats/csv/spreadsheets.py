"""Handles what spreadsheets do to CSV files: rows of totals, and cells run as formulas."""

import math
import re
from collections.abc import Iterable

from hive.core import escape_csv_cell
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.csv.rows import Row

_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?")


_TOTALS_LABEL = re.compile(
    r"[\s\"]*(?:grand |sub)?(?:(?P<total>totals?|totale|totaal|summe|gesamt)|sum|mean|average)"
    r":?[\s\"]*",
    re.IGNORECASE,
)


def is_totals_label(cell: str) -> bool:
    """Return whether a cell is a word such as `Total`, `Sum` or `Mean`."""
    return bool(_TOTALS_LABEL.fullmatch(cell))


def is_totals_row(last: Row, above: Iterable[Row]) -> bool:
    """Return whether the last row sums up the rows above it.

    It does not if another row has the same label. `Sum`, `Mean` and `Average` are common words,
    so one of the row's numbers must also be the sum or the mean of its column.
    """
    if not (word := _TOTALS_LABEL.fullmatch(last.cells[0])):
        return False
    stated_totals = {
        (i, mark): number
        for i, cell in enumerate([] if word["total"] else last.cells)
        for mark in ".,"
        if (number := number_parser.parse(cell, mark)) is not None
    }
    sums, counts = dict.fromkeys(stated_totals, 0.0), dict.fromkeys(stated_totals, 0)
    for row in above:
        if row.cells[0] == last.cells[0]:
            return False
        for i, mark in stated_totals:
            if (number := number_parser.parse(row.cells_at([i])[0], mark)) is not None:
                sums[i, mark] += number
                counts[i, mark] += 1
    return not stated_totals or any(
        math.isclose(stated, value, abs_tol=_rounding(last.cells[i], mark))
        for (i, mark), stated in stated_totals.items()
        if counts[i, mark] > 1
        for value in (sums[i, mark], sums[i, mark] / counts[i, mark])
    )


def guard_formula(text: str) -> str:
    """Escape text that a spreadsheet would run as a formula, but leave a number such as `-5`."""
    return text if _SIGNED_NUMBER.fullmatch(text) else escape_csv_cell(text)


def unguard_formula(cell: str) -> str:
    """Remove the leading `'` from a cell, if `guard_formula` would have put it there."""
    return cell[1:] if cell.startswith("'") and guard_formula(cell[1:]) == cell else cell


def _rounding(cell: str, mark: str) -> float:
    """Return half a unit of the last decimal that the cell shows."""
    return 0.5 * 10.0 ** -len(cell.strip().partition(mark)[2])
