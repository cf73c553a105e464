"""Distances in float64 from array calls alone, against which the CUDA kernels are checked."""

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import namespace
from hive.ml.kernels.queries import Metric, Queries, TopK, squared_lengths, unit_rows
from hive.ml.kernels.tiles import row_tiles


def squared_distances(X: Array, centers: Array) -> Array:
    """Return the squared distance from every row to every centre."""
    xp, origin = namespace(X), centers.mean(axis=0, dtype=np.float64)
    shifted = centers - origin
    result = xp.empty((len(X), len(centers)), np.float64)
    for rows in row_tiles(X, X.shape[1] + len(centers)):
        tile = X[rows] - origin
        result[rows] = squared_lengths(tile)[:, None] - 2 * (tile @ shifted.T)
    result += squared_lengths(shifted)
    return xp.maximum(result, 0, out=result)


def argmin(X: Array, centers: Array) -> Array:
    """Return the index of each row's nearest centre."""
    tiles = row_tiles(X, X.shape[1] + len(centers))
    labels = [squared_distances(X[rows], centers).argmin(axis=1) for rows in tiles]
    return namespace(X).concatenate(labels).astype(np.int32)


def measure(X: Array, centers: Array, labels: Array) -> Array:
    """Return each row's squared distance to its assigned centre."""
    gaps = (X[rows] - centers[labels[rows]].astype(np.float64) for rows in row_tiles(X, X.shape[1]))
    return namespace(X).concatenate([squared_lengths(gap) for gap in gaps])


def accumulate(X: Array, weights: Array | None, labels: Array, origin: Array, count: int) -> Array:
    """Return each cluster's weighted sum of `row - origin`, with its weight as the last column."""
    xp = namespace(X)
    sums = xp.zeros((count, X.shape[1] + 1), np.float64)
    for rows in row_tiles(X, X.shape[1] + count):
        shares = (xp.arange(count)[:, None] == labels[rows]).astype(np.float64)
        if weights is not None:
            shares *= weights[rows]
        sums[:, :-1] += shares @ (X[rows] - origin)
        sums[:, -1] += shares.sum(axis=1)
    return sums


def top_k(X: Array, start: int, queries: Queries, best: TopK) -> None:
    """Merge the rows of X, numbered from `start`, into each query's best neighbours."""
    xp, count = namespace(X), best.keys.shape[1]
    for rows in row_tiles(X, X.shape[1] + len(queries.exact)):
        tile_keys = _keys(X[rows], queries)
        numbers = xp.arange(tile_keys.shape[1]) + (start + rows.start)
        keys = xp.concatenate([best.keys, tile_keys], axis=1)
        indices = xp.concatenate([best.indices, xp.broadcast_to(numbers, tile_keys.shape)], axis=1)
        by_index = xp.argsort(indices, axis=1, kind="stable")
        by_key = xp.argsort(xp.take_along_axis(keys, by_index, 1), axis=1, kind="stable")
        order = xp.take_along_axis(by_index, by_key[:, :count], 1)
        best.keys[...] = xp.take_along_axis(keys, order, 1)
        best.indices[...] = xp.take_along_axis(indices, order, 1)


def _keys(X: Array, queries: Queries) -> Array:
    if queries.metric == Metric.EUCLIDEAN:
        return squared_distances(X, queries.exact).T / 2
    if queries.metric == Metric.COSINE:
        return namespace(X).maximum(1 - queries.exact @ unit_rows(X).T, 0)
    return -(queries.exact @ X.astype(np.float64).T)
