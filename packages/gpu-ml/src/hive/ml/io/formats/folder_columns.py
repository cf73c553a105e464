"""Adds the columns that a file has only through the folder that it is in.

These are the Hive-style partitions in its path, such as `year=2024`, and the columns that its
JSON leaves out because they have no value in this file.
"""

import os
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from hive.core import InputError
from hive.ml.io.files import DataFile
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.table import (
    NO_VALUES,
    Chunk,
    ColumnGroup,
    ColumnShape,
    NumberFormat,
    RawChunk,
    Table,
    not_numeric_error,
)

_PARTITION = re.compile(r"[^=]+=.*", re.DOTALL)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(
    r"-?(0|[1-9][0-9]{0,14})(\.([0-9]*[1-9]|0))?(e[+-][0-9]+)?|-?[1-9]\.[0-9]+E-?[0-9]+"
)


class _Constant(NamedTuple):
    """The value that a column has in every row of one file."""

    text: str | None
    type: pa.DataType


def with_folder_columns(tables: Sequence[Table]) -> list[Table]:
    """Return the tables with their partition columns, typed by the values in all the paths."""
    values = [_partition_values(table.file) for table in tables]
    keys = dict.fromkeys(key for file_values in values for key in file_values)
    types = {key: _infer_type([file_values.get(key) for file_values in values]) for key in keys}
    implicit = [key for key in keys if _is_part_of_given_path(key, tables, values)]
    sparse = sorted((t for t in tables if t.omits_nulls), key=lambda table: -len(table.names))
    all_names = list(dict.fromkeys(name for table in sparse for name in table.names))
    extended: list[Table] = []
    for table, path_values in zip(tables, values, strict=True):
        # Polars stores a partition column in the files too, with its exact type.
        stored = set(table.names)
        partition = {
            k: _Constant(text, types[k]) for k, text in path_values.items() if k not in stored
        }
        names = all_names if table.omits_nulls else table.names
        is_whole = not partition and len(names) == len(table.names)
        extended.append(table if is_whole else _ExtendedTable(table, names, partition, implicit))
    return extended


def _partition_values(file: DataFile) -> dict[str, str | None]:
    """Return the values in the file's path as text, since Arrow's guess would turn 007 into 7."""
    values: dict[str, str | None] = {}
    for folder in filter(_PARTITION.fullmatch, PurePosixPath(file.name).parent.parts):
        encoded = quote(os.fsencode(folder), safe="%=")
        key = unquote(encoded.partition("=")[0])
        partitioning = pyarrow.dataset.HivePartitioning(pa.schema({key: pa.string()}))
        try:
            values |= pyarrow.dataset.get_partition_keys(partitioning.parse(f"{encoded}/"))
        except pa.ArrowInvalid as error:
            message = f"{file}: the folder name '{folder}' is not UTF-8 text."
            raise InputError(message, remedy="Rename the folder.") from error
    return values


def _infer_type(texts: Sequence[str | None]) -> pa.DataType:
    given = {text for text in texts if text is not None}
    if not given:
        return pa.null()
    if all(map(_INTEGER.fullmatch, given)):
        return pa.int64()
    if all(map(_FLOAT.fullmatch, given)):
        return pa.float64()
    return pa.bool_() if {text.lower() for text in given} <= {"true", "false"} else pa.string()


def _is_part_of_given_path(
    key: str, tables: Sequence[Table], values: Sequence[Mapping[str, str | None]]
) -> bool:
    """Return whether the user typed this folder, as in `runs/seed=1/`, and it has one value."""
    having = [
        (table.file, path_values[key])
        for table, path_values in zip(tables, values, strict=True)
        if key in path_values
    ]
    typed = (
        folder in file.pattern.split("/")
        for file, _ in having
        for folder in file.name.split("/")[:-1]
        if unquote(folder.partition("=")[0]) == key and "=" in folder
    )
    return len({value for _, value in having}) == 1 and all(typed)


class _ExtendedTable(Table):
    """A table with extra columns, each of which has the same value in every row."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        partition: Mapping[str, _Constant],
        implicit: Sequence[str],
    ) -> None:
        self._table, absent = table, set(names).difference(table.names)
        self._constants = {**dict.fromkeys(absent, _Constant(None, pa.null())), **partition}
        self.file, self.named, self.has_row_counts = table.file, table.named, table.has_row_counts
        self.blank, self.spellings = table.blank, table.spellings
        self.quotes_text = table.quotes_text
        self.names = [*names, *(key for key in partition if key not in absent)]
        self.from_path = list(partition)
        self.implicit = [*table.implicit, *(key for key in partition if key in implicit)]

    @property
    def is_empty(self) -> bool:
        return self._table.is_empty

    def shape(self, name: str) -> ColumnShape:
        if name not in self._constants:
            return self._table.shape(name)
        if (text := self._constants[name].text) is None:
            return NO_VALUES
        # In a folder name, NA is text. A missing value is __HIVE_DEFAULT_PARTITION__.
        if number_parser.parse(text, ".") is None and text.lower() not in ("", "nan"):
            raise not_numeric_error(self.file, name, f"text ('{text}')")
        return ColumnShape()

    def cell_type(self, name: str) -> pa.DataType:
        constant = self._constants.get(name)
        return constant.type if constant else self._table.cell_type(name)

    def is_untyped(self, name: str) -> bool:
        return name not in self._constants and self._table.is_untyped(name)

    def number_formats(self, names: Sequence[str]) -> set[NumberFormat]:
        return self._table.number_formats(names)

    def assume_number_format(self, proven: Set[NumberFormat]) -> None:
        self._table.assume_number_format(proven)

    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        return self._table.plan_chunks([self._stored(group) for group in groups])

    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        stored = [self._stored(group) for group in groups]
        stored_cells = [name for name in cells if name not in self._constants]
        if not stored_cells and not any(group.shapes for group in stored):
            stored_cells = [
                *self._table.names[:1]
            ]  # Only reading something tells how many rows there are.
        contents = self._table.read(chunk, [*stored, ColumnGroup({})], stored_cells)
        *matrices, no_columns = contents.matrices
        constants = {n: self._cells(n, len(no_columns)) for n in cells if n in self._constants}
        return RawChunk(
            [
                self._add_constants(matrix, group)
                for matrix, group in zip(matrices, groups, strict=True)
            ],
            contents.cells | constants,
            contents.notes,
        )

    def describe_row(self, chunk: Chunk, row: int) -> str:
        return self._table.describe_row(chunk, row)

    def notes(self, used: Sequence[str]) -> list[str]:
        return self._table.notes(used)

    def _stored(self, group: ColumnGroup) -> ColumnGroup:
        shapes = {n: shape for n, shape in group.shapes.items() if n not in self._constants}
        return group._replace(shapes=shapes)

    def _add_constants(self, matrix: Any, group: ColumnGroup) -> Any:
        if matrix.shape[1] == group.width:
            return matrix
        texts = {name: constant.text or "" for name, constant in self._constants.items()}
        row = [number_parser.parse_or_missing(texts.get(name, ""), ".") for name in group.sources]
        wide = np.tile(np.array(row, group.dtype), (len(matrix), 1))
        wide[:, [name not in texts for name in group.sources]] = matrix
        return wide

    def _cells(self, name: str, rows: int) -> Any:
        text, kind = self._constants[name]
        return pa.repeat(pa.scalar(text).cast(kind), rows)
