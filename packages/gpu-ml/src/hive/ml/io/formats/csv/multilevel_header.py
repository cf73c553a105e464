"""Reads the multi-line header that pandas writes for a frame with levels of column names.

`groupby("shop").agg(["mean", "max"])` gives a line for each level, and one for the index's names:

    ,price,price
    ,mean,max
    shop,,

These columns are `shop`, `price_mean` and `price_max`.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from hive.ml.io.formats import number_parser
from hive.ml.io.formats.csv.rows import Row

MAX_LEVELS = 5


class MultilevelHeader(NamedTuple):
    """A multi-line header joined into one row, and the rows below it."""

    header: Row
    """The header's last line, with the joined names as its cells."""
    body: list[Row]
    short_names: dict[str, str]
    """Maps each last-level name that only one column has to that column's joined name."""


def split_multilevel_header(rows: list[Row]) -> MultilevelHeader | None:
    """Split the first rows of a file, if its header has several levels."""
    # A title has only its first cell.
    rows = list(dropwhile(lambda row: not any(row.cells[1:]), rows))
    if len(rows) < 3 or any(len(row.cells) != len(rows[0].cells) for row in rows[:3]):
        return None
    for count in range(2, min(MAX_LEVELS + 1, len(rows) - 1)):
        levels, index_line, body = rows[:count], rows[count], rows[count + 1 :]
        if index_names := _index_names(levels, index_line, body):
            return _join_levels(levels, index_names, index_line, body)
    # There is no line for the index if it has no name, as after `reset_index()`.
    repeated = _repeated_columns(rows[0])
    levels = list(takewhile(lambda row: _has_only_text(row, repeated), rows))
    body = rows[len(levels) :]
    if 2 <= len(levels) <= MAX_LEVELS and _has_numbers(body, repeated):
        return _join_levels(levels, [], levels[-1], body)
    return None


def _index_names(levels: Sequence[Row], line: Row, body: Sequence[Row]) -> list[str]:
    """Return the names of the index, or none if `line` is data that ends in missing values."""
    count = _used_width(line)
    columns = range(count, _used_width(levels[0]))
    if any(any(level.cells[1:count]) or not all(level.cells_at(columns)) for level in levels):
        return []
    # A level of numbers looks like data, unless a name above it spans several columns.
    are_names = _repeated_columns(levels[0]) or all(
        _has_only_text(level, columns) for level in levels
    )
    return line.cells[:count] if are_names and _has_numbers(body, columns) else []


def _join_levels(
    levels: Sequence[Row], index_names: list[str], last: Row, body: list[Row]
) -> MultilevelHeader:
    places = range(len(index_names), len(levels[0].cells))
    columns = list(zip(*(map(str.strip, level.cells_at(places)) for level in levels), strict=True))
    # Below an empty cell is the name of a level, and not that of a column.
    names = ["_".join(filter(None, column)) if column[0] else "" for column in columns]
    counts = Counter(column[-1] for column in columns)
    short_names = {
        column[-1]: name
        for column, name in zip(columns, names, strict=True)
        if name and column[-1] and counts[column[-1]] == 1
    }
    return MultilevelHeader(last._replace(cells=[*index_names, *names]), body, short_names)


def _used_width(row: Row) -> int:
    return max(i for i, cell in enumerate(row.cells) if cell.strip()) + 1


def _repeated_columns(row: Row) -> list[int]:
    counts = Counter(row.cells)
    return [
        i for i, cell in enumerate(row.cells) if counts[cell] > 1 and number_parser.is_text(cell)
    ]


def _has_only_text(row: Row, columns: Sequence[int]) -> bool:
    return all(map(number_parser.is_text, row.cells_at(columns)))


def _has_numbers(rows: Sequence[Row], columns: Sequence[int]) -> bool:
    return any(number_parser.is_number(cell) for row in rows for cell in row.cells_at(columns))
