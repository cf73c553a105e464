"""Each row's nearest centre.

A matrix product ranks centres quickly, but loses digits when rows are far from the origin. So
each tile is moved next to the centres first, and a row whose best two centres are closer than
the product's rounding error is decided again in float64.
"""

from typing import Any

import numpy as np

from hive.ml.arrays import Floats, Indices, Labels
from hive.ml.kernels.compiling import compiled, compiled_step, read_only
from hive.ml.kernels.queries import Metric, prepare, relative_error

TILE_ROWS = 512
TILE_VALUES = 2**15
FEW_CENTRES, MANY_COLUMNS = 18, 192
"""For such a shape, BLAS spends longer on rearranging a tile than on multiplying it."""

_Four = tuple[Any, Any, Any, Any]
_Ranks = tuple[float, float, np.int32]
"""The best score, the second best, and the centre with the best."""


@np.errstate(over="ignore")
def argmin(X: Floats, rows: Indices, centres: Floats) -> tuple[Labels, Floats]:
    """For these rows, the label, and a floor under how much farther every other centre is."""
    height = max(min(TILE_ROWS, max(TILE_VALUES // X.shape[1], 64), len(rows)), 1)
    targets = prepare(np.ascontiguousarray(centres), Metric.EUCLIDEAN, X.dtype)
    error, underflow = relative_error(X.shape[1], X.dtype), float(np.finfo(X.dtype).tiny)
    labels, leads = np.empty(len(rows), np.int32), np.empty(len(rows))
    # The loop compiles far faster for allocating nothing itself.
    _scan(
        (read_only(X), rows, targets.exact),
        (targets.moved, targets.origin, (targets.norms / 2).astype(X.dtype)),
        (error, error * 2 * float(targets.norms.max()) + underflow),
        (
            np.zeros((height, X.shape[1]), X.dtype),
            np.zeros((len(centres), height), X.dtype),
            np.empty((3, height), X.dtype),
            np.empty(height, np.int32),
        ),
        (labels, leads),
    )
    return labels, leads


def measure(X: Floats, centres: Floats, labels: Labels) -> Floats:
    distances = np.empty(len(X))
    _measure(read_only(X), np.array(centres, np.float64, order="C"), labels, distances)
    return distances


@compiled
def _measure(X: Floats, centres: Floats, labels: Labels, distances: Floats) -> None:
    for row in range(len(X)):
        distances[row] = _squared_distance(X, row, centres, labels[row])


@compiled
def _scan(
    exact: tuple[Floats, Indices, Floats],
    near: tuple[Floats, Floats, Floats],
    rounding: tuple[float, float],
    scratch: tuple[Floats, Floats, Floats, Labels],
    out: tuple[Labels, Floats],
) -> None:
    """Overflow leaves scores that are not finite, and those rows too are decided in float64."""
    X, rows, centres = exact
    moved, origin, half_norms = near
    error, least_margin = rounding
    tile, products, per_row, winners = scratch
    labels, leads = out
    norms, best, second = per_row[0], per_row[1], per_row[2]
    for start in range(0, len(rows), len(tile)):
        some = rows[start : start + len(tile)]
        _move(X, some, origin, tile, norms)
        if len(moved) <= FEW_CENTRES and len(origin) >= MANY_COLUMNS:
            _multiply(moved, tile[: len(some)], products)
        else:
            np.dot(moved, tile.T, products)
        _best_two(products, half_norms, best, second, winners)
        for i in range(len(some)):
            margin = error * norms[i] + least_margin
            doubt = best[i] + margin
            if second[i] > doubt:
                farther = max(norms[i] + 2 * (second[i] - margin), 0)
                labels[start + i] = winners[i]
                leads[start + i] = np.sqrt(farther) - np.sqrt(norms[i] + 2 * doubt)
            else:
                labels[start + i] = _decide(X, some[i], centres, half_norms, products, i, doubt)
                leads[start + i] = 0


@compiled_step
def _move(X: Floats, rows: Indices, origin: Floats, tile: Floats, norms: Floats) -> None:
    for i in range(len(rows)):
        row, norm = X[rows[i]], X.dtype.type(0)
        for j in range(len(origin)):
            value = row[j] - origin[j]
            tile[i, j] = value
            norm += value * value
        norms[i] = norm


@compiled_step
def _multiply(centres: Floats, tile: Floats, products: Floats) -> None:
    """Three centres by four rows at a time, which fills the registers. The last ones repeat."""
    zero, last_row, last_centre = tile.dtype.type(0), len(tile) - 1, len(centres) - 1
    for i in range(0, len(tile), 4):
        rows = i, min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
        w, x, y, z = tile[rows[0]], tile[rows[1]], tile[rows[2]], tile[rows[3]]
        for at in range(0, len(centres), 3):
            three = at, min(at + 1, last_centre), min(at + 2, last_centre)
            a, b, c = centres[three[0]], centres[three[1]], centres[three[2]]
            of_a = of_b = of_c = zero, zero, zero, zero
            for j in range(len(a)):
                column = w[j], x[j], y[j], z[j]
                of_a = _plus(of_a, a[j], column)
                of_b = _plus(of_b, b[j], column)
                of_c = _plus(of_c, c[j], column)
            for n in range(4):
                products[three[0], rows[n]] = of_a[n]
                products[three[1], rows[n]] = of_b[n]
                products[three[2], rows[n]] = of_c[n]


@compiled_step
def _plus(sums: _Four, factor: float, values: _Four) -> _Four:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@compiled_step
def _best_two(
    products: Floats, half_norms: Floats, best: Floats, second: Floats, winners: Labels
) -> None:
    """The products are laid out centres by rows, so that the inner loop vectorises."""
    for i in range(len(best)):
        best[i], second[i], winners[i] = np.inf, np.inf, 0
    # Four centres at a time spare three of four loads and stores.
    in_fours = len(half_norms) // 4 * 4
    for at in range(0, in_fours, 4):
        a, b, c, d = half_norms[at], half_norms[at + 1], half_norms[at + 2], half_norms[at + 3]
        for i in range(len(best)):
            ranks = _ranked((best[i], second[i], winners[i]), a - products[at, i], at)
            ranks = _ranked(ranks, b - products[at + 1, i], at + 1)
            ranks = _ranked(ranks, c - products[at + 2, i], at + 2)
            best[i], second[i], winners[i] = _ranked(ranks, d - products[at + 3, i], at + 3)
    for at in range(in_fours, len(half_norms)):
        a = half_norms[at]
        for i in range(len(best)):
            ranks = best[i], second[i], winners[i]
            best[i], second[i], winners[i] = _ranked(ranks, a - products[at, i], at)


@compiled_step
def _ranked(ranks: _Ranks, score: float, centre: int) -> _Ranks:
    """In comparisons, which are single instructions where `min` and `max` would look for NaN."""
    best, second, winner = ranks
    wins = score < best
    loser = best if wins else score
    return (
        score if wins else best,
        loser if loser < second else second,  # noqa: FURB136
        np.int32(centre) if wins else winner,
    )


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
