"""Detects a CSV file's delimiter, header and column names from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, takewhile

from hive.core import InputError
from hive.ml.io.files import DataFile
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.csv.multilevel_header import split_multilevel_header
from hive.ml.io.formats.csv.rows import Row, split_rows
from hive.ml.io.formats.csv.spreadsheets import unguard_formula
from hive.ml.io.formats.table import numbered_names
from hive.ml.io.formats.text_file import TextFile
from hive.ml.io.ids import is_named_like_an_id

SAMPLE_ROWS = 200
SAMPLE_CELLS = 20_000

# Of equally good delimiters the first wins: commas and spaces also turn up inside numbers.
DELIMITERS = "\t;|, "

_HeaderAndBody = tuple[Row | None, list[Row]]
"""The header, if there is one, and the first rows of data."""


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """The user's choices for a CSV file that could be read in more than one way."""

    header: bool | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class CsvLayout:
    """The structure of a CSV file, as detected from its first lines."""

    delimiter: str
    header: Row | None
    names: list[str]
    """The name of each column. Unnamed ones are called `column1`, `column2` and so on."""
    spellings: dict[str, str]
    """Maps a name as the header spells it to the column's name, where the two differ."""
    row_labels: list[str]
    """The leading columns that the header does not name, such as R's row names."""
    blank: list[str]
    """The trailing columns that have no name in the header and no value in the sample."""
    sample: list[Row]
    """The first rows of data."""
    title_lines: list[int]
    """The numbers of the lines above the data that are not the header."""

    @property
    def has_comments(self) -> bool:
        """Whether rows start with a number, so that a line that starts with `# ` is a comment."""
        return not any(number_parser.is_text(r.cells[0]) for r in self.sample if not r.is_comment)

    @property
    def quotes_text(self) -> bool:
        """Whether the writer quoted all text and no numbers, as R does.

        A bare NA is then a missing value, and a quoted one is text.
        """
        rows = [self.header, *self.sample] if self.header else self.sample
        # Other writers quote only a cell that needs it, which a plain word or number never does.
        if not any(re.search(r'(?<!")"\w+"(?!")', row.text) for row in rows):
            return False
        bare = {cell for row in self.sample for cell in row.bare_cells()}
        return bool(bare) and not any(map(number_parser.is_text, bare))


def detect_layout(text: TextFile, *, header: bool | None) -> CsvLayout:
    """Detect a file's layout. `header` says whether it has a header, or is None to guess."""
    samples = {delimiter: _sample_rows(text, delimiter) for delimiter in DELIMITERS}
    scores = {
        candidate: _delimiter_score(_without_comments(rows))
        for candidate, (rows, _) in samples.items()
    }
    delimiter = max(scores, key=scores.__getitem__)
    if not any(scores[delimiter]):
        delimiter = ","
    rows, error = samples[delimiter]
    if error:
        raise error
    rows = [row for row in rows if not re.fullmatch("sep=.?", "".join(row.cells))]
    levels = None if header is False else split_multilevel_header(rows)
    head, body = (
        _split_numpy(rows, header)
        or (levels and (levels.header, levels.body))
        or _split_r(rows, header)
        or _split_generic(text.file, rows, header)
    )
    spelled = [cell.strip() for cell in head.cells] if head else []
    given = [unguard_formula(name) for name in spelled]
    if head and head.is_comment:
        given[0] = re.sub("^# (?!of )", "", given[0])
    names, row_labels, blank = _column_names(text.file, head, given, body)
    spellings = {
        spelling: name for spelling, name in zip(spelled, given, strict=True) if spelling != name
    }
    spellings |= levels.short_names if levels else {}
    title_lines = [row.line for row in rows if body and row.line < (head or body[0]).line]
    return CsvLayout(delimiter, head, names, spellings, row_labels, blank, body, title_lines)


def _sample_rows(text: TextFile, delimiter: str) -> tuple[list[Row], InputError | None]:
    """Return the first rows, and any error that cut them short, as a wrong delimiter can."""
    rows: list[Row] = []
    cells = 0
    try:
        all_rows = split_rows(text.file, text.first_lines(), delimiter, 1)
        for row in islice((row for row in all_rows if not row.is_empty), SAMPLE_ROWS):
            rows.append(row)
            cells += len(row.cells)
            if cells > SAMPLE_CELLS and len(rows) > 10:
                break
    except InputError as fault:
        return rows, fault
    return rows, None


def _without_comments(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.is_comment] or rows


def _delimiter_score(rows: Sequence[Row]) -> tuple[bool, int]:
    """Score a delimiter by whether it splits off numbers, then by the rows it splits evenly."""
    width = _usual_width(rows)
    alike = [row for row in rows if len(row.cells) == width > 1]
    with_numbers = sum(any(map(number_parser.is_number, row.cells)) for row in alike)
    return with_numbers * 2 >= len(alike) > 0, with_numbers or len(alike)


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=lambda width: widths[width] * width**0.5, default=0)


def _split_numpy(rows: list[Row], header: bool | None) -> _HeaderAndBody | None:
    """Split what `numpy.savetxt` writes: comments around rows of only numbers.

    The last comment above them is the header if it has a word for each column.
    """
    comments = list(takewhile(lambda row: row.is_comment, rows))
    body = [row for row in rows if not row.is_comment]
    if not comments or not body or any(map(number_parser.is_text, body[0].cells)):
        return None
    last, width = comments[-1], len(body[0].cells)
    names = last.cells[1:] if last.cells[0] == "#" else last.cells
    for cells in (names, re.split(r"[,;\s]+", last.text[1:].strip())):
        if len(cells) == width and header is not False:
            return last._replace(cells=cells), body
    return None if header or _is_numbered_header(body[0], body[1:]) else (None, body)


def _split_r(rows: list[Row], header: bool | None) -> _HeaderAndBody | None:
    """Split what R's `write.table` writes, whose header has no cell above the row names.

    A header may also be short by mistake. Without quotes, the first cells must therefore be
    the row numbers, or distinct words above columns that are not named like ids.
    """
    if header is False or len(rows) < 2:
        return None
    head, *body = rows
    firsts = [row.cells[0] for row in body]
    if len(set(firsts)) < len(firsts) or not all(cell.strip() for cell in head.cells):
        return None
    if any(len(row.cells) != len(head.cells) + 1 for row in body):
        return None
    are_quoted = not head.bare_cells() and all(r.text.startswith('"') for r in body)
    are_numbers = firsts == [str(i + 1) for i in range(len(body))]
    are_words = all(map(number_parser.is_text, firsts))
    has_names = all(map(number_parser.is_text, head.cells)) and not is_named_like_an_id(
        head.cells[0]
    )
    is_full = len(head.cells) > 1 and all(row.cells[-1] for row in body)
    if are_quoted or (has_names and is_full and (are_numbers or are_words)):
        return head._replace(cells=["", *head.cells]), body
    return None


def _split_generic(file: DataFile, rows: list[Row], header: bool | None) -> _HeaderAndBody:
    """Split the rows into the header and the data, skipping any title lines above them."""
    numeric, width = _numeric_columns(rows), _usual_width(rows)

    def is_title(row: Row) -> bool:
        has_more = len(row.cells) == width and any(row.cells[1:]) and not _count_words(row, numeric)
        return bool(numeric) and not _count_numbers(row, numeric) and not has_more

    if header is False:
        return None, list(dropwhile(is_title, rows))
    if not numeric:
        return (rows[0], rows[1:]) if rows else (None, [])
    start = next((i for i, row in enumerate(rows) if _is_data(row, numeric)), len(rows) - 1)
    if candidates := [row for row in rows[:start] if _could_be_header(row, numeric)]:
        # Of rows with equally many words, one with numbers in it is data if it comes later.
        without_numbers = [row for row in reversed(candidates) if not _count_numbers(row, numeric)]
        head = max([*without_numbers, *candidates], key=lambda row: _count_words(row, numeric))
        return head, rows[rows.index(head) + 1 :]
    if start and _has_only_an_index(rows[start - 1], rows[start:]):
        return rows[start - 1], rows[start:]
    while start and _has_only_numbers_or_missing(rows[start - 1], numeric, width):
        start -= 1
    if header or _is_numbered_header(rows[start], rows[start + 1 :]):
        return rows[start], rows[start + 1 :]
    if start:
        raise InputError(
            f"{file}, line {rows[start - 1].line}: this is neither a whole header nor a whole row.",
            remedy="Correct it. If it is a title, add --header (names follow it) or --no-header.",
        )
    return None, rows


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """Return the columns that mostly hold numbers, judging by later rows to avoid titles."""
    width = _usual_width(rows)
    alike = [row.cells for row in rows if len(row.cells) == width]
    later = alike[len(alike) // 2 :][-20:]
    counts = [sum(map(number_parser.is_number, column)) for column in zip(*later, strict=True)]
    return [i for i, count in enumerate(counts) if count * 2 > len(later)]


def _count_numbers(row: Row, columns: Sequence[int]) -> int:
    return sum(map(number_parser.is_number, row.cells_at(columns)))


def _count_words(row: Row, columns: Sequence[int]) -> int:
    return sum(map(number_parser.is_text, row.cells_at(columns)))


def _is_data(row: Row, numeric: Sequence[int]) -> bool:
    return _count_numbers(row, numeric) * 2 > len(numeric) and not _count_words(row, numeric)


def _could_be_header(row: Row, numeric: Sequence[int]) -> bool:
    filled = sum(bool(cell.strip()) for cell in row.cells)
    has_row_labels = not row.cells[0]
    return (filled + has_row_labels) * 2 > len(numeric) and _count_words(row, numeric) > 0


def _has_only_an_index(header: Row, below: Sequence[Row]) -> bool:
    """Return whether this is pandas' header, above a sample whose only numbers are its index."""
    index = {row.cells[0] for row in below if row.cells[0].isdigit()}
    is_named = not header.cells[0] and all(map(number_parser.is_text, header.cells[1:]))
    return is_named and len(index) == len(below)


def _has_only_numbers_or_missing(row: Row, numeric: Sequence[int], width: int) -> bool:
    return (
        len(row.cells) == width
        and not _count_words(row, numeric)
        and _count_numbers(row, numeric) > 0
    )


def _is_numbered_header(row: Row, below: Sequence[Row]) -> bool:
    """Return whether the row is the header 0, 1, 2 that pandas writes over unnamed columns.

    Such a header may also contain the names of other columns.
    """
    has_index = not row.cells[0] and all(other.cells[0] for other in below)
    words = [i for i, cell in enumerate(row.cells) if number_parser.is_text(cell)]
    if any(other.cells_at([i]) == row.cells_at([i]) for i in words for other in below):
        return False
    cells = [cell for cell in row.cells[has_index:] if not number_parser.is_text(cell)]
    fewest = 1 if has_index else 3 if words else 2
    return len(cells) >= fewest and cells == [str(i) for i in range(len(cells))]


def _column_names(
    file: DataFile, header: Row | None, given: list[str], body: Sequence[Row]
) -> tuple[list[str], list[str], list[str]]:
    """Return the names of all the columns, of the row labels, and of the blank columns."""
    width = _usual_width(body)
    filled = (i for row in body for i, cell in enumerate(row.cells[:width]) if cell.strip())
    used = max(filled, default=0) + 1
    if header and len(given) < used:
        raise InputError(
            f"{file}, line {header.line}: the header has {len(given)} names for {used} columns.",
            remedy="Name every column, and quote any number that has the delimiter in it.",
        )
    levels = next((i for i, name in enumerate(given) if name), 0)
    given = given + [""] * (width - len(given))
    names = [
        given_name or default
        for given_name, default in zip(given, numbered_names(len(given)), strict=True)
    ]
    blank = [names[i] for i, name in enumerate(given) if not name and i >= max(used, levels)]
    return names, names[:levels], blank
