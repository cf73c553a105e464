"""Kernels for the CPU: BLAS on tiles that fit the cache, with the loops around it fused.

A matrix product ranks centres quickly, but loses digits when rows are far from the origin. So
each tile is moved next to the centres first, and a row whose best two centres are closer than
the product's rounding error is decided again in float64.
"""

import numpy as np

from hive.ml.arrays import Floats, Labels
from hive.ml.kernels.compiling import compiled, compiled_step, read_only

TILE_ROWS = 256


def nearest(X: Floats, centres: Floats) -> tuple[Labels, Floats]:
    """Each row's nearest centre, the first of any tie, and the squared distance to it."""
    distances = np.empty(len(X))
    labels = _scan(X, centres, centres.mean(axis=0), distances, np.empty(0), np.empty((0, 0)))
    return labels, distances


def cluster_sums(X: Floats, weights: Floats | None, centres: Floats, origin: Floats) -> Floats:
    """For the rows nearest to each centre, the weighted sum of `row - origin`, and the weight."""
    sums = np.zeros((len(centres), X.shape[1] + 1))
    _scan(X, centres, origin, np.empty(0), np.ones(len(X)) if weights is None else weights, sums)
    return sums


def _squared_norms(rows: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return norms


def _scan(
    X: Floats, centres: Floats, origin: Floats, distances: Floats, weights: Floats, sums: Floats
) -> Labels:
    """Prepare for `_scan_tiles`, which compiles far faster for allocating nothing itself."""
    height = max(min(TILE_ROWS, len(X)), 1)
    labels = np.empty(len(X), np.int32)
    centres = np.array(centres, np.float64, order="C")
    precision = np.finfo(X.dtype)
    # Overflow leaves scores that are not finite, and those rows too are decided in float64.
    with np.errstate(over="ignore"):
        origin_near = origin.astype(X.dtype)
        moved = (centres - origin_near).astype(X.dtype)
        half_norms = _squared_norms(moved) / 2
    _scan_tiles(
        read_only(X),
        read_only(weights),
        (centres, origin.astype(np.float64)),
        (moved, origin_near, half_norms),
        ((X.shape[1] + 8) * float(precision.eps), float(half_norms.max()), float(precision.tiny)),
        (
            np.zeros((height, X.shape[1]), X.dtype),
            np.empty((len(centres), height), X.dtype),
            np.empty((3, height), X.dtype),
            np.empty(height, np.int32),
        ),
        (labels, distances, sums),
    )
    return labels


@compiled
def _scan_tiles(
    X: Floats,
    weights: Floats,
    exact: tuple[Floats, Floats],
    near: tuple[Floats, Floats, Floats],
    rounding: tuple[float, float, float],
    scratch: tuple[Floats, Floats, Floats, Labels],
    out: tuple[Labels, Floats, Floats],
) -> None:
    """Fill in `labels`, and each of `distances` and `sums` unless it is empty."""
    centres, origin = exact
    moved, origin_near, half_norms = near
    relative_error, largest_half_norm, underflow = rounding
    tile, scores, per_row, winners = scratch
    labels, distances, sums = out
    norms, best, second = per_row[0], per_row[1], per_row[2]
    for start in range(0, len(X), len(tile)):
        count = min(len(tile), len(X) - start)
        _move(X, start, count, origin_near, tile, norms)
        np.dot(moved, tile.T, scores)
        _best_two(scores, half_norms, best, second, winners)
        for i in range(count):
            row, label = start + i, winners[i]
            doubt = best[i] + relative_error * (norms[i] + 4 * largest_half_norm) + underflow
            if not second[i] > doubt:
                label = _decide(X, row, centres, half_norms, scores, i, doubt)
            labels[row] = label
            if len(distances):
                distances[row] = _squared_distance(X, row, centres, label)
            if len(sums):
                _add(X, row, weights[row], origin, sums, label)


@compiled_step
def _move(X: Floats, start: int, count: int, origin: Floats, tile: Floats, norms: Floats) -> None:
    for i in range(count):
        row, norm = X[start + i], X.dtype.type(0)
        for j in range(len(origin)):
            value = row[j] - origin[j]
            tile[i, j] = value
            norm += value * value
        norms[i] = norm


@compiled_step
def _best_two(
    products: Floats, half_norms: Floats, best: Floats, second: Floats, winners: Labels
) -> None:
    """The products are laid out centres by rows, so that the inner loop vectorises."""
    for i in range(len(best)):
        best[i], second[i], winners[i] = np.inf, np.inf, 0
    for centre in range(len(half_norms)):
        half_norm = half_norms[centre]
        for i in range(len(best)):
            score, leader = half_norm - products[centre, i], best[i]
            second[i] = min(second[i], max(score, leader))
            winners[i] = centre if score < leader else winners[i]
            best[i] = min(leader, score)


@compiled_step
def _decide(
    X: Floats, row: int, centres: Floats, half_norms: Floats, products: Floats, i: int, doubt: float
) -> int:
    """The nearest of the centres whose score is in doubt."""
    label, least = 0, np.inf
    for centre in range(len(centres)):
        if not half_norms[centre] - products[centre, i] > doubt:
            distance = _squared_distance(X, row, centres, centre)
            if distance < least:
                label, least = centre, distance
    return label


@compiled_step
def _squared_distance(X: Floats, row: int, centres: Floats, centre: int) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        difference = X[row, j] - centres[centre, j]
        total += difference * difference
    return total


@compiled_step
def _add(X: Floats, row: int, weight: float, origin: Floats, sums: Floats, label: int) -> None:
    for j in range(len(origin)):
        sums[label, j] += weight * (X[row, j] - origin[j])
    sums[label, len(origin)] += weight
