"""Reads columns from a CSV file.

Arrow reads a regular piece many times faster than Python. Whatever it stumbles on is read again
row by row, which understands more spellings and can name the line of a fault.
"""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io import numerals
from hive.ml.io.csv_layout import Hints, find_layout
from hive.ml.io.csv_text import Row, Text
from hive.ml.io.locations import File
from hive.ml.io.table import Contents, Group, Piece, Shape, Table, drop_hint

_TOTAL = re.compile(
    r"[\s\"]*(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|gesamt|mean|average):?[\s\"]*",
    re.IGNORECASE,
)
_NULLS = sorted({case(word) for word in numerals.MISSING for case in (str, str.upper, str.title)})
_PLAIN_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,14})(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]+)?")


class CsvTable(Table):
    counted = False

    def __init__(self, file: File, hints: Hints) -> None:
        self.file, self._hints, self._text = file, hints, Text(file)
        layout = find_layout(self._text, header=hints.header)
        self.names, self.implicit, self.named = layout.names, layout.unnamed, bool(layout.header)
        self._position = {name: at for at, name in enumerate(layout.names)}
        self._delimiter, self._header, self._sample = layout.delimiter, layout.header, layout.sample
        self._first_line = layout.sample[0].line if layout.sample else 0
        self._mark = hints.decimal or ("," if layout.delimiter == ";" else ".")
        self._needed = set[int]()

    def __getstate__(self) -> dict[str, Any]:
        """Reading needs no sample, which every task would carry."""
        return {**vars(self), "_sample": []}

    @property
    def is_empty(self) -> bool:
        return not self._first_line

    def shape(self, name: str) -> Shape:
        return Shape()

    def spells_numbers(self, name: str) -> bool:
        """Not `007` or `true`, which are labels as they stand."""
        cells = [cell.strip() for cell in _cells(self._sample, [self._position[name]])]
        given = [cell for cell in cells if cell.lower() not in numerals.MISSING]
        return all(map(_PLAIN_NUMBER.fullmatch, given))

    def cut(self, groups: Sequence[Group]) -> list[Piece]:
        pieces, columns = self._text.cut(), self._columns(groups)
        self._needed = set(self._columns(groups[1:]))
        if not self._hints.decimal:
            proven = numerals.proven_mark(_cells(self._sample, columns))
            self._mark = proven or self._mark_of_all(pieces, columns)
        return pieces

    def read(self, piece: Piece, groups: Sequence[Group], cells: Sequence[str]) -> Contents:
        text, columns = self._text.decode(piece), self._columns(groups)
        texts = [self._position[name] for name in cells]
        notes: list[str] = []
        read = self._read_regular(piece, text, columns, texts)
        numbers, words = read or self._read_by_row(self._rows(piece, text, notes), columns, texts)
        edges = pairwise(np.cumsum([0, *(group.width for group in groups)]))
        return Contents(
            [np.ascontiguousarray(numbers[:, start:stop]) for start, stop in edges],
            {name: pc.utf8_trim_whitespace(each) for name, each in zip(cells, words, strict=True)},
            notes,
        )

    def place(self, piece: Piece, row: int) -> str:
        rows = self._rows(piece, self._text.decode(piece), [])
        return f"{self.file}, line {next(islice(rows, row, None)).line}"

    def notes(self, used: Sequence[str]) -> list[str]:
        header, guessed, notes = self._header, self._hints.header is None, []
        if guessed and not header:
            notes.append(
                f"{self.file} seems to have no header, so line {self._first_line} is data. "
                "If it has names, add --header."
            )
        elif guessed and header and sum(map(numerals.is_number, header.cells)) > 1:
            notes.append(
                f"{self.file}: line {header.line} is taken as the header. "
                "If it is data, add --no-header."
            )
        if self.names[0] in self.implicit and self.names[0] not in used:
            notes.append(
                f"{self.file}: the first column has no name, and is left out as row labels."
            )
        return notes

    def _columns(self, groups: Sequence[Group]) -> list[int]:
        return [self._position[name] for group in groups for name in group.shapes]

    def _mark_of_all(self, pieces: Sequence[Piece], columns: Sequence[int]) -> str:
        """The usual mark holds unless some number has the other."""
        other = '"' if self._delimiter == "," else "." if self._mark == "," else ","
        if not any(other in self._text.decode(piece) for piece in pieces):
            return self._mark
        doubt = None
        for piece in pieces:
            for row in self._rows(piece, self._text.decode(piece), []):
                if proven := numerals.proven_mark(cells := row.at(columns)):
                    return proven
                grouped = (cell for cell in cells if numerals.groups_thousands(cell, self._mark))
                doubt = doubt or next(((row, c) for c in grouped if numerals.is_number(c)), None)
        if doubt:
            row, cell = doubt
            raise InputError(
                f"{self.file}, line {row.line}: '{cell}' could have decimals or thousands.",
                remedy="Name the decimal mark with --decimal . or --decimal ,",
            )
        return self._mark

    def _read_regular(
        self, piece: Piece, text: str, columns: Sequence[int], texts: Sequence[int]
    ) -> tuple[Floats, list[Any]] | None:
        """None unless each line is a whole row, of plain numbers where chosen, and no total."""
        lines = text.lstrip("\ufeff").encode().splitlines()[max(self._first_line - piece.line, 0) :]
        lines = list(filter(None, lines))
        if not lines or _TOTAL.fullmatch(lines[-1].decode().partition(self._delimiter)[0]):
            return None
        count, data = len(lines), b"\n".join([*lines, b""])
        del lines
        as_numbers = dict.fromkeys(columns, pa.float64())
        as_text = dict.fromkeys(texts, pa.string())
        try:
            numbers = self._parse(data, as_text | as_numbers)
            words = self._parse(data, as_text) if as_text.keys() & as_numbers else numbers
        except pa.ArrowInvalid:
            return None
        if len(numbers) != count or (texts and b' "' in data):
            return None
        matrix = np.empty((count, len(columns)))
        for at, column in enumerate(columns):
            matrix[:, at] = numbers[str(column)].to_numpy()
        if np.isnan(matrix).all(axis=1).any():  # It may be a row of nothing but delimiters.
            return None
        return matrix, [words[str(at)].combine_chunks() for at in texts]

    def _parse(self, data: bytes, types: Mapping[int, Any]) -> Any:
        named = {str(at): kind for at, kind in types.items()}
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(self.names))], use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=named,
                include_columns=list(named),
                decimal_point=self._mark,
                null_values=_NULLS,
            ),
        )

    def _read_by_row(
        self, rows: Iterable[Row], columns: Sequence[int], texts: Sequence[int]
    ) -> tuple[Floats, list[Any]]:
        values, words = array("d"), list[list[str]]()
        for row in rows:
            self._check_width(row)
            values.extend(self._number(row, at) for at in columns)
            words.append(row.at(texts))
        arrays = [pa.array([row[at] for row in words], pa.string()) for at in range(len(texts))]
        return np.array(values).reshape(len(words), len(columns)), arrays

    def _rows(self, piece: Piece, text: str, notes: list[str]) -> Iterator[Row]:
        """Without the header where joined files repeat it, and without a last row of totals."""
        header = self._header and self._header.cells
        every = self._text.rows(piece, text, self._delimiter)
        rows = (row for row in every if row.line >= self._first_line and row.cells != header)
        for row, following in pairwise(chain(rows, [None])):
            is_last = not following and piece.stop == self.file.size
            if row and is_last and _TOTAL.fullmatch(row.cells[0]):
                notes.append(f"{self.file}, line {row.line}: left out, as a row of totals.")
            elif row:
                yield row

    def _check_width(self, row: Row) -> None:
        width, absent = len(self.names), self.names[len(row.cells) :]
        if any(cell.strip() for cell in row.cells[width:]) or set(absent) - set(self.implicit):
            raise InputError(
                f"{self.file}, line {row.line}: the table has {width} columns, "
                f"but this row has {len(row.cells)}.",
                remedy="Mend the line, or remove it if it is a note.",
            )

    def _number(self, row: Row, column: int) -> float:
        (cell,) = row.at([column])
        if (number := numerals.parse(cell, self._mark)) is not None:
            return number
        name, shown = self.names[column], cell.strip()[:40]
        if shown.lower() in numerals.MISSING:
            return math.nan
        if shown.lower().lstrip("+-") in ("inf", "infinity"):
            return math.inf
        if numerals.is_number(cell):
            fault = f"has '{shown}', but the decimal mark is '{self._mark}'"
            remedy = "Use one mark throughout"
        else:
            fault, remedy = f"holds text ('{shown}'), not a number", "Write it as a plain number"
        raise InputError(
            f"{self.file}, line {row.line}: column '{name}' {fault}.",
            remedy=f"{remedy}." if column in self._needed else f"{remedy}, or {drop_hint(name)}",
        )


def _cells(rows: Iterable[Row], columns: Sequence[int]) -> Iterator[str]:
    return (cell for row in rows for cell in row.at(columns))
