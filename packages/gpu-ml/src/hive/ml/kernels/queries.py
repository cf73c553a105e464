"""Rows whose neighbours are sought, prepared once for all the blocks.

Every metric becomes a key of which less is nearer. It is half the squared distance for Euclid's,
the same between rows of length one for the cosine's, and minus the product for the inner product.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import namespace

NO_INDEX = np.iinfo(np.int64).max


class Metric(IntEnum):
    """kernels.cu has the same numbers."""

    EUCLIDEAN = 0
    COSINE = 1
    INNER_PRODUCT = 2


class Queries(NamedTuple):
    metric: Metric
    exact: Array
    """In float64, and of length one or zero for the cosine."""
    origin: Array
    """Products lose fewest digits if both sides are first moved here."""
    shifted: Array
    """In the precision of the blocks."""
    norms: Array
    """The squared lengths of `shifted`, in float64. Infinite where a product could overflow."""
    basis: Array | None = None
    """A few orthonormal columns that span most of the queries, if that makes the CPU faster."""
    projected: Array | None = None
    """`shifted`, shortened with `basis`."""


class TopK(NamedTuple):
    """A row for each query, in order of key and then of index."""

    keys: Array
    indices: Array

    @classmethod
    def empty(cls, xp: Any, queries: int, count: int) -> "TopK":
        shape = (queries, count)
        return cls(xp.full(shape, np.inf, np.float64), xp.full(shape, NO_INDEX, np.int64))


@np.errstate(over="ignore", invalid="ignore")
def prepare_queries(rows: Array, metric: Metric, dtype: np.dtype[Any]) -> Queries:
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
    """A part for each query, and one for each moved row of these squared lengths.

    The two parts less the product of the moved pair are never more than its key.
    """
    xp, dtype = namespace(norms), queries.shifted.dtype
    safe, underflow = norms < max_safe_norm(dtype), float(np.finfo(dtype).tiny)
    if queries.metric == Metric.INNER_PRODUCT:
        longest = xp.sqrt(xp.where(safe, norms, np.inf).max().astype(np.float64) + underflow)
        margins = error * longest * xp.sqrt(queries.norms + underflow)
        return -margins - underflow, xp.zeros(len(norms), dtype)
    share = (1 - error) / 2
    of_queries = xp.where(queries.norms < np.inf, queries.norms * share - underflow, -np.inf)
    if queries.metric == Metric.COSINE:
        # Scaling to length one rounds too, by a share of that length and not of the moved one.
        of_queries -= 4 * float(np.finfo(np.float64).eps)
    return of_queries, xp.where(safe, norms * share, -np.inf).astype(dtype)


def unit_rows(rows: Array) -> Array:
    """In float64. A row of zeros stays as it is."""
    xp, rows = namespace(rows), rows.astype(np.float64, copy=False)
    lengths = xp.sqrt(squared_lengths(rows))
    return rows / xp.where(lengths > 0, lengths, 1.0)[:, None]


def squared_lengths(rows: Array) -> Array:
    return namespace(rows).einsum("ij,ij->i", rows, rows)


def max_safe_norm(dtype: np.dtype[Any]) -> float:
    """Rows with squared lengths below this can be multiplied and added without overflow."""
    return float(np.finfo(dtype).max) / 8


def relative_error(width: int, dtype: np.dtype[Any]) -> float:
    """Twice the most by which a product of moved rows can be off, as a share of their lengths'."""
    return (width + 8) * float(np.finfo(dtype).eps)
