"""Fused CPU versions of steps in `kernels.scatter`, which read each value once."""

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels.cpu.matmul import BLOCK_ROWS, add_gram
from hive.ml.kernels.cpu.simd import aligned_zeros
from hive.ml.kernels.jit import compiled, read_only

TILE_ROWS = 128
"""The rows in one tile. It must divide `run`, the rows after which sums move to float64."""


def products(
    X: Floats, origin: Floats, roots: Floats, Y: Floats, run: int
) -> tuple[Floats, Floats]:
    """Return the weighted sum of X - origin, and the Gram matrix of [(X - origin) * roots, Y]."""
    size, dtype = X.shape[1] + Y.shape[1], origin.dtype
    # A last column of roots gives the sums as products too.
    room = size + 1 + BLOCK_ROWS
    tile, part = aligned_zeros(TILE_ROWS, room, dtype), aligned_zeros(room, room, dtype)
    lower = np.zeros((size + 1, size + 1))
    _products(read_only(X), origin, roots, np.ascontiguousarray(Y), run, (tile, part), lower)
    values = lower[:size, :size]
    return lower[size, : X.shape[1]], values + np.tril(values, -1).T


def shift_rows(X: Floats, origin: Floats, roots: Floats, tile: Floats) -> Floats:
    """Write `(X - origin) * roots` into the tile, and return the weighted sum of `X - origin`."""
    sums = np.zeros_like(origin)
    _shift_rows(read_only(X), origin, roots, tile, sums)
    return sums


def sums_and_squares(X: Floats, origin: Floats, roots: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted sum and sum of squares about `origin`."""
    sums, squares = np.zeros_like(origin), np.zeros_like(origin)
    _sums_and_squares(read_only(X), origin, roots, sums, squares)
    return sums, squares


@compiled
def _products(
    X: Floats,
    origin: Floats,
    roots: Floats,
    Y: Floats,
    run: int,
    scratch: tuple[Floats, Floats],
    lower: Floats,
) -> None:
    tile, part = scratch
    for start in range(0, len(X), len(tile)):
        stop = min(start + len(tile), len(X))
        for i in range(start, stop):
            row, shifted, root = X[i], tile[i - start], roots[i]
            for j in range(len(origin)):
                shifted[j] = (row[j] - origin[j]) * root
            for j in range(Y.shape[1]):
                shifted[len(origin) + j] = Y[i, j]
            shifted[len(lower) - 1] = root
        add_gram(tile[: stop - start], len(lower), part, X[stop : stop + len(tile)])
        if stop % run == 0 or stop == len(X):
            for i in range(len(lower)):
                for j in range(i + 1):
                    lower[i, j] += part[i, j]
                    part[i, j] = 0


@compiled
def _shift_rows(X: Floats, origin: Floats, roots: Floats, tile: Floats, sums: Floats) -> None:
    for i in range(len(X)):
        row, shifted, root = X[i], tile[i], roots[i]
        for j in range(len(origin)):
            value = (row[j] - origin[j]) * root
            shifted[j] = value
            sums[j] += value * root


@compiled
def _sums_and_squares(
    X: Floats, origin: Floats, roots: Floats, sums: Floats, squares: Floats
) -> None:
    for i in range(len(X)):
        row, root = X[i], roots[i]
        for j in range(len(origin)):
            value = (row[j] - origin[j]) * root
            sums[j] += value * root
            squares[j] += value * value
