"""Finds each row's nearest centre on the CPU.

A matrix product ranks centres quickly, but loses digits when rows are far from the origin. So
each tile is moved next to the centres first, and a row whose best two centres are closer than
the product's rounding error is decided again in float64.
"""

import numpy as np

from hive.ml.arrays import Floats, Indices, Labels
from hive.ml.kernels.cpu.matmul import BLOCK_ROWS, multiply, pack_panels
from hive.ml.kernels.cpu.simd import aligned_zeros
from hive.ml.kernels.jit import compiled, compiled_step, read_only
from hive.ml.kernels.queries import Metric, prepare_queries, relative_error

TILE_ROWS = 128
"""A multiple of the block size on every supported processor."""

_Ranks = tuple[float, float, np.int32]
"""The best score, the second best, and the centre with the best."""


@np.errstate(over="ignore")
def argmin(X: Floats, rows: Indices, centers: Floats) -> tuple[Labels, Floats]:
    """Return the nearest centre of each of these rows, and that centre's lead.

    The lead is a lower bound on how much farther away every other centre is.
    """
    targets = prepare_queries(np.ascontiguousarray(centers), Metric.EUCLIDEAN, X.dtype)
    error, underflow = relative_error(X.shape[1], X.dtype), float(np.finfo(X.dtype).tiny)
    labels, leads = np.empty(len(rows), np.int32), np.empty(len(rows))
    tile = aligned_zeros(TILE_ROWS, X.shape[1], X.dtype)
    # The loop compiles much faster if it allocates nothing itself.
    _scan(
        (read_only(X), rows, targets.exact),
        (pack_panels(targets.shifted), targets.origin, (targets.norms / 2).astype(X.dtype)),
        (error, error * 2 * float(targets.norms.max()) + underflow),
        (
            tile,
            aligned_zeros(tile.shape[1], 1, X.dtype),
            aligned_zeros(len(centers) + BLOCK_ROWS, TILE_ROWS, X.dtype),
            np.empty((3, TILE_ROWS), X.dtype),
            np.empty(TILE_ROWS, np.int32),
        ),
        (labels, leads),
    )
    return labels, leads


def measure(X: Floats, centers: Floats, labels: Labels) -> Floats:
    """Return each row's squared distance to its assigned centre, in float64."""
    distances = np.empty(len(X))
    _measure(read_only(X), np.array(centers, np.float64, order="C"), labels, distances)
    return distances


@compiled
def _measure(X: Floats, centers: Floats, labels: Labels, distances: Floats) -> None:
    for row in range(len(X)):
        distances[row] = _squared_distance(X, row, centers, labels[row])


@compiled
def _scan(
    exact: tuple[Floats, Indices, Floats],
    near: tuple[Floats, Floats, Floats],
    rounding: tuple[float, float],
    scratch: tuple[Floats, Floats, Floats, Floats, Labels],
    out: tuple[Labels, Floats],
) -> None:
    """Label the rows tile by tile. A row whose scores overflow is also decided in float64."""
    X, rows, centers = exact
    shifted, origin, half_norms = near
    error, least_margin = rounding
    tile, strip, products, per_row, winners = scratch
    labels, leads = out
    norms, best, second = per_row[0], per_row[1], per_row[2]
    for start in range(0, len(rows), len(tile)):
        tile_rows = rows[start : start + len(tile)]
        _shift_rows(X, tile_rows, origin, tile, norms)
        # The rows to prefetch are a guess, which is right as long as few rows are skipped.
        upcoming = X[tile_rows[-1] + 1 : tile_rows[-1] + 1 + len(tile)]
        multiply(shifted, tile[: len(tile_rows)], strip, products, upcoming)
        _best_two(products, half_norms, best, second, winners)
        for i in range(len(tile_rows)):
            margin = error * norms[i] + least_margin
            cutoff = best[i] + margin
            if second[i] > cutoff:
                farther = max(norms[i] + 2 * (second[i] - margin), 0)
                labels[start + i] = winners[i]
                leads[start + i] = np.sqrt(farther) - np.sqrt(norms[i] + 2 * cutoff)
            else:
                labels[start + i] = _decide_exactly(
                    X, tile_rows[i], centers, half_norms, products, i, cutoff
                )
                leads[start + i] = 0


@compiled_step
def _shift_rows(X: Floats, rows: Indices, origin: Floats, tile: Floats, norms: Floats) -> None:
    for i in range(len(rows)):
        row, norm = X[rows[i]], X.dtype.type(0)
        for j in range(len(origin)):
            value = row[j] - origin[j]
            tile[i, j] = value
            norm += value * value
        norms[i] = norm


@compiled_step
def _best_two(
    products: Floats, half_norms: Floats, best: Floats, second: Floats, winners: Labels
) -> None:
    """Find each row's two best scores.

    The products are laid out centres by rows, so that the inner loop vectorises.
    """
    for i in range(len(best)):
        best[i], second[i], winners[i] = np.inf, np.inf, 0
    # Taking four centres at a time saves three of every four loads and stores.
    in_fours = len(half_norms) // 4 * 4
    for center in range(0, in_fours, 4):
        a = half_norms[center]
        b = half_norms[center + 1]
        c = half_norms[center + 2]
        d = half_norms[center + 3]
        for i in range(len(best)):
            ranks = _update_ranks((best[i], second[i], winners[i]), a - products[center, i], center)
            ranks = _update_ranks(ranks, b - products[center + 1, i], center + 1)
            ranks = _update_ranks(ranks, c - products[center + 2, i], center + 2)
            best[i], second[i], winners[i] = _update_ranks(
                ranks, d - products[center + 3, i], center + 3
            )
    for center in range(in_fours, len(half_norms)):
        a = half_norms[center]
        for i in range(len(best)):
            ranks = best[i], second[i], winners[i]
            best[i], second[i], winners[i] = _update_ranks(ranks, a - products[center, i], center)


@compiled_step
def _update_ranks(ranks: _Ranks, score: float, center: int) -> _Ranks:
    """Rank one more score, with comparisons because `min` and `max` would also test for NaN."""
    best, second, winner = ranks
    wins = score < best
    loser = best if wins else score
    return (
        score if wins else best,
        loser if loser < second else second,  # noqa: FURB136
        np.int32(center) if wins else winner,
    )


@compiled_step
def _decide_exactly(
    X: Floats,
    row: int,
    centers: Floats,
    half_norms: Floats,
    products: Floats,
    i: int,
    cutoff: float,
) -> int:
    """Return the nearest centre in float64, among those whose score is within the cutoff."""
    label, least = 0, np.inf
    for center in range(len(centers)):
        if not half_norms[center] - products[center, i] > cutoff:
            distance = _squared_distance(X, row, centers, center)
            if distance < least:
                label, least = center, distance
    return label


@compiled_step
def _squared_distance(X: Floats, row: int, centers: Floats, center: int) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        difference = X[row, j] - centers[center, j]
        total += difference * difference
    return total
