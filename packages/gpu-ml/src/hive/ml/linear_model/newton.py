"""Minimises the log loss in few passes, with any penalty and number of classes.

Each step is Newton's for an estimated Hessian, which L-BFGS corrects from the latest steps. With
an L1 penalty a step moves only the coefficients that may leave zero, and stops each at zero.
"""

import logging
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hive.ml.arrays import Array, Floats
from hive.ml.linear_model.log_loss import LogLoss

log = logging.getLogger("hive")

MEMORY = 20
MAX_LINE_SEARCH_STEPS = 30
SUFFICIENT_DECREASE = 1e-4
STALE_LOSS, VERY_STALE_LOSS = 0.85, 0.55
"""Curvature falls with the loss, so Hessians are recomputed once the loss falls to this share."""
EXPENSIVE_PASSES = 20
STALE_STEPS = 12


class SolverOptions(NamedTuple):
    """The solver's stopping rules, and whether it logs each step."""

    tol: float
    max_iter: int
    verbose: bool


class OptimizeResult(NamedTuple):
    """The point that the solver reached, its number of steps, and whether it converged."""

    point: Floats
    steps: int
    converged: bool


class _Iterate(NamedTuple):
    """A point with its objective and gradient.

    `steepest` is the gradient including the L1 penalty. It is zero where that penalty holds a
    coefficient at zero.
    """

    point: Floats
    value: float
    gradient: Floats
    steepest: Floats


def minimize(objective: LogLoss, start: Floats, options: SolverOptions) -> OptimizeResult:
    """Minimise the objective and its L1 penalty, starting from `start`."""
    tol = max(options.tol, 8 * objective.epsilon)
    units = np.sqrt(np.append(np.maximum(objective.variance, 1), 1))
    current, quasi_newton = _evaluate(objective, start), _QuasiNewton(objective)
    for steps in range(options.max_iter + 1):
        steepness = np.abs(current.steepest / units).max()
        if options.verbose:
            log.info("Step %d: loss %.8g, gradient %.3g", steps, current.value, steepness)
        direction = quasi_newton.direction(current, may_refresh=steepness > tol)
        # A column of small numbers also has a small gradient, so the expected gain must be small
        # too.
        if steepness <= tol and -np.vdot(current.steepest, direction) <= tol / 10:
            return OptimizeResult(current.point, steps, True)
        if steps == options.max_iter or not (
            accepted := _line_search(objective, current, direction)
        ):
            break
        quasi_newton.update(current, *accepted)
        current = accepted[0]
    return OptimizeResult(current.point, steps, False)


class _QuasiNewton:
    """Turns a gradient into a step, using the estimated Hessians and the L-BFGS history."""

    def __init__(self, objective: LogLoss) -> None:
        self._objective = objective
        self._memory: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self._value, self._age, self._effort, self._overshot = np.inf, 0, 1, False
        self._factors: dict[int, tuple[Array, Floats, Floats]] = {}

    def direction(self, current: _Iterate, *, may_refresh: bool) -> Floats:
        is_expensive = self._objective.hessians_cost(*current.point.shape) > EXPENSIVE_PASSES
        if current.value < (VERY_STALE_LOSS if is_expensive else STALE_LOSS) * self._value:
            self._memory.clear()
            self._refresh(current)
        elif may_refresh and self._age >= STALE_STEPS * (1 + is_expensive):
            self._effort *= 2 if self._overshot else 1
            self._refresh(current)
        free = np.ones(current.point.shape, bool)
        if self._objective.l1:
            free[:, :-1] = ((current.point != 0) | (current.steepest != 0))[:, :-1]
        free[:, -1] = self._objective.fit_intercept
        return -self._corrected(current.steepest, free)

    def update(self, current: _Iterate, candidate: _Iterate, length: float) -> None:
        self._memory.append(
            (candidate.point - current.point, candidate.gradient - current.gradient)
        )
        self._age += 1
        self._overshot |= length < 1

    def _refresh(self, current: _Iterate) -> None:
        self._hessians = self._objective.hessians(current.point, self._effort)
        self._value, self._age, self._overshot = current.value, 0, False
        self._factors.clear()

    def _corrected(self, gradient: Floats, free: Array) -> Floats:
        """Apply the two-loop recursion of L-BFGS."""
        pairs = list(self._memory)
        if self._objective.l1:
            pairs = [(step * free, change * free) for step, change in pairs]
        pairs = [(step, change) for step, change in pairs if np.vdot(step, change) > 0]
        shares, result = [], gradient.copy()
        for step, change in reversed(pairs):
            shares.append(np.vdot(step, result) / np.vdot(step, change))
            result -= shares[-1] * change
        result = self._newton(result, free)
        if pairs:
            step, change = pairs[-1]
            result *= np.vdot(step, change) / np.vdot(change, self._newton(change, free))
        for (step, change), share in zip(pairs, reversed(shares), strict=True):
            result += (share - np.vdot(change, result) / np.vdot(step, change)) * step
        return result

    def _newton(self, gradient: Floats, free: Array) -> Floats:
        step = np.zeros_like(gradient)
        for score, columns in enumerate(free):
            step[score, columns] = self._solve(score, columns, gradient[score, columns])
        if len(step) > 1:
            # Adding a constant to every class's score changes no probability. Only L1 can gain from
            # it.
            level = slice(-1 if self._objective.l1 else 0, None)
            step[:, level] -= step[:, level].mean(axis=0)
        return step

    def _solve(self, score: int, columns: Array, gradient: Floats) -> Floats:
        hessian = self._hessians[score]
        if hessian.ndim == 1 or not columns.any():
            diagonal = hessian[columns] if columns.any() else gradient
            return gradient / np.where(diagonal > 0, diagonal, np.inf)
        if score not in self._factors or (self._factors[score][0] != columns).any():
            part = hessian if columns.all() else hessian[columns][:, columns]
            self._factors[score] = columns, *_cholesky(part, self._objective.epsilon)
        _, scale, triangle = self._factors[score]
        step: Floats = linalg.cho_solve((triangle, False), gradient / scale, check_finite=False)
        return step / scale


def _cholesky(hessian: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """Return the scales, and the Cholesky factor of the scaled matrix.

    The diagonal is increased until a factor exists.
    """
    scale = np.sqrt(np.diag(hessian))
    scale[scale == 0] = 1
    scaled, extra = hessian / scale / scale[:, None], max(8 * epsilon, 1e-12)
    while True:
        np.fill_diagonal(scaled, 1 + extra)
        triangle, failed = linalg.lapack.dpotrf(scaled.T)
        if not failed or extra > len(scaled):
            return scale, triangle
        extra *= 10


def _line_search(
    objective: LogLoss, current: _Iterate, direction: Floats
) -> tuple[_Iterate, float] | None:
    """Backtrack from a step length of 1 until the loss falls enough, allowing for rounding."""
    length, rounding = 1.0, 2 * objective.epsilon * abs(current.value)
    for _ in range(MAX_LINE_SEARCH_STEPS):
        point = current.point + length * direction
        if objective.l1:
            side = np.where(current.point != 0, current.point, -current.steepest)
            point[:, :-1] *= (point * side > 0)[:, :-1]
        candidate = _evaluate(objective, point)
        promised = np.vdot(current.steepest, current.point - point)
        gained = current.value - candidate.value
        if promised > 0 and gained >= SUFFICIENT_DECREASE * promised - rounding:
            return candidate, length
        lowest = promised / (2 * (promised - gained)) if promised > max(gained, 0) else 0
        length *= min(max(lowest, 0.1), 0.5)
    return None


def _evaluate(objective: LogLoss, point: Floats) -> _Iterate:
    value, gradient = objective.loss_gradient(point)
    coef, slope, l1 = point[:, :-1], gradient[:, :-1], objective.l1
    steepest = gradient.copy()
    steepest[:, :-1] += np.where(coef != 0, l1 * np.sign(coef), -np.clip(slope, -l1, l1))
    return _Iterate(point, value + l1 * float(np.abs(coef).sum()), gradient, steepest)
