"""Writes results a part at a time, into a file that appears only once it is whole."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.lib import format as npy_format

from hive.core import InputError, csv_cell, replacing
from hive.ml.io.locations import KINDS

Rows = Mapping[str, Any]
"""Columns of one length, as NumPy or Arrow arrays."""

_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?")


def write_rows(path: Path, parts: Iterable[Rows], total: int) -> None:
    """The suffix picks the format. There is at least one part, and `total` rows in all."""
    writers: Mapping[str, Callable[[Path, Iterator[Any]], None]] = {
        "Parquet": _write_parquet,
        "CSV": lambda draft, tables: _write_csv(draft, tables, path.suffix.lower()),
        ".npy": lambda draft, tables: _write_npy(draft, tables, total),
    }
    with replacing(path) as draft:
        writers[KINDS[path.suffix.lower()]](draft, map(pa.table, parts))


def joined(parts: Iterable[Rows]) -> Rows:
    table = pa.concat_tables(map(pa.table, parts), promote_options="permissive")
    return dict(zip(table.column_names, table.combine_chunks().columns, strict=True))


def _write_parquet(draft: Path, tables: Iterator[Any]) -> None:
    first = next(tables)
    with draft.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                message = f"A kept column has different types in different files: {error}."
                raise InputError(message, remedy="Write CSV, which has no types.") from error


def _write_csv(draft: Path, tables: Iterator[Any], suffix: str) -> None:
    """Arrow puts all text in quotes."""
    delimiter = "\t" if suffix == ".tsv" else ","
    with draft.open("wb") as file:
        for at, table in enumerate(tables):
            names = list(map(_as_text, table.column_names))
            options = pyarrow.csv.WriteOptions(include_header=not at, delimiter=delimiter)
            pyarrow.csv.write_csv(pa.table(list(map(_cells, table.columns)), names), file, options)


def _cells(column: Any) -> Any:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    texts = [cell if cell is None else _as_text(str(cell)) for cell in column.to_pylist()]
    return pa.array(texts, pa.string())


def _as_text(cell: str) -> str:
    """A kept column of a CSV file is text, but its `-5` is no formula."""
    return cell if _SIGNED_NUMBER.fullmatch(cell) else csv_cell(cell)


def _write_npy(draft: Path, tables: Iterator[Any], total: int) -> None:
    matrices = map(_matrix, tables)
    first = next(matrices)
    header = npy_format.header_data_from_array_1_0(first) | {"shape": (total, *first.shape[1:])}
    with draft.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        for matrix in chain([first], matrices):
            file.write(matrix.astype(first.dtype, copy=False).data)


def _matrix(table: Any) -> Any:
    columns = [column.to_numpy() for column in table.columns]
    for name, column in zip(table.column_names, columns, strict=True):
        if column.dtype.kind not in "biuf":
            raise InputError(
                f"An .npy file holds only numbers, and '{name}' is text.",
                remedy="Write a .parquet or .csv file.",
            )
    return np.column_stack(columns) if columns[1:] else np.ascontiguousarray(columns[0])
