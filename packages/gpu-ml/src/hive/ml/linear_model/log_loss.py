"""The objective of logistic regression on partitioned data.

A point has a row for each score. The row holds the coefficients, followed by the score at the
data's mean, which unlike the intercept hardly depends on the coefficients.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hive.ml.arrays import Array, Floats
from hive.ml.kernels import logistic
from hive.ml.kernels.logistic import LinearModel
from hive.ml.partitions import Block, BlockDataset, add

NEAR_ZERO = 8
"""Data whose mean is within this many standard deviations of zero is not worth centring."""
MIN_ROWS_PER_COLUMN = 8
CHEAP_MULTIPLICATIONS = 1e8
MAX_HESSIAN_VALUES = 2**24


@dataclass(frozen=True)
class LogLoss:
    """The mean log loss plus `l2 / 2` times the squared coefficients. The solver adds `l1`."""

    data: BlockDataset
    class_weights: Floats | None
    weight: float
    origin: Floats
    variance: Floats
    fit_intercept: bool
    l1: float
    l2: float

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the data's type."""
        return float(np.finfo(self.data.source.dtype).eps)

    def loss_gradient(self, point: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient at a point, which takes one pass."""
        model = self._linear_model(point)
        loss, gradient = self.data.map_reduce(_block_loss_gradient, add, model, self.class_weights)
        coef, gradient = point[:, :-1], gradient / self.weight
        if model.origin is None:
            gradient[:, :-1] -= np.outer(gradient[:, -1], self.origin)
        gradient[:, :-1] += self.l2 * coef
        gradient[:, -1] *= self.fit_intercept
        return float(loss / self.weight + self.l2 / 2 * np.vdot(coef, coef)), gradient

    def hessians(self, point: Floats, effort: int) -> Floats:
        """Estimate each score's Hessian separately: a matrix, or a diagonal for very wide data.

        The estimate only steers the solver, so it is made from a sample, which grows with `effort`.
        """
        scores, size = point.shape
        args = (self._linear_model(point), self.class_weights)
        ridge = np.append(np.full(size - 1, self.l2), 0)
        if scores * size**2 > MAX_HESSIAN_VALUES:
            mean_curvature = self.data.map_reduce(_total_curvature, add, *args) / self.weight
            diagonals: Floats = np.outer(mean_curvature, np.append(self.variance, 1)) + ridge
            return diagonals
        share = effort * self._sample_share(scores, size)
        origin = self.origin.astype(self.data.source.dtype)
        parts = self.data.map_reduce(partial(_block_hessians, share), add, origin, *args)
        hessians: Floats = np.array(parts, np.float64)
        hessians /= self.weight
        hessians[:, range(size), range(size)] += ridge
        return hessians

    def hessians_cost(self, scores: int, size: int) -> float:
        """Return the approximate cost of `hessians`, in passes over the data."""
        if scores * size**2 > MAX_HESSIAN_VALUES:
            return 1
        return min(self._sample_share(scores, size), 1) * size * scores / (8 + 2 * scores)

    def _sample_share(self, scores: int, size: int) -> float:
        rows = max(MIN_ROWS_PER_COLUMN * size, CHEAP_MULTIPLICATIONS / scores / size**2)
        return max(rows / self.data.rows, 1 / size)

    def _linear_model(self, point: Floats) -> LinearModel:
        dtype = self.data.source.dtype
        coef, at_origin = point[:, :-1].astype(dtype), point[:, -1]
        if (self.origin**2 <= NEAR_ZERO**2 * self.variance).all():
            return LinearModel(coef, (at_origin - coef @ self.origin).astype(dtype), None)
        return LinearModel(coef, at_origin.astype(dtype), self.origin.astype(dtype))


def _block_loss_gradient(
    block: Block, model: LinearModel, class_weights: Array | None
) -> logistic.LossGradient:
    return logistic.loss_gradient(block.X, block.y, _row_weights(block, class_weights), model)


def _total_curvature(block: Block, model: LinearModel, class_weights: Array | None) -> Array:
    return logistic.curvatures(block.X, _row_weights(block, class_weights), model).sum(axis=1)


def _block_hessians(
    share: float, block: Block, origin: Array, model: LinearModel, class_weights: Array | None
) -> list[Array]:
    """Estimate a block's Hessians.

    Curvature costs a pass of its own, so it is computed for only a few times as many rows as are
    sampled.
    """
    step = max(int(1 / (share * max(len(model.coef), 2))), 1)
    X, weights = block.X[::step], _row_weights(block, class_weights)
    curvatures = logistic.curvatures(X, None if weights is None else weights[::step], model)
    stretch = len(block.X) / len(X)
    return [
        logistic.hessian(X, curvatures[score] * stretch, origin, share * stretch)
        for score in range(len(curvatures))
    ]


def _row_weights(block: Block, class_weights: Array | None) -> Array | None:
    if class_weights is None:
        return block.weights
    by_class = class_weights[block.y]
    return by_class if block.weights is None else by_class * block.weights
