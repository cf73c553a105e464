"""Least squares and ridge regression with scikit-learn's interface."""

from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.linear_model
from scipy import linalg, optimize

from hive.ml import parameters as p
from hive.ml.arrays import Array, Floats
from hive.ml.base import Estimator, Regressor
from hive.ml.errors import BadValueError
from hive.ml.linear_model import least_squares
from hive.ml.linear_model.least_squares import Solution
from hive.ml.partitions import RowFunction, numeric_target
from hive.ml.summaries import SummaryCache

MAX_EAGER_SINGULAR_WIDTH = 256
RIDGE_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Regression(Regressor, Estimator):
    """A linear function of the columns for each target. Subclasses find it from summaries."""

    fit_intercept: bool

    _saved_attributes: ClassVar[dict[str, tuple[Any, ...]]] = {
        "coef_": (..., "n_features_in_"),
        "intercept_": (...,),
        "_target_names": (...,),
    }
    _flattens_one_column: ClassVar = True
    """scikit-learn's penalised models treat a y of one column as a vector."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has one target, or a column for each."""
        self._check_parameters()
        target = numeric_target(y)
        data = self._to_blocks(X, target, sample_weight)
        summaries = SummaryCache(data)
        with summaries.solver_threads():
            solution = self._solve(summaries, target.width)
        coef = np.ascontiguousarray(solution.coef.T, data.source.dtype)
        intercept = solution.intercepts(coef.dtype)
        flat = target.ndim == 1 or (target.width == 1 and self._flattens_one_column)
        self._set_feature_attributes(data.source)
        self.coef_ = coef[0] if flat else coef
        self.intercept_: Any = intercept[0] if target.ndim == 1 else intercept
        if not self.fit_intercept:
            self.intercept_ = 0.0
        self._target_names = np.array(target.names or [f"y{at}" for at in range(target.width)])
        return self

    def predict(self, X: Any) -> Any:
        """A value for each row, or one for each row and target."""
        source = self._select_fitted_features(X)
        names = None if self.coef_.ndim == 1 else self._target_names.tolist()
        given = (self.coef_, np.asarray(self.intercept_, self.coef_.dtype))
        return source.map_rows(RowFunction(_predictions, None, names, given))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _solve(self, summaries: SummaryCache, targets: int) -> Solution:
        raise NotImplementedError


class LinearRegression(Regression):
    """Ordinary least squares, to nearly all the digits that the data has.

    Parameters and fitted attributes are those of `sklearn.linear_model.LinearRegression`, but
    `tol` is None: columns count as collinear only if rounding explains their difference. Among
    the solutions that collinear columns allow, `normalize` (as in dask-cuml) picks one that does
    not depend on their units. `copy_X` and `n_jobs` have no effect.
    """

    _constraints: ClassVar = {
        "fit_intercept": p.BOOLEAN,
        "normalize": p.BOOLEAN,
        "copy_X": p.BOOLEAN,
        "tol": p.real(0) | p.NONE,
        "n_jobs": p.integer() | p.NONE,
        "positive": p.BOOLEAN,
    }
    _saved_attributes: ClassVar = Regression._saved_attributes | {"rank_": (), "singular_": (...,)}
    _flattens_one_column: ClassVar = False

    def __init__(
        self,
        fit_intercept: bool = True,
        normalize: bool = False,
        *,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.normalize = normalize
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.device = device

    @cached_property
    def singular_(self) -> Floats:
        """With many columns they take longer than the solution, and so wait to be asked for."""
        return self._singular().astype(self.coef_.dtype)

    def _solve(self, summaries: SummaryCache, targets: int) -> Solution:
        centered = self.fit_intercept
        for earlier in ("rank_", "singular_", "_singular"):
            self.__dict__.pop(earlier, None)
        if self.positive:
            summary, X, Y = least_squares.reduce_problem(summaries, centered=centered)
            return Solution(summary, np.column_stack([optimize.nnls(X, y)[0] for y in Y.T]))
        if self.tol is None:
            solution = least_squares.solve(summaries, centered=centered, normalize=self.normalize)
        else:
            summary, X, Y = least_squares.reduce_by_qr(summaries, centered=centered)
            coef, _, rank, _ = linalg.lstsq(X, Y, cond=self.tol)
            solution = Solution(summary, coef, int(rank))
        self.rank_ = solution.rank
        summary, width = solution.summary, summaries.width
        if summary.is_factor or width <= MAX_EAGER_SINGULAR_WIDTH:
            self.singular_ = summary.singular_values(width, centered=centered).astype(
                summaries.dtype
            )
        else:
            self._singular = partial(summary.singular_values, width, centered=centered)
        return solution


class Ridge(Regression):
    """Least squares with a penalty of `alpha` on the squared coefficients.

    Parameters and fitted attributes are those of `sklearn.linear_model.Ridge`. The solution is
    direct whatever `solver` is, so `max_iter` and `tol` count only with `positive`.
    """

    _constraints: ClassVar = {
        "alpha": p.real(0) | p.ARRAY,
        "fit_intercept": p.BOOLEAN,
        "copy_X": p.BOOLEAN,
        "max_iter": p.integer(1) | p.NONE,
        "tol": p.real(0),
        "solver": p.one_of(*RIDGE_SOLVERS),
        "positive": p.BOOLEAN,
        "random_state": p.SEED,
    }
    _saved_attributes: ClassVar = Regression._saved_attributes | {"n_iter_": (...,), "solver_": ()}

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.device = device

    def _solve(self, summaries: SummaryCache, targets: int) -> Solution:
        alphas = self._alphas(targets)
        solution = (self._solve_positive if self.positive else self._solve_direct)(
            summaries, alphas
        )
        self.n_iter_ = None
        self.solver_ = (
            "lbfgs" if self.positive else "svd" if solution.summary.is_factor else "cholesky"
        )
        return solution

    def _solve_direct(self, summaries: SummaryCache, alphas: Floats) -> Solution:
        coef, intercept = np.empty((summaries.width, len(alphas))), np.empty(len(alphas))
        for alpha in np.unique(alphas):
            found = least_squares.solve(summaries, centered=self.fit_intercept, alpha=float(alpha))
            own = alphas == alpha
            coef[:, own], intercept[own] = (
                found.coef[:, own],
                found.intercepts(summaries.dtype)[own],
            )
        return Solution(found.summary, coef, intercept=intercept.astype(summaries.dtype))

    def _solve_positive(self, summaries: SummaryCache, alphas: Floats) -> Solution:
        summary, X, Y = least_squares.reduce_problem(summaries, centered=self.fit_intercept)
        model = sklearn.linear_model.Ridge(
            alphas, fit_intercept=False, max_iter=self.max_iter, tol=self.tol, positive=True
        )
        return Solution(summary, np.atleast_2d(model.fit(X, Y).coef_).T)

    def _alphas(self, targets: int) -> Floats:
        alphas = np.ravel(self.alpha)
        for alpha in alphas:
            p.real(0).check("Each of Ridge's alpha", alpha)
        if len(alphas) not in (1, targets):
            raise BadValueError(
                f"Ridge's alpha has {len(alphas)} values, and y has {targets} targets.",
                remedy="Give one value, or one for each target.",
            )
        return np.broadcast_to(alphas, targets).astype(np.float64)


def _predictions(X: Array, coef: Array, intercept: Array) -> Array:
    return X @ coef.T + intercept
