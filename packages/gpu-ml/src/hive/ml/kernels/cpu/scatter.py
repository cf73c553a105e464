"""Fused forms of two steps in `kernels.scatter`, which read each value once."""

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels.compiling import compiled, read_only


def move(X: Floats, origin: Floats, roots: Floats, tile: Floats) -> Floats:
    sums = np.zeros_like(origin)
    _move(read_only(X), origin, roots, tile, sums)
    return sums


def sums_and_squares(X: Floats, origin: Floats, roots: Floats) -> tuple[Floats, Floats]:
    sums, squares = np.zeros_like(origin), np.zeros_like(origin)
    _sums_and_squares(read_only(X), origin, roots, sums, squares)
    return sums, squares


@compiled
def _move(X: Floats, origin: Floats, roots: Floats, tile: Floats, sums: Floats) -> None:
    for i in range(len(X)):
        row, moved, root = X[i], tile[i], roots[i]
        for j in range(len(origin)):
            value = (row[j] - origin[j]) * root
            moved[j] = value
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
