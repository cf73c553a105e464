"""Reads NumPy's .npy files: a vector, a matrix, or records with named fields."""

import io
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.files import DataFile
from hive.ml.io.formats.table import (
    Chunk,
    ColumnGroup,
    ColumnShape,
    RawChunk,
    Table,
    even_chunks,
    not_numeric_error,
    numbered_names,
    rows_per_chunk,
)

_MAX_HEADER_BYTES = 2**20


class NpyTable(Table):
    """An .npy file, of which only the header is read when it is opened."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        head = io.BytesIO(file.read(0, _MAX_HEADER_BYTES))
        shape, self._by_column, self._dtype = _read_header(file, head)
        self._offset = head.tell()
        self.rows, self._width = shape[0], math.prod(shape[1:])
        self.named = self._dtype.names is not None
        if self._offset + self.rows * self._width * self._dtype.itemsize > file.size:
            raise InputError(f"{file} is cut short.", remedy="Save or copy it again.")
        self.names = self._dtype.names or numbered_names(self._width)

    @property
    def is_empty(self) -> bool:
        """Whether the array has no rows."""
        return not self.rows

    def shape(self, name: str) -> ColumnShape:
        """Return the shape of a column, or of a field of a record array."""
        field = self._dtype[name] if self.named else self._dtype
        if field.base.kind not in "biuf":
            raise not_numeric_error(
                self.file, name, "text" if field.base.kind in "SU" else field.base
            )
        single = field.base.kind == "f" and field.base.itemsize <= 4
        return ColumnShape(single, math.prod(field.shape) if field.shape else None)

    def cell_type(self, name: str) -> pa.DataType:
        """Return the Arrow type that matches the column's NumPy type."""
        return _to_arrow(self._column(np.zeros((1, self._width), self._dtype), name)).type

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Split the rows into chunks of equal size."""
        # Rows are stored whole, so the columns that are not wanted take room too.
        whole = ColumnGroup(
            {"": ColumnShape(length=math.ceil(self._width * self._dtype.itemsize / 8))}
        )
        height = min(rows_per_chunk(groups), rows_per_chunk([whole]))
        return even_chunks(0, self.rows, math.ceil(self.rows / height))

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Read a chunk's rows, and select the requested columns from them."""
        rows = self._rows(chunk)
        columns = {name: self._column(rows, name) for name in cells}
        return RawChunk(
            [self._matrix(rows, group) for group in groups],
            {name: _to_arrow(column) for name, column in columns.items()},
        )

    def _rows(self, chunk: Chunk) -> NDArray[Any]:
        size = self._dtype.itemsize
        with self.file.open() as stream:

            def values(start: int, count: int) -> NDArray[Any]:
                data = stream.read_at(count * size, self._offset + start * size)
                return np.frombuffer(data, self._dtype)

            if self._by_column:
                starts = range(chunk.start, self.rows * self._width, self.rows)
                return np.stack([values(start, chunk.rows) for start in starts], axis=1)
            flat = values(chunk.start * self._width, chunk.rows * self._width)
        return flat.reshape(chunk.rows, self._width)

    def _matrix(self, rows: NDArray[Any], group: ColumnGroup) -> Floats:
        if not group.shapes:
            rows = np.empty((len(rows), 0))
        elif self.named:
            rows = np.hstack([rows[name].reshape(len(rows), -1) for name in group.shapes])
        elif list(group.shapes) != self.names:
            rows = rows[:, [self._position[name] for name in group.shapes]]
        return np.require(rows, group.dtype, ["C", "ALIGNED"])

    def _column(self, rows: NDArray[Any], name: str) -> NDArray[Any]:
        return rows[name][:, 0] if self.named else rows[:, self._position[name]]

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}


class TableWithTargets(Table):
    """A table of features paired with an .npy file of targets.

    The target columns are named after the targets file.
    """

    def __init__(self, table: Table, targets: NpyTable) -> None:
        self._table, self._targets = table, targets
        name, count = targets.file.name, len(targets.names)
        self.target_names = (
            [name] if count == 1 else [f"{name}:{column}" for column in targets.names]
        )
        self._target_columns = dict(zip(self.target_names, targets.names, strict=True))
        self.file, self.named, self.implicit = table.file, table.named, table.implicit
        self.names, self.from_path = [*table.names, *self._target_columns], table.from_path

    @property
    def is_empty(self) -> bool:
        """Whether the table of features has no rows."""
        return self._table.is_empty

    def shape(self, name: str) -> ColumnShape:
        """Return the column's shape from whichever file has it."""
        return (
            self._targets.shape(self._target_columns[name])
            if name in self._target_columns
            else self._table.shape(name)
        )

    def cell_type(self, name: str) -> pa.DataType:
        """Return the column's type from whichever file has it."""
        if name in self._target_columns:
            return self._targets.cell_type(self._target_columns[name])
        return self._table.cell_type(name)

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Plan the chunks of the features, and check that both files have equally many rows."""
        chunks = self._table.plan_chunks(groups)
        if chunks[-1].stop != self._targets.rows:
            raise InputError(
                f"{self._targets.file} has {self._targets.rows:,} rows, "
                f"but {self.file} has {chunks[-1].stop:,}."
            )
        return chunks

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Read the same rows from both files. Each group comes entirely from one of them."""
        are_targets = [not self._target_columns.keys().isdisjoint(group.shapes) for group in groups]
        pairs = list(zip(groups, are_targets, strict=True))
        X = self._table.read(
            chunk,
            [g for g, y in pairs if not y],
            [name for name in cells if name not in self._target_columns],
        )
        y = self._targets.read(
            chunk,
            [
                ColumnGroup({self._target_columns[n]: s for n, s in g.shapes.items()})
                for g, y in pairs
                if y
            ],
            [self._target_columns[name] for name in cells if name in self._target_columns],
        )
        labels = {
            name: y.cells[self._target_columns[name]]
            for name in cells
            if name in self._target_columns
        }
        matrices = [(y if is_target else X).matrices.pop(0) for is_target in are_targets]
        return RawChunk(matrices, X.cells | labels)


def _read_header(file: DataFile, head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        is_first = npy_format.read_magic(head) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(head)
    except (ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {file} as a NumPy array: {error}.") from error
    if dtype.hasobject:
        raise InputError(
            f"{file} holds pickled objects, and reading those could run code.",
            remedy="Save numbers, or text as array.astype(str).",
        )
    if len(shape) not in ((1,) if dtype.names else (1, 2)):
        raise InputError(
            f"{file} has the shape {shape}, which is no table.",
            remedy="Save one row for each sample, such as array.reshape(len(array), -1).",
        )
    return shape, by_column, dtype


def _to_arrow(column: NDArray[Any]) -> Any:
    native = column.astype(column.dtype.newbyteorder("="))
    return pa.array(native.tolist() if native.ndim > 1 else native)
