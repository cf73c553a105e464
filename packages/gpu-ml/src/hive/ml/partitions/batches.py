"""Batches of rows for lazy results that take several tasks per partition, such as a search.

Dask may compute a partition again after a worker is lost, with its rows in another order. So the
tasks get the rows sorted by their values, and each result is put into the order of the very
partition that it is returned for.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hive.ml import devices
from hive.ml.arrays import Array, Indices
from hive.ml.partitions.fingerprints import data_changed_error


class Batch(NamedTuple):
    """A matrix of rows whose values have been validated."""

    rows: Array
    numbers: Indices | None = None
    """The position of each row in the whole, if that was asked for."""
    checksum: int = 0


class BatchResult(NamedTuple):
    """The outputs that were computed for one batch."""

    checksum: int
    """The checksum of the batch."""
    outputs: Sequence[Array]


BatchFunction = Callable[[Sequence[Any]], Sequence[Any]]
"""Takes delayed batches, and returns a delayed `BatchResult` for each."""


def sorted_batch(matrix: Array, start: int | None) -> Batch:
    """Return a batch of sorted rows. GPU rows keep their order, as no data frame shuffles them."""
    if devices.on_gpu(matrix):
        return Batch(matrix, None if start is None else start + np.arange(len(matrix)))
    order = _sort_order(matrix)
    rows = matrix[order]
    return Batch(rows, None if start is None else start + order, zlib.crc32(rows.ravel().data))


def output_for(matrix: Array, result: BatchResult, number: int) -> Array:
    """Return one of the result's outputs, in the row order of `matrix`."""
    batch = sorted_batch(matrix, 0)
    check_same_rows(batch.checksum, result.checksum)
    output = np.empty_like(result.outputs[number])
    output[batch.numbers] = result.outputs[number]
    return output


def check_same_rows(checksum: int, other: int) -> None:
    """Refuse to combine what was computed from different rows."""
    if checksum != other:
        raise data_changed_error()


def _sort_order(matrix: Array) -> Indices:
    as_bytes = matrix.view(f"V{matrix.shape[1] * matrix.itemsize}")
    return np.argsort(as_bytes.ravel(), kind="stable")
