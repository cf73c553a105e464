"""Guards CSV cells that a spreadsheet would evaluate, and undoes that guard when reading."""

import re

from hive.core import escape_csv_cell

_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?")


def guard(text: str) -> str:
    """Return the text as a CSV cell. A kept column may be text, but its `-5` is no formula."""
    return text if _SIGNED_NUMBER.fullmatch(text) else escape_csv_cell(text)


def unguard(cell: str) -> str:
    """Remove the leading `'` from a cell, if `guard` would have put it there."""
    return cell[1:] if cell.startswith("'") and guard(cell[1:]) == cell else cell
