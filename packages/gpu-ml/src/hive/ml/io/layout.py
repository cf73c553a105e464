"""Looks at every file of the data, where the files are, and cuts them into pieces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hive.core import InputError
from hive.ml import engine
from hive.ml.io.columns import Choice, Columns
from hive.ml.io.csv_layout import Hints
from hive.ml.io.locations import File
from hive.ml.io.npy import NpyTable, WithTargets
from hive.ml.io.table import Piece, Table
from hive.ml.io.tables import open_table


@dataclass(frozen=True)
class Layout:
    columns: Columns
    pieces: list[tuple[Table, Piece]]
    notes: list[str]


def lay_out(files: Sequence[File], choice: Choice, hints: Hints, targets: File | None) -> Layout:
    """The first file with rows decides the columns. `targets` is an .npy file that has y."""
    if targets and len(files) > 1:
        raise InputError(f"{targets} can be the target of one file, and not of {len(files)}.")
    task = engine.later("open", partial(_first, files, choice, hints, targets))
    ((first, rest),) = engine.compute([task])
    others = (partial(_another, file, first.pieces[0][0], first.columns, hints) for file in rest)
    layouts = [first, *engine.compute([engine.later("open", other) for other in others])]
    widest = max(layouts, key=lambda layout: np.dtype(layout.columns.features.dtype).itemsize)
    return Layout(
        widest.columns,
        [piece for layout in layouts for piece in layout.pieces],
        [note for layout in layouts for note in layout.notes],
    )


def _first(
    files: Sequence[File], choice: Choice, hints: Hints, targets: File | None
) -> tuple[Layout, Sequence[File]]:
    for at, file in enumerate(files):
        if not (table := open_table(file, hints)).is_empty:
            if targets:
                table = _with_targets(table, targets)
                choice = replace(choice, target=table.target_names)
            return _cut(table, choice.columns_of(table)), files[at + 1 :]
    raise InputError(
        f"{files[0]} has no rows" + (", nor has any other file." if files[1:] else ".")
    )


def _another(file: File, first: Table, columns: Columns, hints: Hints) -> Layout:
    if (table := open_table(file, hints)).is_empty:
        return Layout(columns, [], [])
    columns.check(table, first)
    if not all(table.shape(name).single for name in columns.features.shapes):
        columns = replace(columns, features=columns.features._replace(dtype=np.float64))
    return _cut(table, columns)


def _cut(table: Table, columns: Columns) -> Layout:
    pieces = table.cut(columns.groups)
    return Layout(columns, [(table, piece) for piece in pieces], table.notes(columns.used))


def _with_targets(table: Table, targets: File) -> WithTargets:
    if not table.counted:
        raise InputError(
            f"{targets} can be the target of a Parquet or .npy file, and not of CSV.",
            remedy=f"Add it to {table.file} as a column.",
        )
    return WithTargets(table, NpyTable(targets))
