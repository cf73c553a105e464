"""Cuts data into pieces of rows, and targets and weights where X is cut.

Dask's own `to_dask_array` miscounts once its optimiser has merged a file's partitions, so the
pieces are measured and joined here.
"""

import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hive.ml import engine
from hive.ml.devices import to_host
from hive.ml.errors import BadValueError, as_bad_value
from hive.ml.partitions.dask_graphs import has_shuffle
from hive.ml.partitions.validation import Place

T = TypeVar("T")


class Cut:
    """Rows in memory, in pieces."""

    lazy = False
    shuffled = False
    """Whether the rows come from a Dask merge, shuffle, sort or groupby."""
    has_fixed_order = True
    """Whether every evaluation gives the rows in the same order."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        self.pieces = pieces
        self.known_lengths: Sequence[int] | None = [len(piece) for piece in pieces]

    def lengths(self) -> Sequence[int]:
        """Return each piece's number of rows, which costs a pass unless they are known."""
        return self.each(len) if self.known_lengths is None else self.known_lengths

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

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return the function's result for each piece, which costs a pass."""
        pieces = engine.Pieces([engine.Recipe.of(piece) for piece in self.pieces])
        results: list[T] = pieces.map_reduce(engine.Job(partial(_listed, function), operator.add))
        return results


class DaskCut(Cut):
    """The blocks of a Dask array, as delayed values."""

    lazy = True

    def __init__(self, array: Any) -> None:
        self.collection = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        self.known_lengths = None if np.isnan(array.shape[0]) else array.chunks[0]

    @cached_property
    def pieces(self) -> Sequence[Any]:  # type: ignore[override]
        return list(self.collection.to_delayed().ravel())

    @cached_property
    def shuffled(self) -> bool:  # type: ignore[override]
        return has_shuffle(self.collection.dask)

    @cached_property
    def has_fixed_order(self) -> bool:  # type: ignore[override]
        return not self.shuffled

    def is_sorted_by_unique_index(self) -> bool:
        return False

    def unoptimised_pieces(self) -> Sequence[Any]:
        """Return the pieces with the keys that they share with other collections."""
        return list(self.collection.to_delayed(optimize_graph=False).ravel())

    def may_share_blocks(self, other: "DaskCut") -> bool:
        """Return whether the two are of one kind, and not known to be cut differently."""
        lengths = (self.known_lengths, other.known_lengths)
        return type(self) is type(other) and (None in lengths or lengths[0] == lengths[1])


class FrameCut(DaskCut):
    """The partitions of a Dask frame or series, as delayed values."""

    def __init__(self, frame: Any) -> None:
        self.collection, self.known_lengths = frame, None

    @cached_property
    def pieces(self) -> Sequence[Any]:  # type: ignore[override]
        return list(self.collection.to_delayed())

    @cached_property
    def shuffled(self) -> bool:  # type: ignore[override]
        return has_shuffle(self.pieces[0].dask)

    @cached_property
    def has_fixed_order(self) -> bool:  # type: ignore[override]
        """Shuffled rows have one too if they are sorted by a unique index, as after `set_index`."""
        from hive.ml.partitions import dask_expressions

        if not self.shuffled:
            return True
        if dask_expressions.index_may_count_shuffled_rows(self.collection):
            return False
        return self.is_sorted_by_unique_index()

    def is_sorted_by_unique_index(self) -> bool:
        return bool(self.collection.known_divisions) and all(self.each(_has_sorted_unique_index))


def cut_of(data: Any) -> Cut:
    """Of any Dask collection, or of a NumPy array as one piece."""
    if is_dask(data, "array", "Array"):
        return DaskCut(data)
    return FrameCut(data) if is_lazy(data) else Cut([data])


def places_of(cut: Cut) -> list[Place]:
    """Return where each piece lies, as error messages name it."""
    if cut.lazy:
        return [Place(partition=number) for number in range(len(cut.pieces))]
    return [Place(start=start) for start in [0, *accumulate(cut.lengths())][:-1]]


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


def _listed(function: Callable[[Any], T], _: int, piece: Any) -> list[T]:
    return [function(piece)]


def _has_sorted_unique_index(piece: Any) -> bool:
    return bool(piece.index.is_monotonic_increasing and piece.index.is_unique)


def _join(start: int, stop: int, *pieces: Any) -> NDArray[Any]:
    filled = [piece for piece in pieces if len(piece)] or pieces
    return np.concatenate([host_values(piece) for piece in filled])[start:stop].copy()
