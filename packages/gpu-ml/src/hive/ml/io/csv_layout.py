"""Works out from its first lines how a CSV file was saved."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import dropwhile, islice

from hive.core import InputError
from hive.ml.io import numerals
from hive.ml.io.csv_text import Row, Text
from hive.ml.io.locations import File
from hive.ml.io.table import numbered_names

SAMPLE_ROWS = 200
SAMPLE_CELLS = 20_000

# Of equally good delimiters the first wins: commas and spaces also turn up inside numbers.
DELIMITERS = "\t;|, "


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user says of a file that could be read in two ways."""

    header: bool | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Row | None
    names: list[str]
    """One for each column. Where the file gives none, it is `column1`, `column2` and so on."""
    unnamed: list[str]
    """Of `names`, a first column of row labels and the empty columns after the last."""
    sample: list[Row]
    """The first rows of data."""


def find_layout(text: Text, *, header: bool | None) -> Layout:
    samples = {delimiter: _sample(text, delimiter) for delimiter in DELIMITERS}
    delimiter = max(samples, key=lambda delimiter: _fitness(samples[delimiter][0]))
    if not any(_fitness(samples[delimiter][0])):
        delimiter = ","
    rows, fault = samples[delimiter]
    if fault:
        raise fault
    head, body = _split(text.file, rows, header)
    names, unnamed = _names(text.file, head, body)
    return Layout(delimiter, head, names, unnamed, body)


def _sample(text: Text, delimiter: str) -> tuple[list[Row], InputError | None]:
    """The first rows, and any fault that cut them short, which a wrong delimiter may cause."""
    rows: list[Row] = []
    cells = 0
    try:
        with closing(text.first_rows(delimiter)) as every:
            for row in islice(every, SAMPLE_ROWS):
                rows.append(row)
                cells += len(row.cells)
                if cells > SAMPLE_CELLS and len(rows) > 10:
                    break
    except InputError as fault:
        return rows, fault
    return rows, None


def _fitness(rows: Sequence[Row]) -> tuple[bool, int]:
    """Whether a delimiter cuts numbers out of most rows, and how many rows it cuts alike."""
    width = _usual_width(rows)
    alike = [row for row in rows if len(row.cells) == width > 1]
    with_numbers = sum(any(map(numerals.is_number, row.cells)) for row in alike)
    return with_numbers * 2 >= len(alike) > 0, with_numbers or len(alike)


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=lambda width: widths[width] * width**0.5, default=0)


def _split(file: File, rows: list[Row], header: bool | None) -> tuple[Row | None, list[Row]]:
    """The header and the data. Whatever stands above them is a title."""
    rows = [row for row in rows if not re.fullmatch("sep=.?", "".join(row.cells))]
    numeric = _numeric_columns(rows)
    if header is False:
        return None, list(dropwhile(lambda row: numeric and not _numbers(row, numeric), rows))
    if not numeric:
        return (rows[0], rows[1:]) if rows else (None, [])
    start = next((at for at, row in enumerate(rows) if _is_data(row, numeric)), len(rows) - 1)
    if wordy := [row for row in rows[:start] if _could_be_header(row, numeric)]:
        head = max(reversed(wordy), key=lambda row: _words(row, numeric))
        return head, rows[rows.index(head) + 1 :]
    if header or _counts_columns(rows[start]):
        return rows[start], rows[start + 1 :]
    if start:
        raise InputError(
            f"{file}, line {rows[start - 1].line}: this is neither a whole header nor a whole row.",
            remedy="Mend it. If it is a title, add --header (names follow it) or --no-header.",
        )
    return None, rows


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """Judged by the later rows, which are clear of titles."""
    width = _usual_width(rows)
    alike = [row.cells for row in rows if len(row.cells) == width]
    later = alike[len(alike) // 2 :][-20:]
    counts = [sum(map(numerals.is_number, column)) for column in zip(*later, strict=True)]
    return [at for at, count in enumerate(counts) if count * 2 > len(later)]


def _numbers(row: Row, columns: Sequence[int]) -> int:
    return sum(map(numerals.is_number, row.at(columns)))


def _words(row: Row, columns: Sequence[int]) -> int:
    return sum(map(numerals.is_text, row.at(columns)))


def _is_data(row: Row, numeric: Sequence[int]) -> bool:
    return _numbers(row, numeric) * 2 > len(numeric) and not _words(row, numeric)


def _could_be_header(row: Row, numeric: Sequence[int]) -> bool:
    filled = sum(bool(cell.strip()) for cell in row.cells)
    has_row_labels = not row.cells[0]
    return (filled + has_row_labels) * 2 > len(numeric) and _words(row, numeric) > 0


def _counts_columns(row: Row) -> bool:
    """pandas writes 0, 1, 2 and so on over columns that have no names."""
    cells = row.cells[1:] if not row.cells[0] else row.cells
    return len(cells) > 1 and cells == [str(at) for at in range(len(cells))]


def _names(file: File, header: Row | None, body: Sequence[Row]) -> tuple[list[str], list[str]]:
    width = _usual_width(body)
    filled = (at for row in body for at, cell in enumerate(row.cells[:width]) if cell.strip())
    used = max(filled, default=0) + 1
    given = [cell.strip() for cell in header.cells] if header else []
    if header and len(given) < used:
        raise InputError(
            f"{file}, line {header.line}: the header has {len(given)} names for {used} columns.",
            remedy="Name every column, and quote any number that has the delimiter in it.",
        )
    given += [""] * (width - len(given))
    names = [own or made for own, made in zip(given, numbered_names(len(given)), strict=True)]
    blank = [at for at, name in enumerate(given) if not name]
    return names, [names[at] for at in blank if at >= used or (header and at == 0)]
