"""Splits data into partitions of rows, and splits targets and weights at the same rows as X.

Dask's own `to_dask_array` miscounts once its optimiser has merged a file's partitions, so the
partitions are measured and joined here.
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
from hive.ml.partitions.validation import RowOffset

T = TypeVar("T")


class Partitioning:
    """The partitions of data that is in memory, and the base class for lazy data."""

    lazy = False
    shuffled = False
    """Whether the rows come from a Dask merge, shuffle, sort or groupby."""
    has_fixed_order = True
    """Whether every evaluation gives the rows in the same order."""

    def __init__(self, partitions: Sequence[Any]) -> None:
        self.partitions = partitions
        self.known_lengths: Sequence[int] | None = [len(partition) for partition in partitions]

    def lengths(self) -> Sequence[int]:
        """Return each partition's number of rows, which costs a pass unless they are known."""
        return self.map(len) if self.known_lengths is None else self.known_lengths

    def may_match(self, other: "Partitioning") -> bool:
        """Return whether the partitions may pair one to one, judging without reading them."""
        if self.known_lengths is not None and other.known_lengths is not None:
            return list(self.known_lengths) == list(other.known_lengths)
        return self.lazy and other.lazy and len(self.partitions) == len(other.partitions)

    def repartition(self, name: str, lengths: Sequence[int]) -> list[Any]:
        """Return the rows split into partitions of these lengths. `name` is for error messages."""
        ends, edges = [0, *accumulate(lengths)], [0, *accumulate(self.lengths())]
        if edges[-1] != ends[-1]:
            raise BadValueError(
                f"{name} has {edges[-1]} values, but X has {ends[-1]} rows.",
                remedy="Give one value for each row.",
            )
        return [self._span(edges, start, stop) for start, stop in pairwise(ends)]

    def _span(self, edges: Sequence[int], start: int, stop: int) -> Any:
        """Return rows `start` up to `stop`, where partition i starts at row `edges[i]`."""
        if not self.lazy:
            return self.partitions[0][start:stop]
        first = min(bisect_right(edges, start), len(self.partitions)) - 1
        last = max(bisect_left(edges, stop), first + 1)
        join = partial(_concat_rows, start - edges[first], stop - edges[first])
        return engine.delayed_task("recut", join, *self.partitions[first:last])

    def map(self, function: Callable[[Any], T]) -> list[T]:
        """Return the function's result for each partition, which costs a pass."""
        partitions = engine.Partitions(
            [engine.PartitionRecipe.of(partition) for partition in self.partitions]
        )
        results: list[T] = partitions.map_reduce(
            engine.MapReduceJob(partial(_as_list, function), operator.add)
        )
        return results


class DaskPartitioning(Partitioning):
    """The blocks of a Dask array, as delayed values."""

    lazy = True

    def __init__(self, array: Any) -> None:
        self.collection = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        self.known_lengths = None if np.isnan(array.shape[0]) else array.chunks[0]

    @cached_property
    def partitions(self) -> Sequence[Any]:  # type: ignore[override]
        """The array's blocks of rows."""
        return list(self.collection.to_delayed().ravel())

    @cached_property
    def shuffled(self) -> bool:  # type: ignore[override]
        """Whether the array's graph has a shuffle."""
        return has_shuffle(self.collection.dask)

    @cached_property
    def has_fixed_order(self) -> bool:  # type: ignore[override]
        """Whether every evaluation gives the rows in the same order."""
        return not self.shuffled

    def is_sorted_by_unique_index(self) -> bool:
        """Return False, because an array has no index."""
        return False

    def unoptimised_partitions(self) -> Sequence[Any]:
        """Return the partitions with the keys that they share with other collections."""
        return list(self.collection.to_delayed(optimize_graph=False).ravel())

    def may_share_blocks(self, other: "DaskPartitioning") -> bool:
        """Return whether the two are of one kind, and not known to be cut differently."""
        lengths = (self.known_lengths, other.known_lengths)
        return type(self) is type(other) and (None in lengths or lengths[0] == lengths[1])


class FramePartitioning(DaskPartitioning):
    """The partitions of a Dask frame or series, as delayed values."""

    def __init__(self, frame: Any) -> None:
        self.collection, self.known_lengths = frame, None

    @cached_property
    def partitions(self) -> Sequence[Any]:  # type: ignore[override]
        """The frame's partitions."""
        return list(self.collection.to_delayed())

    @cached_property
    def shuffled(self) -> bool:  # type: ignore[override]
        """Whether the frame's optimised graph has a shuffle."""
        return has_shuffle(self.partitions[0].dask)

    @cached_property
    def has_fixed_order(self) -> bool:  # type: ignore[override]
        """Whether the frame is unshuffled or sorted by a unique index, as after `set_index`."""
        from hive.ml.partitions import dask_expressions

        if not self.shuffled:
            return True
        if dask_expressions.index_may_count_shuffled_rows(self.collection):
            return False
        return self.is_sorted_by_unique_index()

    def is_sorted_by_unique_index(self) -> bool:
        """Return whether the index is sorted and unique, which may cost a pass."""
        return bool(self.collection.known_divisions) and all(self.map(_has_sorted_unique_index))


def partitioning_of(data: Any) -> Partitioning:
    """Return the partitions of a Dask collection, or a NumPy array as a single partition."""
    if is_dask(data, "array", "Array"):
        return DaskPartitioning(data)
    return FramePartitioning(data) if is_lazy(data) else Partitioning([data])


def offsets_of(partitioning: Partitioning) -> list[RowOffset]:
    """Return where each partition lies, as error messages name it."""
    if partitioning.lazy:
        return [RowOffset(partition=number) for number in range(len(partitioning.partitions))]
    return [RowOffset(start=start) for start in [0, *accumulate(partitioning.lengths())][:-1]]


def host_values(partition: Any) -> NDArray[Any]:
    """Convert an in-memory partition to a NumPy array, with None for each masked value."""
    if np.ma.isMaskedArray(partition):
        gap = np.array(None)
        return (
            np.where(partition.mask, gap, partition.data)
            if np.ma.is_masked(partition)
            else partition.data
        )
    if isinstance(partition, pd.DataFrame | pd.Series):
        return partition.to_numpy()
    with as_bad_value():
        return np.asarray(partition if isinstance(partition, list) else to_host(partition))


def is_lazy(data: object) -> bool:
    """Return whether the data is a Dask array, data frame or series."""
    kinds = [("array", "Array"), ("dataframe", "DataFrame"), ("dataframe", "Series")]
    return any(is_dask(data, *kind) for kind in kinds)


def is_dask(data: object, module: str, kind: str) -> bool:
    """Return whether the data is an instance of `dask.<module>.<kind>`.

    This avoids the slow import: no such object can exist until other code has imported the module.
    """
    return isinstance(data, getattr(sys.modules.get(f"dask.{module}"), kind, ()))


def _as_list(function: Callable[[Any], T], _: int, partition: Any) -> list[T]:
    return [function(partition)]


def _has_sorted_unique_index(partition: Any) -> bool:
    return bool(partition.index.is_monotonic_increasing and partition.index.is_unique)


def _concat_rows(start: int, stop: int, *partitions: Any) -> NDArray[Any]:
    filled = [partition for partition in partitions if len(partition)] or partitions
    return np.concatenate([host_values(partition) for partition in filled])[start:stop].copy()
