"""Counts and long names in a sentence or a cell."""


def plural(count: float, noun: str) -> str:
    """`1 GPU`, `1,200 rows` or `2.5 GPU-hours`."""
    return f"{round(count, 2):,.15g} {noun}{'' if count == 1 else 's'}"


def shorten(text: str, width: int = 100) -> str:
    """On one line of at most `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."
