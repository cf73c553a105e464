"""Finds each query's nearest rows on the CPU.

A tile of products gives a lower bound on each pair's key. A pair is measured exactly only if its
bound is not above the query's current k-th key, and after the first tiles hardly any is.
"""

from typing import Any

import numpy as np

from hive.ml.arrays import Floats, Indices
from hive.ml.kernels import subspace
from hive.ml.kernels.jit import compiled, compiled_step, read_only
from hive.ml.kernels.queries import Metric, Queries, TopK, lower_bounds, relative_error

TILE_ROWS = 512
TILE_QUERIES = 512
SCAN_ROWS = 64
COSINE, INNER_PRODUCT = int(Metric.COSINE), int(Metric.INNER_PRODUCT)


def top_k(X: Floats, start: int, queries: Queries, best: TopK) -> None:
    """Merge the rows of X, numbered from `start`, into each query's best neighbours."""
    error, basis = relative_error(X.shape[1], X.dtype), queries.basis
    shifted = queries.shifted if queries.projected is None else queries.projected
    if basis is not None:
        error = subspace.relative_error(basis)
    height = min(TILE_ROWS, len(X))
    space, scales = np.empty((height, X.shape[1]), X.dtype), np.empty(height)
    products = np.empty(min(TILE_QUERIES, len(queries.shifted)) * height, X.dtype)
    for first in range(0, len(X), height):
        rows = read_only(X[first : first + height])
        tile, norms = space[: len(rows)], np.empty(len(rows), X.dtype)
        _shift_rows(rows, int(queries.metric), read_only(queries.origin), tile, norms, scales)
        if basis is not None:
            tile = subspace.project_rows(tile, norms, basis)
        _scan(
            (rows, scales, start + first),
            (read_only(queries.exact), int(queries.metric)),
            (read_only(shifted), tile, products),
            lower_bounds(queries, norms, error),
            (best.keys, best.indices),
        )


@compiled
def _shift_rows(
    X: Floats, metric: int, origin: Floats, tile: Floats, norms: Floats, scales: Floats
) -> None:
    for i in range(len(X)):
        if metric == COSINE:
            squares = 0.0
            for j in range(len(origin)):
                squares += np.float64(X[i, j]) * X[i, j]
            scale = scales[i] = 1 / np.sqrt(squares) if squares else 0.0
            for j in range(len(origin)):
                tile[i, j] = X[i, j] * scale - origin[j]
        else:
            scales[i] = 1
            for j in range(len(origin)):
                tile[i, j] = X[i, j] - origin[j]
        norm = X.dtype.type(0)
        for j in range(len(origin)):
            norm += tile[i, j] * tile[i, j]
        norms[i] = norm


@compiled
def _scan(
    rows: tuple[Floats, Floats, int],
    exact: tuple[Floats, int],
    near: tuple[Floats, Floats, Floats],
    parts: tuple[Floats, Floats],
    best: tuple[Floats, Indices],
) -> None:
    X, scales, start = rows
    queries, metric = exact
    shifted, tile, space = near
    query_bounds, row_bounds = parts
    keys, indices = best
    at_once = len(space) // len(X)
    for first in range(0, len(shifted), at_once):
        query_tile = shifted[first : first + at_once]
        products = space[: len(query_tile) * len(X)].reshape(len(query_tile), len(X))
        np.dot(query_tile, tile.T, products)
        for q in range(first, first + len(query_tile)):
            line = products[q - first]
            threshold = X.dtype.type(keys[q, -1] - query_bounds[q])
            if not _any_under(row_bounds, line, threshold):
                continue
            for group in range(0, len(X), SCAN_ROWS):
                if not _any_under(
                    row_bounds[group : group + SCAN_ROWS],
                    line[group : group + SCAN_ROWS],
                    threshold,
                ):
                    continue
                for i in range(group, min(group + SCAN_ROWS, len(X))):
                    if not row_bounds[i] - line[i] > threshold:
                        key = _exact_key(queries, q, X, i, scales[i], metric)
                        _insert(keys, indices, q, key, start + i)
                        threshold = X.dtype.type(keys[q, -1] - query_bounds[q])


@compiled_step
def _any_under(row_bounds: Floats, products: Floats, threshold: np.floating[Any]) -> bool:
    """Return whether any bound is at or under the threshold, counting NaN as under.

    There is no early exit, so that the loop vectorises.
    """
    over = True
    for i in range(len(products)):
        over &= row_bounds[i] - products[i] > threshold
    return not over


@compiled_step
def _exact_key(queries: Floats, q: int, X: Floats, i: int, scale: float, metric: int) -> float:
    total = 0.0
    if metric == INNER_PRODUCT:
        for j in range(X.shape[1]):
            total += queries[q, j] * X[i, j]
        return -total
    if metric == COSINE and not (scale and queries[q].any()):
        return 1.0
    for j in range(X.shape[1]):
        gap = queries[q, j] - X[i, j] * scale
        total += gap * gap
    return total / 2


@compiled_step
def _insert(keys: Floats, indices: Indices, q: int, key: float, index: int) -> None:
    count = slot = keys.shape[1]
    while slot and (
        key < keys[q, slot - 1] or (key == keys[q, slot - 1] and index < indices[q, slot - 1])
    ):
        if slot < count:
            keys[q, slot], indices[q, slot] = keys[q, slot - 1], indices[q, slot - 1]
        slot -= 1
    if slot < count:
        keys[q, slot], indices[q, slot] = key, index
