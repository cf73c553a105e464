"""Cuts a column where X is cut. Rows pair by position, never by index.

Dask's own `to_dask_array` miscounts once its optimiser has merged a file's partitions, so the
pieces are measured and joined here.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed, delayed

from hive.ml import engine
from hive.ml.errors import BadValueError
from hive.ml.partitions.sources import is_dask


def aligned(column: Any, name: str, lengths: Sequence[int]) -> list[Delayed]:
    """`column` has one value for each row, or is one value for them all."""
    lazy = is_dask(column, "dataframe", "Series") or is_dask(column, "array", "Array")
    column = column if lazy else np.asarray(column)
    if column.ndim == 0:
        return [delayed(np.full)(length, column) for length in lengths]
    if column.ndim != 1:
        raise BadValueError(f"{name} must have one dimension, and has {column.ndim}.")
    ends = [0, *accumulate(lengths)]
    pieces = _pieces(column, ends)
    edges = [0, *accumulate(engine.gather(len, pieces))]
    if edges[-1] != ends[-1]:
        raise BadValueError(
            f"{name} has {edges[-1]} values, but X has {ends[-1]} rows.",
            remedy="Give one value for each row.",
        )
    return [_span(pieces, edges, start, stop) for start, stop in pairwise(ends)]


def _pieces(column: Any, ends: Sequence[int]) -> list[Delayed]:
    if isinstance(column, np.ndarray):
        return [engine.constant(piece) for piece in np.split(column, ends[1:-1])]
    return [delayed(np.asarray)(piece) for piece in column.to_delayed()]


def _span(pieces: Sequence[Delayed], edges: Sequence[int], start: int, stop: int) -> Delayed:
    """The rows from `start` up to `stop`. Piece i has those from `edges[i]` up to the next edge."""
    first, last = bisect_right(edges, start) - 1, bisect_left(edges, stop)
    span: Delayed = delayed(_join)(start - edges[first], stop - edges[first], *pieces[first:last])
    return span


def _join(start: int, stop: int, *pieces: Any) -> Any:
    joined = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return joined[start:stop].copy()
