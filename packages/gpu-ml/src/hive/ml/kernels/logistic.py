"""The logistic loss, its gradient and its curvature, in array calls that NumPy and CuPy share.

Scores are laid out classes by rows, so that sums over classes vectorise. Two classes share one
row of scores.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import namespace
from hive.ml.kernels.scatter import ROWS_PER_SUM, TINY, tiles, transposed_times, use_fused_loops

TILE_SCALE = 4


class LinearModel(NamedTuple):
    """A linear model whose scores are `coef @ (row - origin) + intercept`.

    `origin` is None if the rows are near zero and need no shift.
    """

    coef: Array
    intercept: Array
    origin: Array | None


class LossGradient(NamedTuple):
    """The loss and its gradient, summed over rows.

    The gradient has a row for each score, with the intercept's entry last.
    """

    loss: Any
    gradient: Array


def loss_gradient(
    X: Array, codes: Array, weights: Array | None, model: LinearModel
) -> LossGradient:
    """Return the log loss of the rows and its gradient. `codes` are the rows' class indices."""
    xp, count = namespace(X), len(model.coef)
    if count == 1 and model.origin is None and use_fused_loops(X):
        from hive.ml.kernels.cpu.logistic import binary_loss_gradient

        return LossGradient(
            *binary_loss_gradient(X, codes, weights, model.coef[0], model.intercept[0])
        )
    loss, gradient = 0.0, xp.zeros((count, X.shape[1] + 1))
    for rows, tile, scores in _scored_tiles(X, model):
        losses, errors = (_binary_loss if count == 1 else _multinomial_loss)(scores, codes[rows])
        if weights is not None:
            tile_weights = weights[rows].astype(tile.dtype)
            losses *= tile_weights
            errors *= tile_weights
        loss = loss + losses.sum(dtype=np.float64)
        gradient[:, :-1] += errors @ tile
        gradient[:, -1] += errors.sum(axis=1, dtype=np.float64)
    return LossGradient(loss, gradient)


def curvatures(X: Array, weights: Array | None, model: LinearModel) -> Array:
    """Return the second derivative of each row's loss, for each score."""
    xp = namespace(X)
    result = xp.empty((len(model.coef), len(X)))
    for rows, _, scores in _scored_tiles(X, model):
        probabilities = xp.exp(log_probabilities(scores.astype(np.float64))[-len(scores) :])
        result[:, rows] = probabilities * (1 - probabilities)
    return result if weights is None else result * weights


def hessian(X: Array, curvature: Array, origin: Array, share: float) -> Array:
    """Estimate one score's Hessian about `origin`, from the fraction `share` of the rows."""
    xp = namespace(X)
    if share < 1:
        X, curvature = _sample_by_curvature(X, curvature, int(share * len(X)) + 1)
    roots = xp.sqrt(curvature).astype(X.dtype)
    parts = (_products(X[rows], roots[rows], origin) for rows in tiles(X, at_least=ROWS_PER_SUM))
    return reduce(operator.iadd, parts)


def log_probabilities(scores: Array) -> Array:
    """Return the log-softmax, with a row for each class. One row of scores gives two classes."""
    xp = namespace(scores)
    if len(scores) == 1:
        scores = xp.concatenate([xp.zeros(scores.shape, scores.dtype), scores])
    scores = scores - scores.max(axis=0)
    return scores - xp.log(xp.exp(scores).sum(axis=0))


def _scored_tiles(X: Array, model: LinearModel) -> Iterator[tuple[slice, Array, Array]]:
    for rows in tiles(X, at_least=16, scale=TILE_SCALE):
        tile = X[rows] if model.origin is None else X[rows] - model.origin
        scores = model.coef @ tile.T
        scores += model.intercept[:, None]
        yield rows, tile, scores


def _binary_loss(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return each row's loss and its derivative, without overflow or cancellation."""
    xp = namespace(scores)
    signs = 1 - 2 * codes.astype(scores.dtype)
    negative_margin = scores[0] * signs
    losses = xp.maximum(negative_margin, 0) + xp.log(1 + xp.exp(-xp.abs(negative_margin)))
    return losses, (xp.exp(negative_margin - losses) * signs)[None]


def _multinomial_loss(scores: Array, codes: Array) -> tuple[Array, Array]:
    xp = namespace(scores)
    logs = log_probabilities(scores)
    truth = xp.arange(len(scores))[:, None] == codes
    return -(logs * truth).sum(axis=0), xp.exp(logs) - truth


def _products(X: Array, roots: Array, origin: Array) -> Array:
    xp = namespace(X)
    tile = xp.empty((len(X), X.shape[1] + 1), X.dtype)
    xp.subtract(X, origin, out=tile[:, :-1])
    tile[:, -1] = 1
    tile *= roots[:, None]
    return transposed_times(tile, tile).astype(X.dtype, copy=False)


def _sample_by_curvature(X: Array, curvature: Array, count: int) -> tuple[Array, Array]:
    """Sample rows in proportion to their curvature, which skips the confidently classified."""
    xp = namespace(X)
    running = xp.cumsum(curvature + TINY)
    step = running[-1] / count
    picked = xp.searchsorted(running[:-1], (xp.arange(count) + 0.5) * step)
    return X[picked], xp.ones(count) * step
