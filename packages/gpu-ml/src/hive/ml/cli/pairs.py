"""The table that `hive ml neighbors` writes: a row for each query and neighbour."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hive.ml.cli import results
from hive.ml.io.chunk_reader import Part
from hive.ml.io.dataset import Dataset
from hive.ml.io.writers import Rows, joined

NEIGHBOR = "neighbor"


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
    results.refuse_clashes(names)
    parts = queries.fetch(_pairs, distances, indices)
    if searched and (their_ids or searched.dropped):
        parts = _identified(parts, joined(searched.fetch(_identities)))
    elif dropped is not None:
        parts = _renumbered(parts, dropped)
    ordered = ({name: rows[name] for name in names} for rows in parts)
    return names, results.write(output, ordered, indices.size)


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
