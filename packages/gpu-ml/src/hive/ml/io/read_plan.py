"""Opens every file of a dataset where it is stored, and plans which columns and chunks to read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from hive.core import InputError, plural
from hive.ml import engine
from hive.ml.io.columns.common_types import common_shapes, read_shapes
from hive.ml.io.columns.roles import ColumnResolver
from hive.ml.io.columns.selection import ColumnRequest, ResolvedColumns
from hive.ml.io.columns.value_scan import scan_values
from hive.ml.io.files import DataFile
from hive.ml.io.formats.csv.layout import CsvOptions
from hive.ml.io.formats.csv.reader import CsvTable
from hive.ml.io.formats.detection import open_table
from hive.ml.io.formats.folder_columns import with_folder_columns
from hive.ml.io.formats.npy import NpyTable, TableWithTargets
from hive.ml.io.formats.table import Chunk, Table

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ReadPlan:
    """The resolved columns, the chunks of every file, and notes for the user."""

    columns: ResolvedColumns
    chunks: list[tuple[Table, Chunk]]
    notes: list[str]


def plan_read(
    files: Sequence[DataFile], request: ColumnRequest, options: CsvOptions, targets: DataFile | None
) -> ReadPlan:
    """Decide which columns to read, and as what. `targets` is an .npy file that has y.

    The first file with rows names the columns, and all files together decide their types.
    """
    if targets and len(files) > 1:
        raise InputError(f"{targets} can be the target of one file, and not of {len(files)}.")
    tables: Sequence[Table] = with_folder_columns(_open_tables(files, options))
    if targets:
        (paired,) = _map_on_workers(partial(_with_targets, targets), tables)
        tables, request = [paired], replace(request, target=paired.target_names)
    resolver = ColumnResolver(request, tables)
    tables, scan = scan_values(tables, resolver.scan_request)
    candidates = resolver.candidates(scan)
    shapes = common_shapes(tables, _map_on_workers(partial(read_shapes, candidates), tables))
    columns, notes = resolver.columns(scan, shapes)
    numbers = [name for group in columns.groups for name in group.shapes]
    proven = {notation for table in tables for notation in table.number_formats(numbers)}
    for table in tables:
        table.assume_number_format(proven)
    planned = _map_on_workers(partial(_plan_chunks, columns), tables)
    return ReadPlan(
        columns,
        [(table, chunk) for table, chunks in planned for chunk in chunks],
        [*notes, *_collect_notes([table for table, _ in planned], columns.used)],
    )


def _map_on_workers(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call the function where the files can be read, which may be only on the workers."""
    return engine.map_each("open", function, items)


def _open_tables(files: Sequence[DataFile], options: CsvOptions) -> list[Table]:
    """Return the tables that have rows."""
    tables = _map_on_workers(partial(open_table, options=options), files)
    texts = [table for table in tables if isinstance(table, CsvTable)]
    if any(not table.named and not table.is_empty for table in texts):
        # Among parts without a header, as Spark writes them, an odd first row is data too.
        doubtful = [table.file for table in texts if table.header_may_be_data]
        again = _map_on_workers(
            partial(open_table, options=replace(options, header=False)), doubtful
        )
        reopened = {table.file: table for table in again}
        tables = [reopened.get(table.file, table) for table in tables]
    if not (tables := [table for table in tables if not table.is_empty]):
        raise InputError(
            f"{files[0]} has no rows" + (", nor has any other file." if files[1:] else ".")
        )
    return tables


def _plan_chunks(columns: ResolvedColumns, table: Table) -> tuple[Table, list[Chunk]]:
    return table, table.plan_chunks(columns.groups)


def _collect_notes(tables: Sequence[Table], used: Sequence[str]) -> list[str]:
    """Return the tables' notes, merging those that several files have in common."""
    alike = defaultdict[str, list[str]](list)
    for table in tables:
        for note in table.notes(used):
            alike[note.removeprefix(table.file.name)].append(note)
    return [
        f"{first} The same goes for {plural(len(others), 'other file')}." if others else first
        for first, *others in alike.values()
    ]


def _with_targets(targets: DataFile, table: Table) -> TableWithTargets:
    if not table.has_row_counts:
        raise InputError(
            f"{targets} can be the target of a Parquet or .npy file, and not of a text file.",
            remedy=f"Add it to {table.file} as a column.",
        )
    return TableWithTargets(table, NpyTable(targets))
