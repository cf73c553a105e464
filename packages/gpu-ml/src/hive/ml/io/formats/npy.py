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
from hive.ml.io.files import File
from hive.ml.io.formats.table import (
    Contents,
    Group,
    Piece,
    Shape,
    Table,
    even_pieces,
    not_numbers,
    numbered_names,
    rows_per_piece,
)

_LONGEST_HEADER = 2**20


class NpyTable(Table):
    def __init__(self, file: File) -> None:
        self.file = file
        head = io.BytesIO(file.read(0, _LONGEST_HEADER))
        shape, self._by_column, self._dtype = _header(file, head)
        self._offset = head.tell()
        self.rows, self._width = shape[0], math.prod(shape[1:])
        self.named = self._dtype.names is not None
        if self._offset + self.rows * self._width * self._dtype.itemsize > file.size:
            raise InputError(f"{file} is cut short.", remedy="Save or copy it again.")
        self.names = self._dtype.names or numbered_names(self._width)

    @property
    def is_empty(self) -> bool:
        return not self.rows

    def shape(self, name: str) -> Shape:
        field = self._dtype[name] if self.named else self._dtype
        if field.base.kind not in "biuf":
            raise not_numbers(self.file, name, "text" if field.base.kind in "SU" else field.base)
        single = field.base.kind == "f" and field.base.itemsize <= 4
        return Shape(single, math.prod(field.shape) if field.shape else None)

    def cell_type(self, name: str) -> pa.DataType:
        return _arrow(self._column(np.zeros((1, self._width), self._dtype), name)).type

    def cut(self, groups: Sequence[Group]) -> list[Piece]:
        # Rows are stored whole, so the columns that are not wanted take room too.
        whole = Group({"": Shape(length=math.ceil(self._width * self._dtype.itemsize / 8))})
        height = min(rows_per_piece(groups), rows_per_piece([whole]))
        return even_pieces(0, self.rows, math.ceil(self.rows / height))

    def read(self, piece: Piece, groups: Sequence[Group], cells: Sequence[str]) -> Contents:
        rows = self._rows(piece)
        columns = {name: self._column(rows, name) for name in cells}
        return Contents(
            [self._matrix(rows, group) for group in groups],
            {name: _arrow(column) for name, column in columns.items()},
        )

    def _rows(self, piece: Piece) -> NDArray[Any]:
        size = self._dtype.itemsize
        with self.file.open() as stream:

            def values(start: int, count: int) -> NDArray[Any]:
                data = stream.read_at(count * size, self._offset + start * size)
                return np.frombuffer(data, self._dtype)

            if self._by_column:
                starts = range(piece.start, self.rows * self._width, self.rows)
                return np.stack([values(start, piece.rows) for start in starts], axis=1)
            flat = values(piece.start * self._width, piece.rows * self._width)
        return flat.reshape(piece.rows, self._width)

    def _matrix(self, rows: NDArray[Any], group: Group) -> Floats:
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
        return {name: at for at, name in enumerate(self.names)}


class WithTargets(Table):
    """X in one file and y in another, whose columns go by its name."""

    def __init__(self, table: Table, targets: NpyTable) -> None:
        self._table, self._targets = table, targets
        name, count = targets.file.name, len(targets.names)
        self.target_names = [name] if count == 1 else [f"{name}:{own}" for own in targets.names]
        self._own = dict(zip(self.target_names, targets.names, strict=True))
        self.file, self.named, self.implicit = table.file, table.named, table.implicit
        self.names, self.from_path = [*table.names, *self._own], table.from_path

    @property
    def is_empty(self) -> bool:
        return self._table.is_empty

    def shape(self, name: str) -> Shape:
        return (
            self._targets.shape(self._own[name]) if name in self._own else self._table.shape(name)
        )

    def cell_type(self, name: str) -> pa.DataType:
        if name in self._own:
            return self._targets.cell_type(self._own[name])
        return self._table.cell_type(name)

    def cut(self, groups: Sequence[Group]) -> list[Piece]:
        pieces = self._table.cut(groups)
        if pieces[-1].stop != self._targets.rows:
            raise InputError(
                f"{self._targets.file} has {self._targets.rows:,} rows, "
                f"but {self.file} has {pieces[-1].stop:,}."
            )
        return pieces

    def read(self, piece: Piece, groups: Sequence[Group], cells: Sequence[str]) -> Contents:
        """A group is wholly of one file or the other."""
        are_targets = [not self._own.keys().isdisjoint(group.shapes) for group in groups]
        pairs = list(zip(groups, are_targets, strict=True))
        X = self._table.read(
            piece, [g for g, y in pairs if not y], [name for name in cells if name not in self._own]
        )
        y = self._targets.read(
            piece,
            [Group({self._own[n]: s for n, s in g.shapes.items()}) for g, y in pairs if y],
            [self._own[name] for name in cells if name in self._own],
        )
        labels = {name: y.cells[self._own[name]] for name in cells if name in self._own}
        matrices = [(y if is_target else X).matrices.pop(0) for is_target in are_targets]
        return Contents(matrices, X.cells | labels)


def _header(file: File, head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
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


def _arrow(column: NDArray[Any]) -> Any:
    native = column.astype(column.dtype.newbyteorder("="))
    return pa.array(native.tolist() if native.ndim > 1 else native)
