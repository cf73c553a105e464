"""Reads Parquet files: only the chosen columns, and only the row groups of one chunk."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.files import DataFile
from hive.ml.io.formats.table import (
    NO_VALUES,
    Chunk,
    ColumnGroup,
    ColumnShape,
    RawChunk,
    Table,
    even_chunks,
    not_numeric_error,
    rows_per_chunk,
)

_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARK_SPARSE = 0


# A row group can be decoded only from its start, so each cut into one costs reading time.
MAX_CHUNKS_PER_ROW_GROUP = 8
_BATCHES_PER_CHUNK = 8
_BUFFER_BYTES = 256 * 1024
_LISTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
_NUMBERS = (
    *(pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal),
    *(pa.types.is_boolean, pa.types.is_null),
)


class ParquetTable(Table):
    """A Parquet file, of which only the footer is read when it is opened."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        with self._reader() as reader:
            schema, footer = reader.schema_arrow, reader.metadata
            heights = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
        self.names = schema.names
        # pandas stores a frame's index as columns.
        described = (schema.pandas_metadata or {}).get("index_columns", [])
        self.implicit = [name for name in described if isinstance(name, str)]
        self._types = dict(zip(schema.names, schema.types, strict=True))
        self._edges = [0, *accumulate(heights)]

    def shape(self, name: str) -> ColumnShape:
        """Return the shape of a column of numbers, lists of numbers or Spark vectors."""
        kind = _value_type(self._types[name])
        if pa.types.is_null(kind):
            return NO_VALUES
        kind = pa.list_(pa.float64()) if _is_spark_vector(kind) else kind
        is_list = any(test(kind) for test in _LISTS)
        item = kind.value_type if is_list else kind
        if not any(test(item) for test in _NUMBERS):
            is_text = "string" in str(kind) and not pa.types.is_nested(kind)
            raise not_numeric_error(self.file, name, "text" if is_text else kind)
        single = pa.types.is_floating(item) and item.bit_width <= 32
        shape = ColumnShape(single, self._list_length(name) if is_list else None)
        return NO_VALUES if shape.length == 0 else shape

    def cell_type(self, name: str) -> pa.DataType:
        """Return the column's type, or the type of its values if it is dictionary-encoded."""
        return _value_type(self._types[name])

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Plan chunks by joining small row groups and dividing large ones."""
        height, chunks = rows_per_chunk(groups), list[Chunk]()
        for start, stop in pairwise(self._edges):
            if chunks and stop - chunks[-1].start <= height:
                start = chunks.pop().start
            count = min(math.ceil((stop - start) / height / 1.5), MAX_CHUNKS_PER_ROW_GROUP)
            chunks += even_chunks(start, stop, min(count, stop - start))
        return chunks

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Read a chunk in small batches, filling the matrices as they arrive."""
        matrices: list[Floats] = [
            np.empty((chunk.rows, group.width), group.dtype) for group in groups
        ]
        cell_batches: dict[str, list[Any]] = {name: [] for name in cells}
        names = list(dict.fromkeys([*(name for group in groups for name in group.shapes), *cells]))
        row = 0
        for batch in self._batches(chunk, names, rows_per_chunk(groups) // _BATCHES_PER_CHUNK + 1):
            for group, matrix in zip(groups, matrices, strict=True):
                self._fill(matrix[row : row + len(batch)], batch, group, chunk, row)
            for name in cells:
                cell_batches[name].append(batch[name].cast(_value_type(self._types[name])))
            row += len(batch)
        return RawChunk(matrices, {name: pa.concat_arrays(cell_batches[name]) for name in cells})

    def _fill(self, matrix: Floats, batch: Any, group: ColumnGroup, chunk: Chunk, row: int) -> None:
        offset = 0
        for name, shape in group.shapes.items():
            column = _with_lists(batch[name])
            if _has_no_values(column):
                matrix[:, offset : offset + (shape.length or 1)] = np.nan
            elif shape.length is None:
                matrix[:, offset] = _to_floats(column, group.dtype)
            else:
                lengths = pc.list_value_length(column).fill_null(0).to_numpy()
                if (odd := np.flatnonzero((lengths != shape.length) & (lengths > 0))).size:
                    raise InputError(
                        f"{self.describe_row(chunk, row + odd[0])}: column '{name}' has a list of "
                        f"{lengths[odd[0]]} numbers, but its first has {shape.length}."
                    )
                part = matrix[:, offset : offset + shape.length]
                part[lengths == 0] = np.nan
                part[lengths > 0] = _to_floats(column.flatten(), group.dtype).reshape(
                    -1, shape.length
                )
            offset += shape.length or 1

    def _batches(self, chunk: Chunk, names: Sequence[str], height: int) -> Iterator[Any]:
        spans = enumerate(pairwise(self._edges))
        chosen = [i for i, (start, stop) in spans if start < chunk.stop and stop > chunk.start]
        row = self._edges[chosen[0]]
        with self._reader() as reader:
            for batch in reader.iter_batches(height, chosen, names, use_threads=False):
                if row + len(batch) > chunk.start:
                    yield batch[max(chunk.start - row, 0) : chunk.stop - row]
                row += len(batch)
                if row >= chunk.stop:
                    return

    def _list_length(self, name: str) -> int:
        if length := getattr(self._types[name], "list_size", None):
            return int(length)
        with self._reader() as reader:
            for batch in reader.iter_batches(256, columns=[name], use_threads=False):
                lengths = pc.list_value_length(_with_lists(batch[0])).to_pylist()
                if length := next(filter(None, lengths), None):
                    return int(length)
        return 0

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with self.file.open() as stream:
            try:
                yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            except pa.ArrowInvalid as error:
                reason = str(error).splitlines()[0].rstrip(".")
                raise InputError(f"Cannot read {self.file} as Parquet: {reason}.") from error

    @property
    def is_empty(self) -> bool:
        """Whether the file has no rows."""
        return not self._edges[-1]


def _is_spark_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and [field.name for field in kind] == _SPARK_VECTOR_FIELDS


def _spark_vectors_as_lists(vectors: Any) -> Any:
    """Return each vector as the list of all its numbers. A null one becomes an empty list."""
    kinds, sizes, indices, values = vectors.flatten()
    is_sparse = pc.equal(kinds, _SPARK_SPARSE).fill_null(False).to_numpy(False)
    given = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), given)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.repeat(np.arange(len(vectors)), given)
    columns = np.arange(len(rows)) - (np.cumsum(given) - given)[rows]
    columns[is_sparse[rows]] = indices.filter(is_sparse).flatten().to_numpy(False)
    numbers = np.zeros(starts[-1])
    numbers[starts[rows] + columns] = values.flatten().to_numpy(False)
    return pa.LargeListArray.from_arrays(starts, numbers)


def _value_type(kind: Any) -> Any:
    """Return a dictionary type's value type, because each row group has its own dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _has_no_values(column: Any) -> bool:
    is_list = any(test(column.type) for test in _LISTS)
    return not len(column.flatten()) if is_list else bool(column.null_count == len(column))


def _with_lists(column: Any) -> Any:
    return _spark_vectors_as_lists(column) if _is_spark_vector(column.type) else column


def _to_floats(column: Any, dtype: type[np.floating[Any]]) -> Floats:
    values: Floats = column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(False)
    return values
