"""Counts and long names in a sentence or a cell."""

import re

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\ud800-\udfff]")
# A spreadsheet evaluates a sign, also in its full-width form, only if something follows it.
_FORMULA = re.compile("\\s*[=+@\uff1d\uff0b\uff0d\uff20-]\\s*\\S|[\t\n]")


def plural(count: float, noun: str) -> str:
    """`1 GPU`, `1,200 rows` or `2.5 GPU-hours`."""
    return f"{round(count, 2):,.15g} {noun}{'' if count == 1 else 's'}"


def shorten(text: str, width: int = 100) -> str:
    """On one line of at most `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def escape_csv_cell(text: str) -> str:
    """Return the text in a form that neither a spreadsheet nor a terminal acts on.

    A formula gets a leading `'`. So does text that already looks like a guarded formula, which
    lets a reader undo the guard by removing one `'`.

    Write the result in quotes, so that a spreadsheet that splits at semicolons finds no other
    cell in it.
    """
    cell = _CONTROLS.sub("\ufffd", re.sub("\r\n?", "\n", text))
    return f"'{cell}" if _FORMULA.match(cell.lstrip("'")) else cell
