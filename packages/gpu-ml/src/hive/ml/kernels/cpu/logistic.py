"""A fused `kernels.logistic.loss_gradient` for two classes, which reads each row once."""

from typing import Any

import numpy as np

from hive.ml.arrays import Floats, Labels
from hive.ml.kernels.jit import compiled, read_only

TILE_ROWS = 64


def binary_loss_gradient(
    X: Floats, codes: Labels, weights: Floats | None, coef: Floats, intercept: float
) -> tuple[float, Floats]:
    """Return the summed binary log loss and its gradient, with the intercept's entry last."""
    gradient = np.zeros(X.shape[1] + 1)
    row_weights = np.empty(0) if weights is None else weights
    scratch = np.empty(TILE_ROWS, X.dtype), np.empty_like(coef)
    arrays = (read_only(X), np.broadcast_to(codes, len(X)), read_only(row_weights), read_only(coef))
    loss = _binary_loss_gradient(*arrays, X.dtype.type(intercept), *scratch, gradient)
    return loss, gradient[None]


@compiled
def _binary_loss_gradient(
    X: Floats,
    codes: Labels,
    weights: Floats,
    coef: Floats,
    intercept: np.floating[Any],
    errors: Floats,
    sums: Floats,
    gradient: Floats,
) -> float:
    """Run each stage on a few rows at a time, so that the processor can overlap their work."""
    loss, width, one = 0.0, len(coef), X.dtype.type(1)
    for start in range(0, len(X), TILE_ROWS):
        count = min(TILE_ROWS, len(X) - start)
        for i in range(count):
            row, score = X[start + i], intercept
            for j in range(width):
                score += row[j] * coef[j]
            errors[i] = score
        for i in range(count):
            sign, weight = 1 - 2 * codes[start + i], weights[start + i] if len(weights) else 1.0
            negative_margin, small = errors[i] * sign, np.exp(-abs(errors[i]))
            loss += weight * (0.5 * (negative_margin + abs(negative_margin)) + np.log(one + small))
            errors[i] = weight * sign * (one if negative_margin > 0 else small) / (one + small)
            gradient[width] += errors[i]
        for j in range(width):
            sums[j] = 0
        for i in range(count):
            row, error = X[start + i], errors[i]
            for j in range(width):
                sums[j] += error * row[j]
        for j in range(width):
            gradient[j] += sums[j]
    return loss
