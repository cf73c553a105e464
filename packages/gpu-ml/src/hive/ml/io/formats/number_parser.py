"""Parses numbers as people and spreadsheets write them: 1,234.5, 1.234,5 or 1 234,5."""

import math
import re
from collections.abc import Iterable

MISSING_WORDS = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "?", "."})

_BOOLEANS = {"true": 1.0, "false": 0.0}
_SPELLINGS = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
_OTHER_MARK = {".": ",", ",": "."}
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?P<gap>[{other}' ])\d{{3}}(?:(?P=gap)\d{{3}})*|\d+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}


def parse(cell: str, mark: str) -> float | None:
    """Return the number in a cell, given the decimal mark, or None if it holds no number."""
    text = cell.strip() if cell.isascii() else cell.translate(_SPELLINGS).strip()
    match = _GRAMMARS[mark].fullmatch(text)
    if not match:
        return _BOOLEANS.get(text.lower())
    return float((text.replace(match["gap"], "") if match["gap"] else text).replace(",", "."))


def parse_or_missing(cell: str, mark: str) -> float | None:
    """Return the cell's number, NaN if it is missing, infinity for `inf`, or None for text."""
    if (number := parse(cell, mark)) is not None:
        return number
    if (word := cell.strip().lower()) in MISSING_WORDS:
        return math.nan
    return math.inf if word.lstrip("+-") in ("inf", "infinity") else None


def is_number(cell: str) -> bool:
    """Return whether the cell is a number with either decimal mark."""
    return any(parse(cell, mark) is not None for mark in _GRAMMARS)


def is_text(cell: str) -> bool:
    """Return whether the cell is neither a number nor a missing value."""
    return parse_or_missing(cell, ".") is None and parse(cell, ",") is None


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that parses with only one of the two, or None."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in _GRAMMARS if parse(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def groups_thousands(cell: str, mark: str) -> bool:
    """Return whether a number read with `mark` uses the other mark to group its thousands."""
    return _OTHER_MARK[mark] in cell
