"""Lloyd's iteration. Only centres go out to the blocks, and only sums come back."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from hive.ml.arrays import Floats, Labels
from hive.ml.cluster.picking import farthest
from hive.ml.kernels import cpu
from hive.ml.partitions import Block, Partitions


def iterate(data: Partitions, centres: Floats, origin: Floats) -> Iterator[tuple[Floats, float]]:
    """Give ever better centres, each time with the squared distance that they moved.

    Sums are taken about a fixed `origin`, so that once no row changes its cluster they repeat
    bit for bit, and the move is exactly zero.
    """
    while True:
        sums, weights = data.map_reduce(partial(_sums, centres, origin), _add_pairs)
        if not weights.all():
            _refill_empty(data, centres, origin, sums, weights)
        moved, filled = centres.copy(), weights > 0
        moved[filled] = origin + sums[filled] / weights[filled, None]
        yield moved, float(np.square(moved - centres).sum())
        centres = moved


def inertia_by_cluster(data: Partitions, centres: Floats) -> tuple[Floats, Floats]:
    """Each cluster's weighted sum of squared distances, and its weight."""
    inertia, weights = data.map_reduce(partial(_inertia, centres), operator.add)
    return inertia, weights


def label(centres: Floats, X: Floats) -> Labels:
    return cpu.nearest(X, centres)[0]


def distances(centres: Floats, X: Floats) -> Floats:
    return np.sqrt(cpu.squared_distances(X, centres))


def _sums(centres: Floats, origin: Floats, block: Block) -> tuple[Floats, Floats]:
    return cpu.cluster_sums(block.X, block.weights, centres, origin)


def _add_pairs(left: tuple[Floats, Floats], right: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return left[0] + right[0], left[1] + right[1]


def _inertia(centres: Floats, block: Block) -> Floats:
    labels, squared = cpu.nearest(block.X, centres)
    terms = (block.weights * squared, block.weights)
    return np.array([np.bincount(labels, term, len(centres)) for term in terms], np.float64)


def _refill_empty(
    data: Partitions, centres: Floats, origin: Floats, sums: Floats, weights: Floats
) -> None:
    """Each empty cluster takes over one of the rows that are worst served."""
    empty = np.flatnonzero(weights == 0)
    rows, row_weights = farthest(data, len(empty), centres)
    donors = label(centres, rows)
    for cluster, donor, row, weight in zip(empty, donors, rows, row_weights, strict=False):
        share = weight * (row - origin)
        sums[cluster], weights[cluster] = share, weight
        sums[donor] -= share
        weights[donor] -= weight
