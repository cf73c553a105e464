"""Names and numbers as the page shows them."""

from hive.core.cli import printable

NAME_BYTES = 500


def legible(text: str, limit: int = NAME_BYTES) -> str:
    """On one line, with control characters spelled out, and within so many bytes."""
    data = printable(" ".join(text[: 4 * limit].split())).encode()
    if len(data) <= limit and len(text) <= 4 * limit:
        return data.decode()
    return f"{data[: limit - 3].decode(errors='ignore')}…"


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0


def share_text(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else f"{share:.0f}%"
