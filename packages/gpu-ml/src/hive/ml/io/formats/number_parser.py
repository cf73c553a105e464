"""Numbers as people and spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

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
    """The number in a cell, given the decimal mark, or None if it holds none."""
    text = cell.strip() if cell.isascii() else cell.translate(_SPELLINGS).strip()
    found = _GRAMMARS[mark].fullmatch(text)
    if not found:
        return _BOOLEANS.get(text.lower())
    return float((text.replace(found["gap"], "") if found["gap"] else text).replace(",", "."))


def parse_or_missing(cell: str, mark: str) -> float | None:
    """Return the cell's number, NaN for a gap or infinity for that word, or None for other text."""
    if (number := parse(cell, mark)) is not None:
        return number
    if (word := cell.strip().lower()) in MISSING_WORDS:
        return math.nan
    return math.inf if word.lstrip("+-") in ("inf", "infinity") else None


def is_number(cell: str) -> bool:
    return any(parse(cell, mark) is not None for mark in _GRAMMARS)


def is_text(cell: str) -> bool:
    return parse_or_missing(cell, ".") is None and parse(cell, ",") is None


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, from the first cell that is a number with only one of the two."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in _GRAMMARS if parse(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def groups_thousands(cell: str, mark: str) -> bool:
    """Whether a number read with `mark` has the other mark between its thousands."""
    return _OTHER_MARK[mark] in cell
