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
from hive.ml.io.formats.table import (
    NO_VALUES,
    Chunk,
    ColumnGroup,
    ColumnShape,
    RawChunk,
    Table,
    not_numeric_error,
)
from hive.ml.io.formats.text_file import MAX_LINE_LENGTH, TextFile

Record = dict[str, Any]

_MAX_DOCUMENT_BYTES = MAX_LINE_LENGTH
_JSON_LINES_REMEDY = "Save it as JSON Lines, with one object on each line, or as Parquet."


class JsonTable(Table):
    """A JSON or JSON Lines file.

    Opening it reads the whole file, because a key may first appear on the last line.

    Arrow's reader is not used: it turns text that looks like a date into a timestamp, rounds large
    ids, and fails where one column has both text and numbers, as with Spark's `"NaN"`.
    """

    has_row_counts = False
    omits_nulls = True

    def __init__(self, text: TextFile) -> None:
        self.file, self._text = text.file, text
        self._chunks = text.plan_chunks()
        self._is_document = self._is_one_document()
        if self._is_document:
            self._chunks = [self._chunks[0]._replace(stop=self._chunks[-1].stop)]
        self._types, self._lengths = defaultdict[str, set[type]](set), dict[str, int]()
        self._large_int_bits, self._longest_keys = dict[str, int](), list[str]()
        for i, chunk in enumerate(self._chunks):
            self._chunks[i] = chunk._replace(
                rows=sum(map(self._record_types, self._records(chunk)))
            )
        # Only a row that leaves out no key shows the order of the columns.
        self.names = list(dict.fromkeys([*self._longest_keys, *self._types]))

    @property
    def is_empty(self) -> bool:
        """Whether the file has no records."""
        return not any(chunk.rows for chunk in self._chunks)

    def shape(self, name: str) -> ColumnShape:
        """Return the column's shape. A column of lists takes the length of its first list."""
        if dict in self._types[name]:
            raise not_numeric_error(self.file, name, "objects")
        if name in self._lengths:
            return ColumnShape(length=self._lengths[name])
        return ColumnShape() if self._types[name] - {list} else NO_VALUES

    def cell_type(self, name: str) -> pa.DataType:
        """Return the one type that holds all the column's values exactly, which may be text."""
        types, bits = self._types[name], self._large_int_bits.get(name, 0)
        if not types:
            return pa.null()
        if types == {bool}:
            return pa.bool_()
        if types == {int} and bits < 64:
            return pa.int64()
        return pa.float64() if types <= {int, float} and not bits else pa.string()

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Return the chunks that were found when the file was opened, without the empty ones."""
        return [chunk for chunk in self._chunks if chunk.rows]

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Parse a chunk's records into the requested matrices and cells."""
        wanted = {*cells, *(name for group in groups for name in group.shapes)}
        values: dict[str, list[Any]] = {name: [] for name in wanted}
        for _, record in self._records(chunk):
            for name, column in values.items():
                column.append(record.get(name))
        matrices: list[Floats] = [
            np.empty((chunk.rows, group.width), group.dtype) for group in groups
        ]
        for group, matrix in zip(groups, matrices, strict=True):
            offset = 0
            for name, shape in group.shapes.items():
                width = shape.length or 1
                matrix[:, offset : offset + width] = self._numbers(chunk, name, values[name], shape)
                offset += width
        return RawChunk(matrices, {name: self._cells(name, values[name]) for name in cells})

    def describe_row(self, chunk: Chunk, row: int) -> str:
        """Return the file's name and the row's line, or its row number in a single document."""
        number, _ = next(islice(self._records(chunk), row, None))
        return f"{self.file}, {'row' if self._is_document else 'line'} {number}"

    def _record_types(self, numbered: tuple[int, Record]) -> int:
        """Record the keys and value types of one record, and return 1 to count it."""
        _, record = numbered
        if len(record) > len(self._longest_keys):
            self._longest_keys = list(record)
        for name, value in record.items():
            types = self._types[name]
            if value is not None:
                # JSON has no NaN, so Spark writes it as text.
                types.add(float if value == "NaN" else type(value))
            if type(value) is list and value:
                self._lengths.setdefault(name, len(value))
            elif type(value) is int and abs(value) > 2**53:
                self._large_int_bits[name] = max(
                    self._large_int_bits.get(name, 0), value.bit_length()
                )
        return 1

    def _is_one_document(self) -> bool:
        """Return whether the file is one array of rows or object of columns, not JSON Lines."""
        first, *second = [*islice(filter(str.strip, self._text.first_lines()), 2)] or ["{}"]
        if first.lstrip().startswith("[") or first.strip() == "{":
            if self._chunks[-1].stop > _MAX_DOCUMENT_BYTES:
                message = (
                    f"{self.file} is one JSON document of more than {_MAX_DOCUMENT_BYTES:,} bytes."
                )
                raise InputError(message, remedy=_JSON_LINES_REMEDY)
            return True
        return not second and _is_object_of_columns(self._parse(first, 1))

    def _records(self, chunk: Chunk) -> Iterator[tuple[int, Record]]:
        """Yield each row with its line number, or in a document with its row number."""
        text = self._text.decode(chunk)
        if self._is_document:
            rows: Any = enumerate(self._rows_of(self._parse(text.lstrip("\ufeff"), 1)), 1)
        else:
            lines = enumerate(self._text.lines(text), chunk.line)
            rows = ((i, self._parse(line.rstrip(), i)) for i, line in lines if line.strip())
        for number, row in rows:
            if not isinstance(row, dict):
                place = f"{self.file}, {'row' if self._is_document else 'line'} {number}"
                raise InputError(f"{place}: this is not a JSON object.", remedy=_JSON_LINES_REMEDY)
            yield number, row

    def _rows_of(self, document: Any) -> list[Any]:
        if isinstance(document, list):
            return document
        if not _is_object_of_columns(document):
            raise InputError(f"{self.file} is JSON, but not a table.", remedy=_JSON_LINES_REMEDY)
        index = next(iter(document.values()))
        return [{name: column[key] for name, column in document.items()} for key in index]

    def _parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            reason = getattr(error, "msg", error)
            message = f"{self.file}, line {line}: this is not valid JSON ({reason})."
            raise InputError(message, remedy=_JSON_LINES_REMEDY) from error

    def _numbers(self, chunk: Chunk, name: str, values: list[Any], shape: ColumnShape) -> Floats:
        width = shape.length or 1
        if (
            width == 1
            and self._types[name] <= {int, float, bool}
            and name not in self._large_int_bits
        ):
            return np.array(values, np.float64).reshape(-1, 1)
        matrix = np.full((len(values), width), np.nan)
        for row, value in enumerate(values):
            if value is None or value == []:
                continue
            items = value if type(value) is list else [value]
            if len(items) != width:
                raise InputError(
                    f"{self.describe_row(chunk, row)}: column '{name}' has a list of "
                    f"{len(items)} numbers, but its first has {width}."
                )
            numbers = items if set(map(type, items)) == {float} else list(map(_to_number, items))
            if None in numbers:
                shown = str(items[numbers.index(None)])[:40]
                raise not_numeric_error(self.describe_row(chunk, row), name, f"text ('{shown}')")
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


def _to_number(value: Any) -> float | None:
    """Convert a JSON value to a number, or to None if it is not one. Spark writes NaN as text."""
    if value is None:
        return math.nan
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
        return float(value)
    return number_parser.parse_or_missing(str(value), ".")
