"""The template filters that format names and numbers for the page."""

from hive.core.cli import printable

NAME_BYTES = 500


def display_text(text: str, limit: int = NAME_BYTES) -> str:
    """Return the text on one line, with control characters escaped, cut to `limit` bytes."""
    data = printable(" ".join(text[: 4 * limit].split())).encode()
    if len(data) <= limit and len(text) <= 4 * limit:
        return data.decode()
    return f"{data[: limit - 3].decode(errors='ignore')}…"


def percent(part: float, whole: float) -> float:
    """Return `part` as a percentage of `whole`, or 0 if `whole` is 0."""
    return round(100 * part / whole, 2) if whole else 0


def format_percent(part: float, whole: float) -> str:
    """Format `part` as a whole percentage of `whole`, or as `<1%` if it is tiny."""
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else f"{share:.0f}%"
