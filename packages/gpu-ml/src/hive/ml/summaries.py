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
"""Up to this many columns, a Gram matrix is small enough to make without counting the rows."""
MAX_SUMMARY_VALUES = 2**28
MIN_THREADED_SIZE = 1024


@dataclass(frozen=True)
class Summary:
    """Of the columns of X and then y. `values` are a Gram matrix or its factor, about the mean."""

    rows: int
    weight: float
    mean: Floats
    values: Floats
    epsilon: float
    is_factor: bool = False

    def gram(self, *, centered: bool) -> Floats:
        return (
            self.values if centered else self.values + self.weight * np.outer(self.mean, self.mean)
        )

    def factor(self, *, centered: bool) -> Floats:
        return self.values if centered else np.vstack([self.values, self.weight**0.5 * self.mean])

    def singular_values(self, width: int, *, centered: bool) -> Floats:
        """Of the first `width` columns."""
        values: Floats
        if self.is_factor:
            values = SVD(self.factor(centered=centered)[:, :width]).values
        else:
            squares = np.linalg.eigvalsh(self.gram(centered=centered)[:width, :width])
            values = np.sqrt(np.maximum(squares[::-1], 0))
        return values[: self.rows]


class SummaryCache:
    """Each is made when first asked for, by one pass over the data."""

    def __init__(self, data: BlockDataset) -> None:
        self.width: int = data.source.width
        self.dtype: np.dtype[Any] = data.source.dtype
        self.epsilon = float(np.finfo(self.dtype).eps)
        self.data = data if self.width <= MAX_NARROW_WIDTH else data.hold()
        self._grams: dict[DTypeLike, Summary] = {}

    def grams(self) -> Iterator[Summary]:
        """In float32 if the data is, and then in float64. None if the data is very wide."""
        if self.width > MAX_NARROW_WIDTH and self._checked_rows() <= self.width:
            return
        for dtype in dict.fromkeys([self.dtype, np.dtype(np.float64)]):
            if dtype not in self._grams:
                found = self.data.map_reduce(partial(_block_gram, dtype), scatter.merge_grams)
                self._grams[dtype] = _to_summary(found, dtype)
            gram = self._grams[dtype]
            if _in_range(gram, np.diag(gram.values), dtype):
                yield gram

    @cached_property
    def factor(self) -> Summary:
        """Of data with more columns than rows, this is as large as the rows themselves."""
        if self.width > MAX_NARROW_WIDTH:
            self._checked_rows()
        factor = _to_summary(self.data.map_reduce(_block_factor, scatter.merge_factors), np.float64)
        check_squares(self.data, np.einsum("ij,ij->j", factor.values, factor.values), factor.mean)
        return replace(factor, is_factor=True)

    def solver_threads(self) -> AbstractContextManager[None]:
        """On small or thin matrices BLAS's threads gain little, and on a busy machine lose much."""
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
    """Each column's sum of squared deviations, in float64 if `dtype` cannot hold them."""
    found = data.map_reduce(partial(_block_squares, dtype), scatter.merge_squares)
    squares = _to_summary(found, dtype)
    if dtype != np.float64 and not _in_range(squares, squares.values, dtype):
        return column_squares(data)
    check_squares(data, squares.values, squares.mean)
    return squares


def gram_times(data: BlockDataset, mean: Floats, basis: Floats) -> Floats:
    product: Floats = data.map_reduce(_block_gram_times, add, mean, basis)
    return product


@np.errstate(over="ignore", invalid="ignore")
def check_squares(data: BlockDataset, squares: Floats, mean: Floats) -> None:
    if (huge := np.flatnonzero(~np.isfinite(squares + mean**2))).size:
        name = f"Column {data.source.column_label(huge[0])}" if huge[0] < data.source.width else "y"
        raise BadValueError(f"{name} has values too large to square.", remedy="Scale it down.")


def target_matrix(block: Block) -> Array:
    """A column for each target, and none if there is no y."""
    if block.y is None:
        return block.xp.empty((len(block.X), 0))
    return block.y.reshape(len(block.X), -1)


@np.errstate(over="ignore", invalid="ignore")
def _in_range(summary: Summary, squares: Floats, dtype: DTypeLike) -> bool:
    """Whether no square has overflowed or vanished."""
    size = (squares + summary.weight * summary.mean**2) / summary.rows
    least = float(np.finfo(np.dtype(dtype).name).tiny) / summary.epsilon**2
    return bool(np.isfinite(size).all() and ((size > least) | (size == 0)).all())


def _to_summary(found: Scatter, dtype: DTypeLike) -> Summary:
    epsilon = float(np.finfo(np.dtype(dtype).name).eps)
    return Summary(found.rows, float(found.weight), found.mean, found.values, epsilon)


def _block_squares(dtype: DTypeLike, block: Block) -> Scatter:
    return scatter.squares(block.X, block.weights, dtype)


def _block_gram(dtype: DTypeLike, block: Block) -> Scatter:
    return scatter.gram(block.X, target_matrix(block), block.weights, dtype)


def _block_factor(block: Block) -> Scatter:
    return scatter.factor(block.X, target_matrix(block), block.weights)


def _block_gram_times(block: Block, mean: Array, basis: Array) -> Array:
    return scatter.gram_times(block.X, mean, basis)
