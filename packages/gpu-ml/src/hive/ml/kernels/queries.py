"""Prepares the query rows of a neighbour search once, for use against every block.

Every metric is turned into a key for which smaller means nearer. For the Euclidean metric the key
is half the squared distance. For the cosine it is the same between rows of unit length, and for the
inner product it is minus the product.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import namespace

NO_INDEX = np.iinfo(np.int64).max


class Metric(IntEnum):
    """A distance metric. `kernels.cu` uses the same numbers."""

    EUCLIDEAN = 0
    COSINE = 1
    INNER_PRODUCT = 2


class Queries(NamedTuple):
    """Query rows in the forms that the search kernels need."""

    metric: Metric
    exact: Array
    """The rows in float64. For the cosine they have length one or zero."""
    origin: Array
    """The point to which both sides are shifted, so that their products lose the fewest digits."""
    shifted: Array
    """`exact - origin`, in the precision of the blocks."""
    norms: Array
    """The squared lengths of `shifted`, in float64. Infinite where a product could overflow."""
    basis: Array | None = None
    """A few orthonormal columns that span most of the queries, if that makes the CPU faster."""
    projected: Array | None = None
    """`shifted`, projected on `basis`."""


class TopK(NamedTuple):
    """The best neighbours so far, with a row for each query, sorted by key and then by index."""

    keys: Array
    indices: Array

    @classmethod
    def empty(cls, xp: Any, queries: int, count: int) -> "TopK":
        """Return a result in which no query has a neighbour yet."""
        shape = (queries, count)
        return cls(xp.full(shape, np.inf, np.float64), xp.full(shape, NO_INDEX, np.int64))


@np.errstate(over="ignore", invalid="ignore")
def prepare_queries(rows: Array, metric: Metric, dtype: np.dtype[Any]) -> Queries:
    """Prepare rows as queries against blocks of this `dtype`."""
    xp = namespace(rows)
    exact = unit_rows(rows) if metric == Metric.COSINE else rows.astype(np.float64)
    is_product = metric == Metric.INNER_PRODUCT
    origin = xp.zeros(rows.shape[1], dtype) if is_product else exact.mean(axis=0).astype(dtype)
    shifted = (exact - origin).astype(dtype, copy=False)
    norms = squared_lengths(shifted).astype(np.float64)
    return Queries(
        metric, exact, origin, shifted, xp.where(norms < max_safe_norm(dtype), norms, np.inf)
    )


def lower_bounds(queries: Queries, norms: Array, error: float) -> tuple[Array, Array]:
    """Return a term for each query and for each shifted row, whose squared lengths are `norms`.

    For any pair, the sum of its two terms minus its shifted product is a lower bound on its key.
    """
    xp, dtype = namespace(norms), queries.shifted.dtype
    safe, underflow = norms < max_safe_norm(dtype), float(np.finfo(dtype).tiny)
    if queries.metric == Metric.INNER_PRODUCT:
        longest = xp.sqrt(xp.where(safe, norms, np.inf).max().astype(np.float64) + underflow)
        margins = error * longest * xp.sqrt(queries.norms + underflow)
        return -margins - underflow, xp.zeros(len(norms), dtype)
    share = (1 - error) / 2
    query_bounds = xp.where(queries.norms < np.inf, queries.norms * share - underflow, -np.inf)
    if queries.metric == Metric.COSINE:
        # Scaling to unit length also rounds, relative to that length and not to the shifted one.
        query_bounds -= 4 * float(np.finfo(np.float64).eps)
    return query_bounds, xp.where(safe, norms * share, -np.inf).astype(dtype)


def unit_rows(rows: Array) -> Array:
    """Scale the rows to length one, in float64. A row of zeros stays as it is."""
    xp, rows = namespace(rows), rows.astype(np.float64, copy=False)
    lengths = xp.sqrt(squared_lengths(rows))
    return rows / xp.where(lengths > 0, lengths, 1.0)[:, None]


def squared_lengths(rows: Array) -> Array:
    """Return the squared length of each row."""
    return namespace(rows).einsum("ij,ij->i", rows, rows)


def max_safe_norm(dtype: np.dtype[Any]) -> float:
    """Return the largest squared length at which rows can be multiplied without overflow."""
    return float(np.finfo(dtype).max) / 8


def relative_error(width: int, dtype: np.dtype[Any]) -> float:
    """Return twice the largest error of a product of shifted rows, relative to their lengths."""
    return (width + 8) * float(np.finfo(dtype).eps)
