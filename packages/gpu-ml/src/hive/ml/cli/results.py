"""What applying a model to a table needs: its columns found, and the results written."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hive.core import InputError, plural
from hive.core.cli import progress, warn
from hive.ml.cli.session import Session, bar
from hive.ml.io.chunk_reader import Part
from hive.ml.io.columns.selection import Choice
from hive.ml.io.dataset import Dataset, Missing
from hive.ml.io.model_file import Saved
from hive.ml.io.writers import Rows, joined, write_rows

NEIGHBOR = "neighbor"


def read_for(
    saved: Saved, session: Session, data: Sequence[str], choice: Choice, missing: Missing | None
) -> Dataset:
    """Gaps are filled as they were for the fit, unless `missing` says otherwise."""
    model = saved.model
    if saved.fill is not None and missing in (None, "mean"):
        missing = saved.fill
    names = list(getattr(model, "feature_names_in_", ()))
    classes = (
        model.classes_.tolist() if isinstance(getattr(model, "classes_", 0), np.ndarray) else ()
    )
    return session.read(data, choice.for_model(names, model.n_features_in_, classes), missing)


def write_columns(output: Path, table: Dataset, names: Sequence[str], *arrays: Any) -> int:
    """Write the arrays, whose columns have these `names`, and return the count of guarded cells."""
    refuse_clashes([*table.columns.keep, *names])
    return write(output, table.fetch(partial(_named, names), *arrays), table.rows)


def write(output: Path, parts: Iterator[Rows], total: int) -> int:
    """Write the rows, and report and return how many cells were guarded."""
    with progress(f"Writing {output}") as update:
        guarded = write_rows(output, _counted(parts, total, f"Writing {output}", update), total)
    if guarded:
        warn(
            f"{output}: put a ' before {plural(guarded, 'cell')} that a spreadsheet would take "
            "for a formula. hive ml removes it when it reads the file. For other programs, "
            "write a .parquet file."
        )
    return guarded


def refuse_clashes(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name = next(name for at, name in enumerate(names) if name in names[:at])
        raise InputError(
            f"The output would have two columns named '{name}'.", remedy="Leave it out of --keep."
        )


def facts_of(
    table: Dataset, data: Sequence[str], columns: Sequence[str], guarded: int
) -> dict[str, Any]:
    return {
        "data": data,
        "rows": table.rows,
        "dropped_rows": table.dropped,
        "columns": columns,
        "guarded_cells": guarded,
    }


def write_pairs(
    output: Path,
    queries: Dataset,
    searched: Dataset | None,
    dropped: NDArray[np.int64] | None,
    distances: Any,
    indices: Any,
) -> tuple[list[str], int]:
    """Write the pairs, and return the columns' names and the number of guarded cells.

    Row numbers are the files' own, whatever rows were dropped. For a saved model, there is no
    `searched`, and `dropped` has the numbers of the rows that its fit left out.
    """
    their_ids = [f"{NEIGHBOR}_{name}" for name in searched.columns.keep] if searched else []
    names = [*queries.columns.keep, "query", "rank", NEIGHBOR, *their_ids, "distance"]
    refuse_clashes(names)
    parts = queries.fetch(_pairs, distances, indices)
    if searched and (their_ids or searched.dropped):
        parts = _identified(parts, joined(searched.fetch(_identities)))
    elif dropped is not None:
        parts = _renumbered(parts, dropped)
    ordered = ({name: rows[name] for name in names} for rows in parts)
    return names, write(output, ordered, indices.size)


def _named(names: Sequence[str], part: Part, _start: int, *blocks: Any) -> Rows:
    columns = (column for block in blocks for column in np.atleast_2d(block.T))
    return {**part.kept, **dict(zip(names, columns, strict=True))}


def _counted(
    parts: Iterator[Rows], total: int, what: str, update: Callable[[str], None]
) -> Iterator[Rows]:
    done = 0
    update(f"{what} {bar(done, total)} of {plural(total, 'row')}")
    for rows in parts:
        yield rows
        done += len(next(iter(rows.values())))
        update(f"{what} {bar(done, total)} of {plural(total, 'row')}")


def _pairs(part: Part, start: int, distances: Any, indices: Any) -> Rows:
    queries, ranks = (grid.ravel() for grid in np.indices(indices.shape))
    return {
        **{name: ids.take(queries) for name, ids in part.kept.items()},
        "query": (start + np.flatnonzero(part.present))[queries],
        "rank": ranks + 1,
        NEIGHBOR: indices.ravel(),
        "distance": distances.ravel(),
    }


def _identities(part: Part, start: int) -> Rows:
    ids = {f"{NEIGHBOR}_{name}": column for name, column in part.kept.items()}
    return {NEIGHBOR: start + np.flatnonzero(part.present), **ids}


def _identified(parts: Iterator[Rows], identities: Rows) -> Iterator[Rows]:
    for rows in parts:
        yield {**rows, **{name: ids.take(rows[NEIGHBOR]) for name, ids in identities.items()}}


def _renumbered(parts: Iterator[Rows], dropped: NDArray[np.int64]) -> Iterator[Rows]:
    kept_before = dropped - np.arange(len(dropped))
    for rows in parts:
        found = rows[NEIGHBOR]
        yield {**rows, NEIGHBOR: found + np.searchsorted(kept_before, found, side="right")}
