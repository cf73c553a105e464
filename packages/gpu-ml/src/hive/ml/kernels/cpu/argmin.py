"""Each row's nearest centre.

A matrix product ranks centres quickly, but loses digits when rows are far from the origin. So
each tile is moved next to the centres first, and a row whose best two centres are closer than
the product's rounding error is decided again in float64.
"""

import numpy as np

from hive.ml.arrays import Floats, Indices, Labels
from hive.ml.kernels.compiling import compiled, compiled_step, read_only
from hive.ml.kernels.queries import Metric, prepare, relative_error

TILE_ROWS = 256
TILE_VALUES = 2**16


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
            np.empty((len(centres), height), X.dtype),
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
