"""A user's text in a CSV file."""

import re

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\ud800-\udfff]")
# What a spreadsheet takes for the start of a formula, also in the full-width forms.
_FORMULA = re.compile("\\s*[=+@\uff1d\uff0b\uff0d\uff20-]|[\t\n]")


def csv_cell(text: str) -> str:
    """The text, such that neither a spreadsheet nor a terminal acts on it.

    Write it in quotes, so that a spreadsheet that splits at semicolons finds no other cell in it.
    """
    cell = _CONTROLS.sub("\ufffd", re.sub("\r\n?", "\n", text))
    return f"'{cell}" if _FORMULA.match(cell) else cell
