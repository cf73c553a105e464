"""Computes the gradient of least squares to about 70 bits, from float64 array calls alone.

Near the solution the gradient is a small difference of large sums. Each matrix is therefore split
into a head of few bits, whose products and sums are exact in any order, and a tail whose rounding
hardly matters. This needs no wider type, which neither a GPU nor an ARM Mac has.
"""

from typing import NamedTuple

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import namespace
from hive.ml.kernels.scatter import TINY, tiles

MANTISSA_BITS = 53


class DoubleDouble(NamedTuple):
    """A high-precision array that stands for the unrounded sum `head + tail`."""

    head: Array
    tail: Array


def gradient(X: Array, Y: Array, weights: Array | None, solution: Array) -> DoubleDouble:
    """Return `A.T @ (weights * (Y - A @ solution))`, where A is X with a last column of ones."""
    xp = namespace(X)
    total = DoubleDouble(xp.zeros(solution.shape), xp.zeros(solution.shape))
    for rows in tiles(X, at_least=16):
        A = xp.concatenate([X[rows], xp.ones((len(X[rows]), 1))], axis=1)
        bits = (MANTISSA_BITS - max(A.shape).bit_length()) // 2 - 1
        scale = _power_of_two_above(A)
        A /= scale
        halves = _split(A, 1.0, bits)
        fitted = _product(halves, solution * scale[:, None], bits)
        residual = add(DoubleDouble(Y[rows], 0.0), DoubleDouble(-fitted.head, -fitted.tail))
        # The tail may outweigh a small residual, and only the head's product will be exact.
        residual = add(DoubleDouble(residual.head, 0.0), DoubleDouble(residual.tail, 0.0))
        if weights is not None:
            residual = DoubleDouble(*(part * weights[rows, None] for part in residual))
        head, tail = _product(DoubleDouble(halves.head.T, halves.tail.T), residual.head, bits)
        tail += A.T @ residual.tail
        total = add(total, DoubleDouble(head * scale[:, None], tail * scale[:, None]))
    return total


def add(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """Add two values, recovering the rounding error of the heads' sum by Knuth's two-sum."""
    head = left.head + right.head
    taken = head - left.head
    lost = (left.head - (head - taken)) + (right.head - taken)
    return DoubleDouble(head, lost + (left.tail + right.tail))


def _product(left: DoubleDouble, right: Array, bits: int) -> DoubleDouble:
    head, tail = _split(right, _power_of_two_above(right), bits)
    return DoubleDouble(left.head @ head, left.head @ tail + left.tail @ right)


def _split(matrix: Array, bound: Array, bits: int) -> DoubleDouble:
    """Split off the leading `bits` bits, by adding and subtracting a large number."""
    large = bound * 2.0 ** (MANTISSA_BITS - bits)
    head = matrix + large
    head -= large
    return DoubleDouble(head, matrix - head)


def _power_of_two_above(matrix: Array) -> Array:
    xp = namespace(matrix)
    _, exponent = xp.frexp(xp.abs(matrix).max(axis=0) + TINY)
    return xp.ldexp(xp.ones(exponent.shape, np.float64), exponent)
