"""Solves least squares, with or without a ridge, from the cheapest summary that is accurate."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from hive.ml.arrays import Array, Floats
from hive.ml.factorizations import QR, SVD
from hive.ml.kernels import residuals
from hive.ml.partitions import Block
from hive.ml.summaries import Summary, SummaryCache, target_matrix

WELL_CONDITIONED = 1e3
"""The largest condition number at which a Gram matrix's solution is accepted as it is."""
MAX_REFINABLE_CONDITION = 1e10
"""In float64 this leaves six digits: all that float32 data has, and enough to refine from."""
MAX_REFINEMENTS = 3
REFINEMENT_TOLERANCE = 1e-8
EPSILON = float(np.finfo(np.float64).eps)

Inverse = Callable[[Floats], Floats]


class Solution(NamedTuple):
    """A least squares solution, whose `coef` has a column for each target.

    `intercept` is set only if the solver computed it. Otherwise it follows from the means.
    """

    summary: Summary
    coef: Floats
    rank: int | None = None
    intercept: Floats | None = None

    def intercepts(self, dtype: DTypeLike) -> Floats:
        """Return each target's intercept.

        It compensates for rounding `coef` to `dtype`, an error that a large mean would magnify.
        """
        if self.intercept is not None:
            return self.intercept
        mean, mean_y = np.split(self.summary.mean, [len(self.coef)])
        return np.asarray(mean_y - mean @ self.coef.astype(dtype), dtype)


class ReducedProblem(NamedTuple):
    """A few centred, weighted rows on which any coefficients have the same error as on all rows."""

    summary: Summary
    X: Floats
    Y: Floats


class _Cholesky(NamedTuple):
    """The Cholesky factor of the columns that vary, each scaled to length 1."""

    columns: Array
    scale: Floats
    triangle: Floats
    condition: float

    def solve(self, right: Floats) -> Floats:
        result, scale = np.zeros(right.shape), self.scale[:, None]
        scaled = right[self.columns] / scale
        result[self.columns] = linalg.cho_solve((self.triangle, False), scaled) / scale
        return result


def solve(
    summaries: SummaryCache, *, centered: bool, alpha: float = 0, normalize: bool = False
) -> Solution:
    """Solve the least squares problem with the ridge penalty `alpha`.

    If many solutions are equally good, this returns the shortest. With `normalize`, length is
    measured on normalized columns.
    """
    width, double = summaries.width, summaries.dtype == np.float64
    for summary in summaries.grams():
        gram = summary.gram(centered=centered)
        if cholesky := _accurate_cholesky(summaries, summary, gram, alpha):
            solution = Solution(summary, cholesky.solve(gram[:width, width:]), len(cholesky.scale))
            if double and cholesky.condition > WELL_CONDITIONED:
                return _refine(summaries, solution, cholesky.solve, centered, alpha)
            return solution
    summary, X, Y = reduce_by_qr(summaries, centered=centered)
    if alpha and len(X) < width:
        return Solution(summary, _wide_ridge(X, Y, alpha), width)
    if alpha:
        X = np.vstack([X, alpha**0.5 * np.eye(width)])
        Y = np.vstack([Y, np.zeros((width, Y.shape[1]))])
    solution, inverse = _solve_by_svd(summaries, ReducedProblem(summary, X, Y), centered, normalize)
    return (
        _refine(summaries, solution, inverse, centered, alpha) if double and inverse else solution
    )


def reduce_problem(summaries: SummaryCache, *, centered: bool) -> ReducedProblem:
    """Condense the rows for an iterative solver.

    Such a solver's tolerance is far above the rounding error of a float64 Gram matrix, so one is
    always accurate enough.
    """
    width = summaries.width
    for summary in summaries.grams():
        gram = summary.gram(centered=centered)
        if summary.epsilon == EPSILON or _accurate_cholesky(summaries, summary, gram, 0):
            root = _gram_root(gram)
            return ReducedProblem(summary, root[:, :width], root[:, width:])
    return reduce_by_qr(summaries, centered=centered)


def reduce_by_qr(summaries: SummaryCache, *, centered: bool) -> ReducedProblem:
    """Condense the rows into their QR factor, which is the most accurate summary."""
    factor = summaries.factor.factor(centered=centered)
    return ReducedProblem(
        summaries.factor, factor[:, : summaries.width], factor[:, summaries.width :]
    )


def _accurate_cholesky(
    summaries: SummaryCache, summary: Summary, gram: Floats, alpha: float
) -> _Cholesky | None:
    width = summaries.width
    squares = np.diag(gram)[:width] + alpha
    rounding = summary.weight * (_rounding_error(summaries) * summary.mean[:width]) ** 2
    columns = np.flatnonzero(squares > rounding)
    if not columns.size:
        return None
    scale = np.sqrt(squares[columns])
    scaled = (gram[:width, :width] if len(columns) == width else gram[columns][:, columns]) / scale
    scaled /= scale[:, None]
    np.fill_diagonal(scaled, 1)
    triangle, failed = linalg.lapack.dpotrf(scaled.T, overwrite_a=True)
    smallest = 0 if failed else linalg.lapack.dpocon(triangle, 1)[0]
    # Collinear float32 columns differ only by their rounding, which a fit must not follow.
    collinear = (
        smallest < (rounding[columns] / squares[columns]).max() + _rounding_error(summaries) ** 2
    )
    allowed = MAX_REFINABLE_CONDITION if summary.epsilon == EPSILON else WELL_CONDITIONED
    if collinear or not smallest * allowed >= 1:
        return None
    return _Cholesky(columns, scale, triangle, 1 / smallest)


def _solve_by_svd(
    summaries: SummaryCache, problem: ReducedProblem, centered: bool, normalize: bool
) -> tuple[Solution, Inverse | None]:
    """Solve by SVD, and also return the Gram matrix's inverse if it has one.

    Columns are scaled by their size before centring, because their rounding error is relative to
    that.
    """
    summary, X, Y = problem
    width = summaries.width
    lengths = np.sqrt(np.einsum("ij,ij->j", X, X))
    scale = np.hypot(lengths, centered * summary.weight**0.5 * summary.mean[:width])
    scale[scale == 0] = 1
    svd = SVD(X / scale)
    noise = _rounding_error(summaries) * max(width / summary.rows, 1) ** 0.5
    rank = int((svd.values > max(noise, 32 * EPSILON * svd.values[0])).sum())
    V, values = svd.right(rank), svd.values[:rank, None]
    along = svd.left[:, :rank].T @ Y / values
    if rank == width:
        V /= scale[:, None]
        return Solution(summary, V @ along, rank), partial(_inverse_from_svd, V, values)
    units = np.where(lengths > noise * scale, lengths, scale) if normalize else np.ones(width)
    V *= (scale / units)[:, None]
    return Solution(summary, _minimum_norm(V, along) / units[:, None], rank), None


def _minimum_norm(directions: Floats, along: Floats) -> Floats:
    """Return the shortest x for which `directions.T @ x` equals `along`."""
    if not along.size:
        return np.zeros((len(directions), along.shape[1]))
    # Householder's method keeps the digits of small rows only if they come after the large.
    order = np.argsort(-np.einsum("ij,ij->i", directions, directions))
    qr = QR(np.take(directions.T, order, axis=1).T)
    shortest = np.empty((len(directions), along.shape[1]))
    shortest[order] = qr.q_times(linalg.solve_triangular(qr.R, along, trans="T"))
    return shortest


def _inverse_from_svd(V: Floats, values: Floats, right: Floats) -> Floats:
    return V @ (V.T @ right / values**2)


def _wide_ridge(X: Floats, Y: Floats, alpha: float) -> Floats:
    svd = SVD(X)
    values = svd.values * (svd.values > 32 * EPSILON * svd.values[0])
    return svd.right_times((values / (values**2 + alpha))[:, None] * (svd.left.T @ Y))


def _refine(
    summaries: SummaryCache, solution: Solution, inverse: Inverse, centered: bool, alpha: float
) -> Solution:
    """Recover the digits that the summary lost, by Newton steps on a high-precision gradient."""
    summary, coef, rank, _ = solution
    mean, mean_y = np.split(summary.mean * centered, [summaries.width])
    intercept = mean_y - mean @ coef
    for _ in range(MAX_REFINEMENTS):
        parts = summaries.data.map_reduce(_gradient, residuals.add, np.vstack([coef, intercept]))
        gradient = parts.head + parts.tail
        step = inverse(gradient[:-1] - np.outer(mean, gradient[-1]) - alpha * coef)
        coef = coef + step
        intercept = intercept + centered * gradient[-1] / summary.weight - mean @ step
        if (np.abs(step) <= REFINEMENT_TOLERANCE * np.abs(coef)).all():
            break
    return Solution(summary, coef, rank, intercept)


def _gradient(block: Block, solution: Array) -> residuals.DoubleDouble:
    return residuals.gradient(block.X, target_matrix(block), block.weights, solution)


def _gram_root(gram: Floats) -> Floats:
    """Return R such that `R.T @ R` is `gram`, which may be singular."""
    scale = np.sqrt(np.maximum(np.diag(gram), 0))
    divisor = np.where(scale > 0, scale, 1)
    triangle, pivots, rank, _ = linalg.lapack.dpstrf(gram / divisor / divisor[:, None])
    root = np.zeros((max(rank, 1), len(gram)))
    root[:rank, pivots - 1] = np.triu(triangle[:rank])
    return root * scale


def _rounding_error(summaries: SummaryCache) -> float:
    """Return the relative error to expect in a number that took a few operations to compute."""
    return 4 * summaries.epsilon
