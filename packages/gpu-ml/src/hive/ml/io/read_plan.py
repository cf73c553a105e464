"""Looks at every file of the data, where the files are, and cuts them into pieces."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from hive.core import InputError, plural
from hive.ml import engine
from hive.ml.io.columns.common_types import common_shapes, shapes_in
from hive.ml.io.columns.roles import Roles
from hive.ml.io.columns.selection import Choice, Columns
from hive.ml.io.columns.value_scan import survey
from hive.ml.io.files import File
from hive.ml.io.formats.csv.layout import Hints
from hive.ml.io.formats.csv.reader import CsvTable
from hive.ml.io.formats.detection import open_table
from hive.ml.io.formats.folder_columns import with_folder_columns
from hive.ml.io.formats.npy import NpyTable, WithTargets
from hive.ml.io.formats.table import Piece, Table

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Layout:
    columns: Columns
    pieces: list[tuple[Table, Piece]]
    notes: list[str]


def lay_out(files: Sequence[File], choice: Choice, hints: Hints, targets: File | None) -> Layout:
    """Decide which columns to read, and as what. `targets` is an .npy file that has y.

    The first file with rows names the columns, and all files together decide their types.
    """
    if targets and len(files) > 1:
        raise InputError(f"{targets} can be the target of one file, and not of {len(files)}.")
    tables: Sequence[Table] = with_folder_columns(_open(files, hints))
    if targets:
        (paired,) = _for_each(partial(_with_targets, targets), tables)
        tables, choice = [paired], replace(choice, target=paired.target_names)
    roles = Roles(choice, tables)
    tables, answers = survey(tables, roles.questions)
    candidates = roles.candidates(answers)
    shapes = common_shapes(tables, _for_each(partial(shapes_in, candidates), tables))
    columns, notes = roles.columns(answers, shapes)
    numbers = [name for group in columns.groups for name in group.shapes]
    proven = {notation for table in tables for notation in table.notations(numbers)}
    for table in tables:
        table.assume_notation(proven)
    cuts = _for_each(partial(_cut, columns), tables)
    return Layout(
        columns,
        [(table, piece) for table, pieces in cuts for piece in pieces],
        [*notes, *_notes([table for table, _ in cuts], columns.used)],
    )


def _for_each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call the function where the files can be read, which may be only on the workers."""
    return engine.map_each("open", function, items)


def _open(files: Sequence[File], hints: Hints) -> list[Table]:
    """Return the tables that have rows."""
    tables = _for_each(partial(open_table, hints=hints), files)
    texts = [table for table in tables if isinstance(table, CsvTable)]
    if any(not table.named and not table.is_empty for table in texts):
        # Among parts without a header, as Spark writes them, an odd first row is data too.
        doubtful = [table.file for table in texts if table.header_may_be_data]
        again = _for_each(partial(open_table, hints=replace(hints, header=False)), doubtful)
        reopened = {table.file: table for table in again}
        tables = [reopened.get(table.file, table) for table in tables]
    if not (tables := [table for table in tables if not table.is_empty]):
        raise InputError(
            f"{files[0]} has no rows" + (", nor has any other file." if files[1:] else ".")
        )
    return tables


def _cut(columns: Columns, table: Table) -> tuple[Table, list[Piece]]:
    return table, table.cut(columns.groups)


def _notes(tables: Sequence[Table], used: Sequence[str]) -> list[str]:
    """Return the tables' notes, with one for all files that have the same."""
    alike = defaultdict[str, list[str]](list)
    for table in tables:
        for note in table.notes(used):
            alike[note.removeprefix(table.file.name)].append(note)
    return [
        f"{first} The same goes for {plural(len(others), 'other file')}." if others else first
        for first, *others in alike.values()
    ]


def _with_targets(targets: File, table: Table) -> WithTargets:
    if not table.counted:
        raise InputError(
            f"{targets} can be the target of a Parquet or .npy file, and not of a text file.",
            remedy=f"Add it to {table.file} as a column.",
        )
    return WithTargets(table, NpyTable(targets))
