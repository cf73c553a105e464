"""Sums of products of centred columns, in array calls that NumPy and CuPy share.

Products are computed in the data's precision, which makes them fast. Two things keep them accurate:
rows are first shifted close to their mean, and at most `ROWS_PER_SUM` rows are added up before the
sum moves to float64.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hive.ml.arrays import Array
from hive.ml.devices import namespace, on_gpu
from hive.ml.kernels.tiles import tile_values

ROWS_PER_SUM = 2048
LANES = 8
SAMPLE_ROWS = 128
MIN_FUSED_VALUES = 2**20
MAX_FUSED_COLUMNS = 512
"""The most columns for the fused kernel. Beyond it, products outgrow the cache and BLAS wins."""
TINY = float(np.finfo(np.float64).tiny)


class Scatter(NamedTuple):
    """A float64 summary of rows about their weighted mean. Each kernel defines its `values`."""

    rows: int
    weight: Any
    mean: Array
    values: Array


def squares(X: Array, weights: Array | None, dtype: DTypeLike) -> Scatter:
    """Return each column's sum of squared deviations from its mean."""
    xp = namespace(X)
    origin = _estimate_mean(X, weights, dtype)
    roots = _sqrt_weights(X, weights, dtype)
    add_up = _fused_loops().sums_and_squares if use_fused_loops(X) else _sums_and_squares
    sums, values = xp.zeros(X.shape[1]), xp.zeros(X.shape[1])
    for rows in tiles(X):
        more = add_up(X[rows], origin, roots[rows])
        sums += more[0]
        values += more[1]
    weight, gap = _weight_and_offset(X, weights, sums)
    return Scatter(len(X), weight, origin + gap, xp.maximum(values - sums * gap, 0))


def gram(X: Array, Y: Array, weights: Array | None, dtype: DTypeLike) -> Scatter:
    """Return the centred Gram matrix of the columns of `[X Y]`. Y may have no columns."""
    xp, size = namespace(X), X.shape[1] + Y.shape[1]
    origin, roots = _estimate_mean(X, weights, dtype), _sqrt_weights(X, weights, dtype)
    origin_y = _estimate_mean(Y, weights, np.float64)
    targets = (Y - origin_y).astype(dtype, copy=False) * roots[:, None]
    if use_fused_loops(X) and size <= MAX_FUSED_COLUMNS:
        sums, values = _fused_loops().products(X, origin, roots, targets, ROWS_PER_SUM)
    else:
        sums, values = _products(X, origin, roots, targets)
    sums = xp.concatenate([sums, (targets * roots[:, None]).sum(axis=0, dtype=np.float64)])
    weight, gap = _weight_and_offset(X, weights, sums)
    values -= xp.outer(sums, gap)
    return Scatter(len(X), weight, xp.concatenate([origin, origin_y]) + gap, values)


def gram_times(X: Array, mean: Array, basis: Array) -> Array:
    """Return the Gram matrix about `mean` times a basis, without forming the Gram matrix."""
    origin, near = mean.astype(X.dtype), basis.astype(X.dtype)
    product = namespace(X).zeros(basis.shape)
    for rows in tiles(X, at_least=256):
        tile = X[rows] - origin
        product += transposed_times(tile, tile @ near)
    gap = origin - mean
    return product - len(X) * gap[:, None] * (gap @ basis)


def factor(X: Array, Y: Array, weights: Array | None) -> Scatter:
    """Return a factor R, no taller than it is wide, for which `R.T @ R` is the Gram matrix.

    Unlike `gram`, it loses no digits to squaring.
    """
    xp, size = namespace(X), X.shape[1] + Y.shape[1]
    parts = (
        _center_rows(xp.concatenate([X[rows], Y[rows]], axis=1), _slice_weights(weights, rows))
        for rows in tiles(X, at_least=8 * size)
    )
    whole = next(parts)
    for part in parts:
        whole = merge_factors(whole, part)
    return whole._replace(values=_no_taller_than_wide(whole.values))


def merge_squares(left: Scatter, right: Scatter) -> Scatter:
    """Combine the results of `squares` for two sets of rows."""
    merged = _merge_means(left, right)
    return merged._replace(values=left.values + right.values + merged.values**2)


def merge_grams(left: Scatter, right: Scatter) -> Scatter:
    """Combine the results of `gram` for two sets of rows."""
    merged = _merge_means(left, right)
    values = namespace(left.values).outer(merged.values, merged.values)
    values += left.values
    values += right.values
    return merged._replace(values=values)


def merge_factors(left: Scatter, right: Scatter) -> Scatter:
    """Combine the results of `factor` for two sets of rows."""
    merged = _merge_means(left, right)
    stack = namespace(left.values).concatenate([left.values, right.values, merged.values[None]])
    return merged._replace(values=_no_taller_than_wide(stack))


def tiles(X: Array, *, at_least: int = 1, scale: int = 1) -> list[slice]:
    """Split the rows into tiles, each a multiple of `ROWS_PER_SUM` if it is that tall.

    `scale` enlarges the tiles, for work that needs few temporary arrays.
    """
    height = max(tile_values(X) * scale // X.shape[1], at_least)
    height -= height % ROWS_PER_SUM if height > ROWS_PER_SUM else 0
    return [slice(start, start + height) for start in range(0, len(X), height)]


def transposed_times(left: Array, right: Array) -> Array:
    """Return `left.T @ right`, summing in float64 after every `ROWS_PER_SUM` rows."""
    whole = len(left) // ROWS_PER_SUM * ROWS_PER_SUM
    if len(left) < 2 * ROWS_PER_SUM or left.dtype == np.float64:
        return left.T @ right
    left_runs, right_runs = (
        a[:whole].reshape(whole // ROWS_PER_SUM, ROWS_PER_SUM, -1) for a in (left, right)
    )
    product = (left_runs.transpose(0, 2, 1) @ right_runs).sum(axis=0, dtype=np.float64)
    return product if whole == len(left) else product + left[whole:].T @ right[whole:]


def _estimate_mean(X: Array, weights: Array | None, dtype: DTypeLike) -> Array:
    """Estimate the mean from a sample, relative to one row so that a constant column is exact."""
    xp, sample = namespace(X), slice(None, None, max(len(X) // SAMPLE_ROWS, 1))
    if weights is None:
        anchor = X[0].astype(np.float64)
        return (anchor + (X[sample] - anchor).mean(axis=0)).astype(dtype)
    anchor = X[xp.argmax(weights).reshape(1)][0].astype(np.float64)
    share = weights[sample] / (weights[sample].sum() + weights.max() + TINY)
    return (anchor + share @ (X[sample] - anchor)).astype(dtype)


def _sqrt_weights(X: Array, weights: Array | None, dtype: DTypeLike) -> Array:
    xp = namespace(X)
    return xp.ones(len(X), dtype) if weights is None else xp.sqrt(weights).astype(dtype)


def _products(X: Array, origin: Array, roots: Array, Y: Array) -> tuple[Array, Array]:
    """Return the weighted sum of X - origin, and the Gram matrix of [(X - origin) * roots, Y]."""
    xp, width, size = namespace(X), X.shape[1], X.shape[1] + Y.shape[1]
    shift_rows = _fused_loops().shift_rows if use_fused_loops(X) else _shift_rows
    parts = tiles(X, at_least=ROWS_PER_SUM)
    # BLAS is faster on whole vectors than on fewer columns.
    space = xp.zeros((len(X[parts[0]]), size + -size % LANES), origin.dtype)
    sums, values = xp.zeros(width), xp.zeros((size, size))
    for rows in parts:
        tile = space[: len(roots[rows])]
        sums += shift_rows(X[rows], origin, roots[rows], tile)
        tile[:, width:size] = Y[rows]
        values += transposed_times(tile, tile)[:size, :size]
    return sums, values


def _shift_rows(X: Array, origin: Array, roots: Array, tile: Array) -> Array:
    """Write `(X - origin) * roots` into the tile, and return the weighted sum of `X - origin`."""
    shifted = namespace(X).subtract(X, origin, out=tile[:, : X.shape[1]])
    shifted *= roots[:, None]
    return roots @ shifted


def _sums_and_squares(X: Array, origin: Array, roots: Array) -> tuple[Array, Array]:
    tile = namespace(X).empty(X.shape, origin.dtype)
    sums = _shift_rows(X, origin, roots, tile)
    tile *= tile
    return sums, tile.sum(axis=0)


def use_fused_loops(X: Array) -> bool:
    """Return whether to use the compiled CPU loops. Small data is done before numba would load."""
    return X.size >= MIN_FUSED_VALUES and not on_gpu(X)


def _fused_loops() -> Any:
    from hive.ml.kernels.cpu import scatter

    return scatter


def _weight_and_offset(X: Array, weights: Array | None, sums: Array) -> tuple[Any, Array]:
    weight = float(len(X)) if weights is None else weights.sum()
    return weight, sums / (weight + TINY)


def _center_rows(rows: Array, weights: Array | None) -> Scatter:
    """Centre and weight the rows in place. `rows` must be a copy, as it becomes the factor."""
    xp, rows = namespace(rows), rows.astype(np.float64, copy=False)
    origin = _estimate_mean(rows, weights, np.float64)
    rows -= origin
    sums = rows.sum(axis=0) if weights is None else weights @ rows
    weight, gap = _weight_and_offset(rows, weights, sums)
    rows -= gap
    if weights is not None:
        rows *= xp.sqrt(weights)[:, None]
    return Scatter(len(rows), weight, origin + gap, rows)


def _merge_means(left: Scatter, right: Scatter) -> Scatter:
    """Merge the means, with `values` as the row whose products are the scatter between them."""
    weight, gap = left.weight + right.weight, right.mean - left.mean
    share = right.weight / (weight + TINY)
    # A side without weight has an arbitrary mean, which must not round the other's.
    mean = namespace(gap).where(share < 1, left.mean + gap * share, right.mean)
    return Scatter(left.rows + right.rows, weight, mean, gap * (left.weight * share) ** 0.5)


def _no_taller_than_wide(rows: Array) -> Array:
    return rows if len(rows) <= rows.shape[1] else namespace(rows).linalg.qr(rows, mode="r")


def _slice_weights(weights: Array | None, rows: slice) -> Array | None:
    return None if weights is None else weights[rows]
