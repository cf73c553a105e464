"""Reads a table for a fitted model, and writes the model's results."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hive.core import InputError, plural
from hive.core.cli import progress, warn
from hive.ml.cli.session import Session, format_bar
from hive.ml.io.chunk_reader import LoadedChunk
from hive.ml.io.columns.selection import ColumnRequest
from hive.ml.io.dataset import FileDataset, MissingStrategy
from hive.ml.io.model_file import SavedModel
from hive.ml.io.writers import ResultRows, concat_rows, write_rows

NEIGHBOR = "neighbor"


def read_for_model(
    saved: SavedModel,
    session: Session,
    data: Sequence[str],
    request: ColumnRequest,
    missing: MissingStrategy | None,
) -> FileDataset:
    """Read the columns that a saved model needs.

    Missing values are filled in as they were for the fit, unless `missing` says otherwise.
    """
    model = saved.model
    if saved.fill is not None and missing in (None, "mean"):
        missing = saved.fill
    names = list(getattr(model, "feature_names_in_", ()))
    classes = (
        model.classes_.tolist() if isinstance(getattr(model, "classes_", 0), np.ndarray) else ()
    )
    return session.read(data, request.for_model(names, model.n_features_in_, classes), missing)


def write_columns(output: Path, table: FileDataset, names: Sequence[str], *arrays: Any) -> int:
    """Write the arrays as columns called `names`, and return the number of guarded cells.

    A guarded cell is one that got a leading `'` so that a spreadsheet does not run it as a formula.
    """
    check_unique_names([*table.columns.keep, *names])
    return write_with_progress(
        output, table.fetch(partial(_result_columns, names), *arrays), table.rows
    )


def write_with_progress(output: Path, chunks: Iterator[ResultRows], total: int) -> int:
    """Write the rows with a progress bar. Warn of any guarded cells, and return their number."""
    with progress(f"Writing {output}") as update:
        guarded = write_rows(
            output, _report_progress(chunks, total, f"Writing {output}", update), total
        )
    if guarded:
        warn(
            f"{output}: put a ' before {plural(guarded, 'cell')} that a spreadsheet would take "
            "for a formula. hive ml removes it when it reads the file. For other programs, "
            "write a .parquet file."
        )
    return guarded


def check_unique_names(names: Sequence[str]) -> None:
    """Refuse an output in which two columns would have the same name."""
    if len(set(names)) < len(names):
        name = next(name for i, name in enumerate(names) if name in names[:i])
        raise InputError(
            f"The output would have two columns named '{name}'.", remedy="Leave it out of --keep."
        )


def report_fields(
    table: FileDataset, data: Sequence[str], columns: Sequence[str], guarded: int
) -> dict[str, Any]:
    """Return the `--json` fields that all commands that write a table have in common."""
    return {
        "data": data,
        "rows": table.rows,
        "dropped_rows": table.dropped,
        "columns": columns,
        "guarded_cells": guarded,
    }


def write_neighbors(
    output: Path,
    queries: FileDataset,
    searched: FileDataset | None,
    dropped: NDArray[np.int64] | None,
    distances: Any,
    indices: Any,
) -> tuple[list[str], int]:
    """Write a row for each query and neighbour. Return the column names and guarded cell count.

    Row numbers refer to the input files, even if some rows were dropped. For a saved model,
    `searched` is None and `dropped` holds the numbers of the rows that its fit left out.
    """
    neighbor_ids = [f"{NEIGHBOR}_{name}" for name in searched.columns.keep] if searched else []
    names = [*queries.columns.keep, "query", "rank", NEIGHBOR, *neighbor_ids, "distance"]
    check_unique_names(names)
    chunks = queries.fetch(_neighbor_rows, distances, indices)
    if searched and (neighbor_ids or searched.dropped):
        chunks = _join_neighbor_ids(chunks, concat_rows(searched.fetch(_neighbor_ids)))
    elif dropped is not None:
        chunks = _restore_row_numbers(chunks, dropped)
    ordered = ({name: rows[name] for name in names} for rows in chunks)
    return names, write_with_progress(output, ordered, indices.size)


def _result_columns(
    names: Sequence[str], chunk: LoadedChunk, _start: int, *blocks: Any
) -> ResultRows:
    columns = (column for block in blocks for column in np.atleast_2d(block.T))
    return {**chunk.kept, **dict(zip(names, columns, strict=True))}


def _report_progress(
    chunks: Iterator[ResultRows], total: int, what: str, update: Callable[[str], None]
) -> Iterator[ResultRows]:
    done = 0
    update(f"{what} {format_bar(done, total)} of {plural(total, 'row')}")
    for rows in chunks:
        yield rows
        done += len(next(iter(rows.values())))
        update(f"{what} {format_bar(done, total)} of {plural(total, 'row')}")


def _neighbor_rows(chunk: LoadedChunk, start: int, distances: Any, indices: Any) -> ResultRows:
    queries, ranks = (grid.ravel() for grid in np.indices(indices.shape))
    return {
        **{name: ids.take(queries) for name, ids in chunk.kept.items()},
        "query": (start + np.flatnonzero(chunk.present))[queries],
        "rank": ranks + 1,
        NEIGHBOR: indices.ravel(),
        "distance": distances.ravel(),
    }


def _neighbor_ids(chunk: LoadedChunk, start: int) -> ResultRows:
    ids = {f"{NEIGHBOR}_{name}": column for name, column in chunk.kept.items()}
    return {NEIGHBOR: start + np.flatnonzero(chunk.present), **ids}


def _join_neighbor_ids(
    chunks: Iterator[ResultRows], identities: ResultRows
) -> Iterator[ResultRows]:
    for rows in chunks:
        yield {**rows, **{name: ids.take(rows[NEIGHBOR]) for name, ids in identities.items()}}


def _restore_row_numbers(
    chunks: Iterator[ResultRows], dropped: NDArray[np.int64]
) -> Iterator[ResultRows]:
    kept_before = dropped - np.arange(len(dropped))
    for rows in chunks:
        indices = rows[NEIGHBOR]
        yield {**rows, NEIGHBOR: indices + np.searchsorted(kept_before, indices, side="right")}
