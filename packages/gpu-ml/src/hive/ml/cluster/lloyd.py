"""Lloyd's k-means iteration, which sends only centres to the blocks and gets only sums back."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hive.ml.arrays import Array, Floats, Labels
from hive.ml.cluster.row_selection import farthest_rows
from hive.ml.devices import namespace, to_device, to_host
from hive.ml.kernels import reference
from hive.ml.kernels.distances import cluster_sums, nearest
from hive.ml.partitions import Block, BlockDataset, add
from hive.ml.summaries import column_squares

log = logging.getLogger("hive")

InitialCenters = Floats | Callable[[BlockDataset], Floats]


class LloydOptions(NamedTuple):
    """The stopping rules of a fit, and whether it logs progress and returns labels."""

    max_iter: int
    tol: float
    verbose: bool
    wants_labels: bool


class LloydResult(NamedTuple):
    """The outcome of one run of Lloyd's iteration."""

    centers: Floats
    inertia: float
    iterations: int
    clusters_with_rows: int
    labels: list[Labels]
    """The labels of each block, if `LloydOptions.wants_labels` is set."""


class _Assignment(NamedTuple):
    inertia: Array
    occupied: Array
    labels: list[Array]


def best_fit(
    options: LloydOptions, starts: Sequence[InitialCenters], data: BlockDataset
) -> LloydResult:
    """Run Lloyd's iteration from each start, and return the result with the lowest inertia."""
    spread = column_squares(data, data.source.dtype)
    options = options._replace(tol=options.tol * float(spread.values.mean()) / spread.weight)
    fits = (
        _fit_from(options, data, start(data) if callable(start) else start, spread.mean)
        for start in starts
    )
    return min(fits, key=lambda fit: fit.inertia)


def inertia(data: BlockDataset, centers: Floats) -> float:
    """Return the weighted sum of squared distances from the rows to their nearest centres."""
    return float(data.map_reduce(_assign_block, _merge_assignments, centers, False).inertia)


def nearest_labels(X: Array, centers: Array) -> Array:
    """Return the index of each row's nearest centre."""
    return nearest(X, centers)[0]


def center_distances(X: Array, centers: Array) -> Array:
    """Return the Euclidean distance from each row to each centre."""
    return namespace(X).sqrt(reference.squared_distances(X, centers))


def _fit_from(
    options: LloydOptions, data: BlockDataset, start: Floats, origin: Floats
) -> LloydResult:
    steps = _iterate(data, start, origin)
    for count in range(1, options.max_iter + 1):
        centers, move = next(steps)
        if options.verbose:
            log.info("Iteration %d moved the centres by %.6g.", count, move)
        if move <= options.tol:
            break
    centers = to_host(centers).astype(data.source.dtype)
    outcome = data.map_reduce(_assign_block, _merge_assignments, centers, options.wants_labels)
    filled = int(np.count_nonzero(outcome.occupied))
    return LloydResult(centers, float(outcome.inertia), count, filled, outcome.labels)


def _iterate(data: BlockDataset, centers: Array, origin: Array) -> Iterator[tuple[Array, float]]:
    """Yield the centres after each iteration, with the squared distance that they moved.

    Sums are taken about a fixed `origin`, so that once no row changes its cluster they repeat
    bit for bit, and the move is exactly zero. With all rows on one GPU the centres stay there,
    and the host reads only the two numbers that decide what to do next.
    """
    while True:
        sums = data.map_reduce_on_device(_block_sums, add, centers, origin)
        xp = namespace(sums)
        centers, origin = to_device((centers, origin), xp)
        moved, signals = _update_centers(sums, centers, origin)
        move, least_weight = to_host(signals)
        if not least_weight:
            sums = to_device(_relocate_empty_clusters(data, *to_host((sums, centers, origin))), xp)
            moved, signals = _update_centers(sums, centers, origin)
            move, _ = to_host(signals)
        yield moved, float(move)
        centers = moved


@np.errstate(divide="ignore", invalid="ignore")
def _update_centers(sums: Array, centers: Array, origin: Array) -> tuple[Array, Array]:
    xp, weights = namespace(sums), sums[:, -1:]
    moved = xp.where(weights > 0, origin + sums[:, :-1] / weights, centers)
    return moved, xp.stack([xp.square(moved - centers).sum(), weights.min()])


def _relocate_empty_clusters(
    data: BlockDataset, sums: Floats, centers: Floats, origin: Floats
) -> Floats:
    """Move each empty cluster to one of the rows that are farthest from their centres."""
    sums, empty = sums.copy(), np.flatnonzero(sums[:, -1] == 0)
    rows, weights = farthest_rows(data, len(empty), centers)
    donors = reference.squared_distances(rows, centers).argmin(axis=1)
    for cluster, donor, row, weight in zip(empty, donors, rows, weights, strict=False):
        sums[cluster] = weight * np.append(row - origin, 1)
        sums[donor] -= sums[cluster]
    return sums


def _block_sums(block: Block, centers: Array, origin: Array) -> Array:
    return cluster_sums(block.X, block.weights, centers, origin, block.cache)


def _assign_block(block: Block, centers: Array, wants_labels: bool) -> _Assignment:
    labels, squared = nearest(block.X, centers, block.cache)
    weights, count = block.weights, len(centers)
    # Rows with zero weight mark an extra slot at the end, so they occupy no real cluster.
    marks = block.xp.zeros(count + 1, np.int64)
    marks[labels if weights is None else block.xp.where(weights > 0, labels, count)] = 1
    total = squared.sum() if weights is None else (squared * weights).sum()
    return _Assignment(total, marks[:count], [labels] if wants_labels else [])


def _merge_assignments(left: _Assignment, right: _Assignment) -> _Assignment:
    return _Assignment(*(a + b for a, b in zip(left, right, strict=True)))
