"""Formats text for messages, table cells and CSV files."""

import re

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\ud800-\udfff]")
# A spreadsheet evaluates a sign, also in its full-width form, only if something follows it.
_FORMULA = re.compile("\\s*[=+@\uff1d\uff0b\uff0d\uff20-]\\s*\\S|[\t\n]")


def plural(count: float, noun: str) -> str:
    """Format a count with its noun, such as `1 GPU`, `1,200 rows` or `2.5 GPU-hours`.

    Args:
        count: The number, which is rounded to two decimals.
        noun: The singular. The plural adds an `s`.

    Returns:
        The number and the noun.
    """
    return f"{round(count, 2):,.15g} {noun}{'' if count == 1 else 's'}"


def shorten(text: str, width: int = 100) -> str:
    """Collapse text to one line, and cut it off with `...` if it is too long.

    Args:
        text: The text to shorten.
        width: The most characters to return.

    Returns:
        The shortened line.
    """
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def escape_csv_cell(text: str) -> str:
    """Escape text so that neither a spreadsheet nor a terminal interprets it.

    A formula gets a leading `'`. So does text that already looks like an escaped formula, so that a
    reader can undo the escape by removing one `'`. Write the result in quotes, or a spreadsheet
    that splits at semicolons could find a second cell in it.

    Args:
        text: A user's text.

    Returns:
        The cell's contents, with control characters replaced by U+FFFD.
    """
    cell = _CONTROLS.sub("\ufffd", re.sub("\r\n?", "\n", text))
    return f"'{cell}" if _FORMULA.match(cell.lstrip("'")) else cell
