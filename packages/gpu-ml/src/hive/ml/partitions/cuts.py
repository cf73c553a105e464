"""Cuts targets and weights where X is cut. Rows pair by position, never by index.

Dask's own `to_dask_array` miscounts once its optimiser has merged a file's partitions, so the
pieces are measured and joined here.
"""

import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hive.ml import engine
from hive.ml.devices import to_host
from hive.ml.errors import BadValueError, as_bad_value


@dataclass(frozen=True)
class Cut:
    """Rows in pieces, which are Dask's delayed values if `lazy`."""

    pieces: Sequence[Any]
    known_lengths: Sequence[int] | None
    lazy: bool = True

    def lengths(self) -> Sequence[int]:
        if self.known_lengths is not None:
            return self.known_lengths
        pieces = engine.Pieces([engine.Recipe.of(piece) for piece in self.pieces])
        lengths: list[int] = pieces.map_reduce(engine.Job(_length, operator.add))
        return lengths

    def may_match(self, other: "Cut") -> bool:
        """Whether the pieces pair one to one, as far as can be told without reading them."""
        if self.known_lengths is not None and other.known_lengths is not None:
            return list(self.known_lengths) == list(other.known_lengths)
        return self.lazy and other.lazy and len(self.pieces) == len(other.pieces)

    def recut(self, name: str, lengths: Sequence[int]) -> list[Any]:
        ends, edges = [0, *accumulate(lengths)], [0, *accumulate(self.lengths())]
        if edges[-1] != ends[-1]:
            raise BadValueError(
                f"{name} has {edges[-1]} values, but X has {ends[-1]} rows.",
                remedy="Give one value for each row.",
            )
        return [self._span(edges, start, stop) for start, stop in pairwise(ends)]

    def _span(self, edges: Sequence[int], start: int, stop: int) -> Any:
        """Rows `start` up to `stop`. Piece i has those from `edges[i]` up to the next edge."""
        if not self.lazy:
            return self.pieces[0][start:stop]
        first = min(bisect_right(edges, start), len(self.pieces)) - 1
        last = max(bisect_left(edges, stop), first + 1)
        join = partial(_join, start - edges[first], stop - edges[first])
        return engine.later("recut", join, *self.pieces[first:last])


def cut_of(data: Any) -> Cut:
    """Of any Dask collection, or of a NumPy array as one piece."""
    if is_dask(data, "array", "Array"):
        whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        known = None if np.isnan(data.shape[0]) else data.chunks[0]
        return Cut(list(whole_rows.to_delayed().ravel()), known)
    if is_lazy(data):
        return Cut(data.to_delayed(), None)
    return Cut([data], [len(data)], lazy=False)


def host_values(piece: Any) -> NDArray[Any]:
    """Any piece that is in memory as a NumPy array, with NaN or None for a masked value."""
    if np.ma.isMaskedArray(piece):
        gap = np.array(None)
        return np.where(piece.mask, gap, piece.data) if np.ma.is_masked(piece) else piece.data
    if isinstance(piece, pd.DataFrame | pd.Series):
        return piece.to_numpy()
    with as_bad_value():
        return np.asarray(piece if isinstance(piece, list) else to_host(piece))


def is_lazy(data: object) -> bool:
    kinds = [("array", "Array"), ("dataframe", "DataFrame"), ("dataframe", "Series")]
    return any(is_dask(data, *kind) for kind in kinds)


def is_dask(data: object, module: str, kind: str) -> bool:
    """Without the slow import: no such object can exist until someone else has done it."""
    return isinstance(data, getattr(sys.modules.get(f"dask.{module}"), kind, ()))


def _length(_: int, piece: Any) -> list[int]:
    return [len(piece)]


def _join(start: int, stop: int, *pieces: Any) -> NDArray[Any]:
    filled = [piece for piece in pieces if len(piece)] or pieces
    return np.concatenate([host_values(piece) for piece in filled])[start:stop].copy()
