"""Small statistics that stand in for the rows, from the cheapest to the most accurate.

A Gram matrix takes one fast pass, and loses twice the digits that the data's conditioning costs.
A triangular factor loses half as many, and takes several times as long. An estimator asks for
each in turn, until one is accurate enough for its own problem.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hive.ml.arrays import Array, Floats
from hive.ml.engine import one_blas_thread
from hive.ml.errors import BadValueError
from hive.ml.factorizations import SVD
from hive.ml.kernels import scatter
from hive.ml.kernels.scatter import Scatter
from hive.ml.partitions import Block, BlockDataset

MAX_NARROW_WIDTH = 2048
"""Up to this many columns, a Gram matrix is small enough to compute without counting the rows."""
MAX_SUMMARY_VALUES = 2**28
MIN_THREADED_SIZE = 1024


@dataclass(frozen=True)
class Summary:
    """A summary of the columns of X followed by those of y.

    `values` is taken about the mean. It is a Gram matrix, its factor, or each column's sum of
    squares.
    """

    rows: int
    weight: float
    mean: Floats
    values: Floats
    epsilon: float
    is_factor: bool = False

    def gram(self, *, centered: bool) -> Floats:
        """Return the Gram matrix about the mean if `centered`, or else about the origin."""
        return (
            self.values if centered else self.values + self.weight * np.outer(self.mean, self.mean)
        )

    def factor(self, *, centered: bool) -> Floats:
        """Return the factor about the mean if `centered`, or else about the origin."""
        return self.values if centered else np.vstack([self.values, self.weight**0.5 * self.mean])

    def singular_values(self, width: int, *, centred: bool) -> Floats:
        """Return the singular values of the first `width` columns.

        A pickled `LinearRegression` stores a call of this method, so its names must not change.
        """
        values: Floats
        if self.is_factor:
            values = SVD(self.factor(centered=centred)[:, :width]).values
        else:
            squares = np.linalg.eigvalsh(self.gram(centered=centred)[:width, :width])
            values = np.sqrt(np.maximum(squares[::-1], 0))
        return values[: self.rows]


class SummaryCache:
    """Computes each summary of a dataset on first use, with one pass, and then keeps it."""

    def __init__(self, data: BlockDataset) -> None:
        self.width: int = data.source.width
        self.dtype: np.dtype[Any] = data.source.dtype
        self.epsilon = float(np.finfo(self.dtype).eps)
        self.data = data if self.width <= MAX_NARROW_WIDTH else data.hold()
        self._grams: dict[DTypeLike, Summary] = {}

    def grams(self) -> Iterator[Summary]:
        """Yield the Gram matrix in float32 if the data is float32, and then in float64.

        Nothing is yielded for very wide data that has no more rows than columns.
        """
        if self.width > MAX_NARROW_WIDTH and self._checked_rows() <= self.width:
            return
        for dtype in dict.fromkeys([self.dtype, np.dtype(np.float64)]):
            if dtype not in self._grams:
                merged = self.data.map_reduce(partial(_block_gram, dtype), scatter.merge_grams)
                self._grams[dtype] = _to_summary(merged, dtype)
            gram = self._grams[dtype]
            if _in_range(gram, np.diag(gram.values), dtype):
                yield gram

    @cached_property
    def factor(self) -> Summary:
        """The triangular factor. With more columns than rows, it is as large as the data itself."""
        if self.width > MAX_NARROW_WIDTH:
            self._checked_rows()
        factor = _to_summary(self.data.map_reduce(_block_factor, scatter.merge_factors), np.float64)
        check_squares(self.data, np.einsum("ij,ij->j", factor.values, factor.values), factor.mean)
        return replace(factor, is_factor=True)

    def solver_threads(self) -> AbstractContextManager[None]:
        """Return a context that limits BLAS to one thread if the matrices are small or thin.

        On those, more threads gain little, and on a busy machine they lose a lot.
        """
        size = self.width if self.width <= MAX_NARROW_WIDTH else min(self.data.rows, self.width)
        return one_blas_thread if size < MIN_THREADED_SIZE else nullcontext()

    def _checked_rows(self) -> int:
        rows: int = self.data.rows
        if min(rows, self.width) * self.width > MAX_SUMMARY_VALUES:
            raise BadValueError(
                f"X has {rows:,} rows and {self.width:,} columns, and an exact fit would need "
                f"matrices of {min(rows, self.width) * self.width * 8 / 2**30:,.1f} GiB.",
                remedy="Reduce the columns first, as with TruncatedSVD(n_components=500).",
            )
        return rows


def column_squares(data: BlockDataset, dtype: DTypeLike = np.float64) -> Summary:
    """Return each column's sum of squared deviations, in float64 if `dtype` cannot hold them."""
    merged = data.map_reduce(partial(_block_squares, dtype), scatter.merge_squares)
    squares = _to_summary(merged, dtype)
    if dtype != np.float64 and not _in_range(squares, squares.values, dtype):
        return column_squares(data)
    check_squares(data, squares.values, squares.mean)
    return squares


def gram_times(data: BlockDataset, mean: Floats, basis: Floats) -> Floats:
    """Return the Gram matrix about `mean` times a basis, which takes one pass."""
    product: Floats = data.map_reduce(_block_gram_times, add, mean, basis)
    return product


@np.errstate(over="ignore", invalid="ignore")
def check_squares(data: BlockDataset, squares: Floats, mean: Floats) -> None:
    """Refuse data whose squares overflow, and name the column."""
    if (huge := np.flatnonzero(~np.isfinite(squares + mean**2))).size:
        name = f"Column {data.source.column_label(huge[0])}" if huge[0] < data.source.width else "y"
        raise BadValueError(f"{name} has values too large to square.", remedy="Scale it down.")


def target_matrix(block: Block) -> Array:
    """Return a block's targets as a matrix, which has no columns if there is no y."""
    if block.y is None:
        return block.xp.empty((len(block.X), 0))
    return block.y.reshape(len(block.X), -1)


@np.errstate(over="ignore", invalid="ignore")
def _in_range(summary: Summary, squares: Floats, dtype: DTypeLike) -> bool:
    """Return whether no square has overflowed or underflowed."""
    size = (squares + summary.weight * summary.mean**2) / summary.rows
    least = float(np.finfo(np.dtype(dtype).name).tiny) / summary.epsilon**2
    return bool(np.isfinite(size).all() and ((size > least) | (size == 0)).all())


def _to_summary(merged: Scatter, dtype: DTypeLike) -> Summary:
    epsilon = float(np.finfo(np.dtype(dtype).name).eps)
    return Summary(merged.rows, float(merged.weight), merged.mean, merged.values, epsilon)


def _block_squares(dtype: DTypeLike, block: Block) -> Scatter:
    return scatter.squares(block.X, block.weights, dtype)


def _block_gram(dtype: DTypeLike, block: Block) -> Scatter:
    return scatter.gram(block.X, target_matrix(block), block.weights, dtype)


def _block_factor(block: Block) -> Scatter:
    return scatter.factor(block.X, target_matrix(block), block.weights)


def _block_gram_times(block: Block, mean: Array, basis: Array) -> Array:
    return scatter.gram_times(block.X, mean, basis)
