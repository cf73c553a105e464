"""Reads columns from a CSV file.

Arrow reads a regular chunk many times faster than Python. A chunk that Arrow cannot read reliably
is read again row by row, which understands more number formats and can name the line of an error.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hive.core import InputError, plural
from hive.ml.arrays import Floats
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.csv.layout import CsvLayout, CsvOptions, detect_layout
from hive.ml.io.formats.csv.rows import ESCAPED_QUOTE, Row, split_rows
from hive.ml.io.formats.csv.spreadsheets import is_totals_label, is_totals_row, unguard_formula
from hive.ml.io.formats.table import (
    Chunk,
    ColumnGroup,
    ColumnShape,
    NumberFormat,
    RawChunk,
    Table,
    drop_hint,
)
from hive.ml.io.formats.text_file import TextFile

_MAX_TOTALS_LENGTH = 2**20
_NULLS = sorted(
    {case(word) for word in number_parser.MISSING_WORDS for case in (str, str.upper, str.title)}
)


class CsvTable(Table):
    """A CSV file, whose layout is detected when it is opened."""

    has_row_counts = False

    def __init__(self, text: TextFile, options: CsvOptions) -> None:
        self.file, self._options, self._text = text.file, options, text
        layout = detect_layout(text, header=options.header)
        self.names, self.named, self.spellings = layout.names, bool(layout.header), layout.spellings
        self.implicit, self.blank = [*layout.row_labels, *layout.blank], layout.blank
        self._position = {name: i for i, name in enumerate(layout.names)}
        self._delimiter, self._header, self._title_lines = (
            layout.delimiter,
            layout.header,
            layout.title_lines,
        )
        self.quotes_text, self._has_comments = layout.quotes_text, layout.has_comments
        spelled = layout.header.cells if layout.header else []
        self._header_numbers = sum(map(number_parser.is_number, spelled))
        self._first_line = layout.sample[0].line if layout.sample else 0
        self._decimal_mark = options.decimal or ("," if layout.delimiter == ";" else ".")
        self._mark_is_assumed = False
        self._detected_marks = {} if options.decimal else _detect_decimal_marks(layout)
        self._needed = set[int]()
        self._chunks = list[Chunk]()
        self._totals_line: int | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the file has no rows of data."""
        return not self._first_line

    @property
    def header_may_be_data(self) -> bool:
        """Whether the guessed header has a number or a missing value, or is the only row."""
        if not self._header or self._options.header is not None:
            return False
        return self.is_empty or not all(map(number_parser.is_text, self._header.cells))

    def shape(self, name: str) -> ColumnShape:
        """Return the shape of a scalar column, since a CSV cell holds one value."""
        return ColumnShape()

    def cell_type(self, name: str) -> pa.DataType:
        """Return the string type, since CSV has no other."""
        return pa.string()

    def is_untyped(self, name: str) -> bool:
        """Return True, since any CSV cell may stand for a number or a missing value."""
        return True

    def number_formats(self, names: Sequence[str]) -> set[NumberFormat]:
        """Return the decimal marks that the first rows of these columns prove."""
        marks = filter(None, map(self._detected_marks.get, names))
        return {NumberFormat(self._delimiter, mark) for mark in marks}

    def assume_number_format(self, proven: Set[NumberFormat]) -> None:
        """Adopt the decimal mark of the other files with this delimiter, if they agree on one."""
        marks = [mark for delimiter, mark in proven if delimiter == self._delimiter]
        if len(marks) == 1:
            self._decimal_mark, self._mark_is_assumed = marks[0], True

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Split the file into chunks, and find its totals row and its decimal mark."""
        if not self._chunks:
            self._chunks = self._text.plan_chunks()
            self._totals_line = self._find_totals()
        self._needed = set(self._columns(groups[1:]))
        if groups and not self._options.decimal:
            names = [name for group in groups for name in group.shapes]
            proven = next(filter(None, map(self._detected_marks.get, names)), None)
            self._decimal_mark = proven or self._detect_mark_in_file(self._columns(groups))
        return self._chunks

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Read a chunk with Arrow if it is regular, and otherwise row by row."""
        text, columns = self._text.decode(chunk), self._columns(groups)
        texts = [self._position[name] for name in cells]
        if texts and self.quotes_text:
            text = _with_quoted_na_padded(text, self._delimiter)
        notes: list[str] = []
        read = self._read_regular(chunk, text, columns, texts)
        numbers, words = read or self._read_by_row(self._rows(chunk, text, notes), columns, texts)
        edges = pairwise(np.cumsum([0, *(group.width for group in groups)]))
        return RawChunk(
            [np.ascontiguousarray(numbers[:, start:stop]) for start, stop in edges],
            dict(zip(cells, map(self._clean_cells, words), strict=True)),
            notes,
        )

    def describe_row(self, chunk: Chunk, row: int) -> str:
        """Return the file's name and the line on which a row of the chunk starts."""
        rows = self._rows(chunk, self._text.decode(chunk), [])
        return f"{self.file}, line {next(islice(rows, row, None)).line}"

    def notes(self, used: Sequence[str]) -> list[str]:
        """Return notes on the guesses about the header, titles, row labels and totals."""
        header, guessed, notes = self._header, self._options.header is None, []
        if guessed and not header:
            notes.append(
                f"{self.file} seems to have no header, so line {self._first_line} is data. "
                "If it has names, add --header."
            )
        elif guessed and header and self._header_numbers > 1:
            notes.append(
                f"{self.file}: line {header.line} is taken as the header. "
                "If it is data, add --no-header."
            )
        elif not header and self._title_lines:
            notes.append(f"{self.file}: what is above line {self._first_line} is taken as a title.")
        if count := len(set(self.implicit).difference(self.blank, used)):
            what = "column has no name, and is" if count == 1 else "columns have no names, and are"
            notes.append(f"{self.file}: the first {what} left out as row labels.")
        if self._totals_line:
            notes.append(f"{self.file}, line {self._totals_line}: left out, as a row of totals.")
        return notes

    def _columns(self, groups: Sequence[ColumnGroup]) -> list[int]:
        return [self._position[name] for group in groups for name in group.shapes]

    def _clean_cells(self, cells: Any) -> Any:
        """Return the cells without padding or formula guards, and with R's NA as null."""
        if self.quotes_text:
            cells = pc.if_else(pc.equal(cells, "NA"), None, cells)
        cells = pc.utf8_trim_whitespace(cells)
        if pc.any(pc.starts_with(cells, "'")).as_py():
            return pa.array(
                [cell and unguard_formula(cell) for cell in cells.to_pylist()], pa.string()
            )
        return cells

    def _find_totals(self) -> int | None:
        """Return the line of the last row, if it is a row of totals."""
        text = self._text.decode(self._chunks[-1])
        line = text.rstrip(f"{self._delimiter} \r\n\x1a")[-_MAX_TOTALS_LENGTH:].splitlines()[-1:]
        words = line[0].partition(self._delimiter)[0] if line else ""
        if not is_totals_label(words):
            return None
        *_, last = [None, *self._rows(self._chunks[-1], text, [])]
        above = (row for row in self._every_row() if row != last)
        return last.line if last and is_totals_row(last, above) else None

    def _detect_mark_in_file(self, columns: Sequence[int]) -> str:
        """Return the decimal mark, which is the default one unless a number proves otherwise."""
        other = '"' if self._delimiter == "," else "." if self._decimal_mark == "," else ","
        if self._delimiter == self._decimal_mark:
            other = "."
        if not any(other in self._text.decode(chunk) for chunk in self._chunks):
            return self._decimal_mark
        doubt = None
        for row in self._every_row():
            if proven := number_parser.detect_decimal_mark(cells := row.cells_at(columns)):
                return proven
            grouped = (
                cell for cell in cells if number_parser.groups_thousands(cell, self._decimal_mark)
            )
            doubt = doubt or next(((row, c) for c in grouped if number_parser.is_number(c)), None)
        if doubt and not self._mark_is_assumed:
            row, cell = doubt
            raise InputError(
                f"{self.file}, line {row.line}: '{cell}' could have decimals or thousands.",
                remedy="Name the decimal mark with --decimal . or --decimal ,",
            )
        return self._decimal_mark

    def _read_regular(
        self, chunk: Chunk, text: str, columns: Sequence[int], texts: Sequence[int]
    ) -> tuple[Floats, list[Any]] | None:
        """Read a chunk with Arrow. Return None unless each line is a full row of plain values."""
        data = _without_first_lines(text, max(self._first_line - chunk.line, 0))
        if self._may_be_irregular(chunk, data, has_texts=bool(texts)):
            return None
        as_numbers = dict.fromkeys(columns, pa.float64())
        as_text = dict.fromkeys(texts, pa.string())
        try:
            numbers = self._parse(data, as_text | as_numbers)
            words = self._parse(data, as_text) if as_text.keys() & as_numbers else numbers
        except pa.ArrowInvalid:
            return None
        if not len(numbers) or not self._has_one_row_for_each_line(data, len(numbers)):
            return None
        matrix = np.empty((len(numbers), len(columns)))
        for i, column in enumerate(columns):
            matrix[:, i] = numbers[str(column)].to_numpy()
        cells = [words[str(i)].combine_chunks() for i in texts]
        return None if self._may_have_other_rows(matrix, texts, cells) else (matrix, cells)

    def _has_one_row_for_each_line(self, data: bytes, rows: int) -> bool:
        """Return whether Arrow's row count matches the lines.

        Arrow skips blank lines, and lets a stray quote swallow the lines after it.
        """
        if len(self.names) == 1:
            return rows == len(data.splitlines())
        if b'"' not in data or rows == data.count(b"\n") + (not data.endswith(b"\n")):
            return True
        return rows == sum(map(bool, data.splitlines()))

    def _may_be_irregular(self, chunk: Chunk, data: bytes, *, has_texts: bool) -> bool:
        """Return whether the chunk has something that Arrow would misread without an error."""
        if self._totals_line and chunk == self._chunks[-1]:
            return True
        marks = [ESCAPED_QUOTE, "\ufeff", "\x1a"]
        marks += [' "'] if has_texts and b'"' in data else []
        marks += ["# "] if self._has_comments else []
        if self._header and self._header_numbers:
            if data.startswith(self._header.text.rstrip("\n").encode()):
                return True
            marks += [f"\n{self._header.text}"]
        # A search for one byte is many times faster than one for several.
        return any(mark[0] in data and mark in data for mark in map(str.encode, marks))

    def _may_have_other_rows(self, matrix: Floats, texts: Sequence[int], cells: list[Any]) -> bool:
        """Return whether a row may be empty, or a repeated header, judging by what was read."""
        empty = np.isnan(matrix).all(axis=1)
        repeated = np.full(len(matrix), bool(self._header) and not matrix.shape[1])
        for i, column in zip(texts, map(pc.utf8_trim_whitespace, cells), strict=True):
            empty &= pc.equal(column, "").to_numpy(False)
            if self._header and repeated.any():
                repeated &= pc.equal(column, self._header.cells_at([i])[0].strip()).to_numpy(False)
        return bool(empty.any() or repeated.any())

    def _parse(self, data: bytes, types: Mapping[int, Any]) -> Any:
        named = {str(i): kind for i, kind in types.items()}
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(i) for i in range(len(self.names))], use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=named,
                include_columns=list(named),
                decimal_point=self._decimal_mark,
                null_values=_NULLS,
            ),
        )

    def _read_by_row(
        self, rows: Iterable[Row], columns: Sequence[int], texts: Sequence[int]
    ) -> tuple[Floats, list[Any]]:
        values, words = array("d"), list[list[str]]()
        for row in rows:
            self._check_width(row)
            values.extend(self._number(row, i) for i in columns)
            words.append(row.cells_at(texts))
        arrays = [pa.array([row[i] for row in words], pa.string()) for i in range(len(texts))]
        return np.array(values).reshape(len(words), len(columns)), arrays

    def _every_row(self) -> Iterator[Row]:
        for chunk in self._chunks:
            yield from self._rows(chunk, self._text.decode(chunk), [])

    def _rows(self, chunk: Chunk, text: str, notes: list[str]) -> Iterator[Row]:
        """Yield the rows of data, and add a note if there are empty rows between them."""
        empty, skipped = list[int](), list[int]()
        for row in split_rows(self.file, self._text.lines(text), self._delimiter, chunk.line):
            if row.line < self._first_line or self._is_not_data(row):
                continue
            # pandas writes a missing value in a table of one column as "".
            if not row.is_empty or (len(self.names) == 1 and row.text == '""\n'):
                skipped += empty
                empty.clear()
                yield row
            elif len(row.cells) > 1 or len(self.names) == 1:
                empty.append(row.line)
        if skipped := skipped if chunk == self._chunks[-1] else skipped + empty:
            notes.append(
                f"{self.file}: skipped {plural(len(skipped), 'row')} without any value, "
                f"first in line {skipped[0]}."
            )

    def _is_not_data(self, row: Row) -> bool:
        """Return whether it is the totals, a comment, or the header that joined files repeat."""
        if row.line == self._totals_line:
            return True
        if self._has_comments and row.is_comment:
            return len(row.cells) != len(self.names) or not any(
                map(number_parser.is_number, row.cells)
            )
        header = self._header
        if not header or (row.cells != header.cells and row.text != header.text):
            return False
        return self._header_numbers < len(header.cells)

    def _check_width(self, row: Row) -> None:
        width, absent = len(self.names), self.names[len(row.cells) :]
        if any(cell.strip() for cell in row.cells[width:]) or set(absent) - set(self.implicit):
            raise InputError(
                f"{self.file}, line {row.line}: the table has {width} columns, "
                f"but this row has {len(row.cells)}.",
                remedy="Correct the line, or remove it if it is a note.",
            )

    def _number(self, row: Row, column: int) -> float:
        (cell,) = row.cells_at([column])
        if (number := number_parser.parse_or_missing(cell, self._decimal_mark)) is not None:
            return number
        name, shown = self.names[column], cell.strip()[:40]
        if number_parser.is_number(cell):
            fault = f"has '{shown}', but the decimal mark is '{self._decimal_mark}'"
            remedy = "Use one mark throughout"
        else:
            fault, remedy = f"holds text ('{shown}'), not a number", "Write it as a plain number"
        raise InputError(
            f"{self.file}, line {row.line}: column '{name}' {fault}.",
            remedy=f"{remedy}." if column in self._needed else f"{remedy}, or {drop_hint(name)}",
        )


def _detect_decimal_marks(layout: CsvLayout) -> dict[str, str]:
    """Return the decimal mark of each column whose first rows prove one."""
    marks = {
        name: number_parser.detect_decimal_mark(row.cells_at([i])[0] for row in layout.sample)
        for i, name in enumerate(layout.names)
    }
    return {name: mark for name, mark in marks.items() if mark}


def _without_first_lines(text: str, count: int) -> bytes:
    """Return the rest of the text as UTF-8, with a line feed as the end of each line."""
    data = text.lstrip("\ufeff").encode()
    if b"\r" in data:
        data = b"\n".join([*data.splitlines(), b""])
    return b"".join(data.split(b"\n", count)[count:])


def _with_quoted_na_padded(text: str, delimiter: str) -> str:
    """Pad each quoted NA, since neither parser tells it from a bare one. Trimming undoes that."""
    edges = f"{delimiter} \r\n\ufeff"
    return re.sub(f'"NA"(?<![^{edges}]"NA")(?![^{edges}])', '"NA\t"', text)
