"""Tells a spreadsheet's last row of totals from a row whose label happens to be such a word."""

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
    return bool(_TOTALS_LABEL.fullmatch(cell))


def is_totals_row(last: Row, above: Iterable[Row]) -> bool:
    """Return whether the last row sums up the rows above it.

    It does not if another row has the same label. `Sum`, `Mean` and `Average` are common words,
    so one of the row's numbers must also be the sum or the mean of its column.
    """
    if not (word := _TOTALS_LABEL.fullmatch(last.cells[0])):
        return False
    claims = {
        (at, mark): number
        for at, cell in enumerate([] if word["total"] else last.cells)
        for mark in ".,"
        if (number := number_parser.parse(cell, mark)) is not None
    }
    sums, counts = dict.fromkeys(claims, 0.0), dict.fromkeys(claims, 0)
    for row in above:
        if row.cells[0] == last.cells[0]:
            return False
        for at, mark in claims:
            if (number := number_parser.parse(row.cells_at([at])[0], mark)) is not None:
                sums[at, mark] += number
                counts[at, mark] += 1
    return not claims or any(
        math.isclose(claim, value, abs_tol=_rounding(last.cells[at], mark))
        for (at, mark), claim in claims.items()
        if counts[at, mark] > 1
        for value in (sums[at, mark], sums[at, mark] / counts[at, mark])
    )


def guard_formula(text: str) -> str:
    """Return the text as a CSV cell. A kept column may be text, but its `-5` is no formula."""
    return text if _SIGNED_NUMBER.fullmatch(text) else escape_csv_cell(text)


def unguard_formula(cell: str) -> str:
    """Remove the leading `'` from a cell, if `guard_formula` would have put it there."""
    return cell[1:] if cell.startswith("'") and guard_formula(cell[1:]) == cell else cell


def _rounding(cell: str, mark: str) -> float:
    """Return half a unit of the last decimal that the cell shows."""
    return 0.5 * 10.0 ** -len(cell.strip().partition(mark)[2])
