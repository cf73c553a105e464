"""A user's text in a CSV file."""

import re

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\ud800-\udfff]")
# A spreadsheet evaluates a sign, also in its full-width form, only if something follows it.
_FORMULA = re.compile("\\s*[=+@\uff1d\uff0b\uff0d\uff20-]\\s*\\S|[\t\n]")


def escape_csv_cell(text: str) -> str:
    """Return the text in a form that neither a spreadsheet nor a terminal acts on.

    A formula gets a leading `'`. So does text that already looks like a guarded formula, which
    lets a reader undo the guard by removing one `'`.

    Write the result in quotes, so that a spreadsheet that splits at semicolons finds no other
    cell in it.
    """
    cell = _CONTROLS.sub("\ufffd", re.sub("\r\n?", "\n", text))
    return f"'{cell}" if _FORMULA.match(cell.lstrip("'")) else cell
