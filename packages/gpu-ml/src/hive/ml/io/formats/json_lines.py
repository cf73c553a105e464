"""Reads JSON Lines, and the small JSON documents that pandas and Polars write by default."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.table import NO_VALUES, Contents, Group, Piece, Shape, Table, not_numbers
from hive.ml.io.formats.text_file import LONGEST_LINE, Text

Record = dict[str, Any]

_LARGEST_DOCUMENT = LONGEST_LINE
_TO_LINES = "Save it as JSON Lines, with one object on each line, or as Parquet."


class JsonTable(Table):
    """Opening one reads the whole file, since a key may first appear on its last line.

    Arrow's reader is not used: it turns text that looks like a date into a timestamp, rounds
    large ids, and fails where one column has both text and numbers, as in Spark's `"NaN"`.
    """

    counted = False
    omits_nulls = True

    def __init__(self, text: Text) -> None:
        self.file, self._text = text.file, text
        self._pieces = text.cut()
        self._is_document = self._is_one_document()
        if self._is_document:
            self._pieces = [self._pieces[0]._replace(stop=self._pieces[-1].stop)]
        self._types, self._lengths = defaultdict[str, set[type]](set), dict[str, int]()
        self._wide, self._fullest = dict[str, int](), list[str]()
        for at, piece in enumerate(self._pieces):
            self._pieces[at] = piece._replace(rows=sum(map(self._learn, self._records(piece))))
        # Only a row that leaves out no key shows the order of the columns.
        self.names = list(dict.fromkeys([*self._fullest, *self._types]))

    @property
    def is_empty(self) -> bool:
        return not any(piece.rows for piece in self._pieces)

    def shape(self, name: str) -> Shape:
        if dict in self._types[name]:
            raise not_numbers(self.file, name, "objects")
        if name in self._lengths:
            return Shape(length=self._lengths[name])
        return Shape() if self._types[name] - {list} else NO_VALUES

    def cell_type(self, name: str) -> pa.DataType:
        """Return the one type that holds all the column's values exactly, which may be text."""
        types, bits = self._types[name], self._wide.get(name, 0)
        if not types:
            return pa.null()
        if types == {bool}:
            return pa.bool_()
        if types == {int} and bits < 64:
            return pa.int64()
        return pa.float64() if types <= {int, float} and not bits else pa.string()

    def cut(self, groups: Sequence[Group]) -> list[Piece]:
        return [piece for piece in self._pieces if piece.rows]

    def read(self, piece: Piece, groups: Sequence[Group], cells: Sequence[str]) -> Contents:
        wanted = {*cells, *(name for group in groups for name in group.shapes)}
        values: dict[str, list[Any]] = {name: [] for name in wanted}
        for _, record in self._records(piece):
            for name, column in values.items():
                column.append(record.get(name))
        matrices: list[Floats] = [np.empty((piece.rows, g.width), g.dtype) for g in groups]
        for group, matrix in zip(groups, matrices, strict=True):
            at = 0
            for name, shape in group.shapes.items():
                width = shape.length or 1
                matrix[:, at : at + width] = self._numbers(piece, name, values[name], shape)
                at += width
        return Contents(matrices, {name: self._cells(name, values[name]) for name in cells})

    def place(self, piece: Piece, row: int) -> str:
        number, _ = next(islice(self._records(piece), row, None))
        return f"{self.file}, {'row' if self._is_document else 'line'} {number}"

    def _learn(self, numbered: tuple[int, Record]) -> int:
        """Take note of a record's keys and types, and count it."""
        _, record = numbered
        if len(record) > len(self._fullest):
            self._fullest = list(record)
        for name, value in record.items():
            types = self._types[name]
            if value is not None:
                # JSON has no NaN, so Spark writes it as text.
                types.add(float if value == "NaN" else type(value))
            if type(value) is list and value:
                self._lengths.setdefault(name, len(value))
            elif type(value) is int and abs(value) > 2**53:
                self._wide[name] = max(self._wide.get(name, 0), value.bit_length())
        return 1

    def _is_one_document(self) -> bool:
        """Return whether the file is one array of rows or object of columns, not JSON Lines."""
        first, *second = [*islice(filter(str.strip, self._text.first_lines()), 2)] or ["{}"]
        if first.lstrip().startswith("[") or first.strip() == "{":
            if self._pieces[-1].stop > _LARGEST_DOCUMENT:
                message = (
                    f"{self.file} is one JSON document of more than {_LARGEST_DOCUMENT:,} bytes."
                )
                raise InputError(message, remedy=_TO_LINES)
            return True
        return not second and _is_object_of_columns(self._parse(first, 1))

    def _records(self, piece: Piece) -> Iterator[tuple[int, Record]]:
        """Yield each row with its line number, or in a document with its row number."""
        text = self._text.decode(piece)
        if self._is_document:
            rows: Any = enumerate(self._rows_of(self._parse(text.lstrip("\ufeff"), 1)), 1)
        else:
            lines = enumerate(self._text.lines(text), piece.line)
            rows = ((at, self._parse(line.rstrip(), at)) for at, line in lines if line.strip())
        for number, row in rows:
            if not isinstance(row, dict):
                place = f"{self.file}, {'row' if self._is_document else 'line'} {number}"
                raise InputError(f"{place}: this is not a JSON object.", remedy=_TO_LINES)
            yield number, row

    def _rows_of(self, document: Any) -> list[Any]:
        if isinstance(document, list):
            return document
        if not _is_object_of_columns(document):
            raise InputError(f"{self.file} is JSON, but not a table.", remedy=_TO_LINES)
        index = next(iter(document.values()))
        return [{name: column[key] for name, column in document.items()} for key in index]

    def _parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            reason = getattr(error, "msg", error)
            message = f"{self.file}, line {line}: this is not valid JSON ({reason})."
            raise InputError(message, remedy=_TO_LINES) from error

    def _numbers(self, piece: Piece, name: str, values: list[Any], shape: Shape) -> Floats:
        width = shape.length or 1
        if width == 1 and self._types[name] <= {int, float, bool} and name not in self._wide:
            return np.array(values, np.float64).reshape(-1, 1)
        matrix = np.full((len(values), width), np.nan)
        for row, value in enumerate(values):
            if value is None or value == []:
                continue
            items = value if type(value) is list else [value]
            if len(items) != width:
                raise InputError(
                    f"{self.place(piece, row)}: column '{name}' has a list of "
                    f"{len(items)} numbers, but its first has {width}."
                )
            numbers = items if set(map(type, items)) == {float} else list(map(_number, items))
            if None in numbers:
                shown = str(items[numbers.index(None)])[:40]
                raise not_numbers(self.place(piece, row), name, f"text ('{shown}')")
            matrix[row] = numbers
        return matrix

    def _cells(self, name: str, values: list[Any]) -> Any:
        kind = self.cell_type(name)
        if pa.types.is_string(kind):
            texts = (v if v is None or type(v) is str else json.dumps(v) for v in values)
            # JSON can spell half of a surrogate pair, which UTF-8 cannot.
            values = [text and text.encode(errors="backslashreplace") for text in texts]
        elif pa.types.is_floating(kind):
            values = [math.nan if value == "NaN" else value for value in values]
        return pa.array(values, kind)


def _is_object_of_columns(document: Any) -> bool:
    """Return whether it is what `DataFrame.to_json` writes: each column by the same index."""
    columns = list(document.values()) if isinstance(document, dict) else []
    return bool(columns) and all(
        isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns
    )


def _number(value: Any) -> float | None:
    """Return the value as a number, or None if it is none. Spark writes NaN as text."""
    if value is None:
        return math.nan
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
        return float(value)
    return number_parser.value_of(str(value), ".")
