"""Writes result tables one part at a time, into a file that appears only when it is complete."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.lib import format as npy_format

from hive.core import InputError, atomic_write
from hive.ml.io.files import FORMATS
from hive.ml.io.formats.csv.spreadsheets import guard_formula

ResultRows = Mapping[str, Any]
"""Columns of one length, as NumPy or Arrow arrays."""


def write_rows(path: Path, parts: Iterable[ResultRows], total: int) -> int:
    """Write the rows, and return how many cells were escaped so as not to run as formulas.

    The path's suffix chooses the format. There must be at least one part, and `total` rows in all.
    """
    suffix, tables = path.suffix.lower(), map(pa.table, parts)
    with atomic_write(path) as draft:
        if FORMATS[suffix] == "CSV":
            return _write_csv(draft, tables, "\t" if suffix == ".tsv" else ",")
        if FORMATS[suffix] == "Parquet":
            _write_parquet(draft, tables)
        else:
            _write_npy(draft, tables, total)
    return 0


def concat_rows(parts: Iterable[ResultRows]) -> ResultRows:
    """Join several parts into one set of columns."""
    table = pa.concat_tables(map(pa.table, parts))
    return dict(zip(table.column_names, table.combine_chunks().columns, strict=True))


def _write_parquet(draft: Path, tables: Iterator[Any]) -> None:
    first = next(tables)
    with draft.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(draft: Path, tables: Iterator[Any], delimiter: str) -> int:
    """Return the number of guarded cells. Arrow puts all text in quotes."""
    guarded = 0
    with draft.open("wb") as file:
        for i, table in enumerate(tables):
            names, in_header = _guard_cells(table.column_names)
            columns, counts = zip(*map(_csv_column, table.columns), strict=True)
            guarded += sum(counts) + (0 if i else in_header)
            options = pyarrow.csv.WriteOptions(include_header=not i, delimiter=delimiter)
            pyarrow.csv.write_csv(pa.table(list(columns), names), file, options)
    return guarded


def _csv_column(column: Any) -> tuple[Any, int]:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column, 0
    texts, count = _guard_cells(
        [cell if cell is None else str(cell) for cell in column.to_pylist()]
    )
    return pa.array(texts, pa.string()), count


def _guard_cells(texts: Sequence[str | None]) -> tuple[list[str | None], int]:
    """Return the texts as cells, and how many of them got a guard."""
    cells = [text and guard_formula(text) for text in texts]
    pairs = zip(texts, cells, strict=True)
    return cells, sum(
        _apostrophes(cell) > _apostrophes(text) for text, cell in pairs if cell != text
    )


def _apostrophes(text: str | None) -> int:
    return (text or "").count("'")


def _write_npy(draft: Path, tables: Iterator[Any], total: int) -> None:
    matrices = map(_to_matrix, tables)
    first = next(matrices)
    header = npy_format.header_data_from_array_1_0(first) | {"shape": (total, *first.shape[1:])}
    with draft.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        for matrix in chain([first], matrices):
            file.write(matrix.astype(first.dtype, copy=False).data)


def _to_matrix(table: Any) -> Any:
    columns = [column.to_numpy() for column in table.columns]
    for name, column in zip(table.column_names, columns, strict=True):
        if column.dtype.kind not in "biuf":
            raise InputError(
                f"An .npy file holds only numbers, and '{name}' is text.",
                remedy="Write a .parquet or .csv file.",
            )
    return np.column_stack(columns) if columns[1:] else np.ascontiguousarray(columns[0])
