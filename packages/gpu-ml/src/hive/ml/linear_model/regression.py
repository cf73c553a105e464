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
    """The base class of the linear regressors, whose subclasses solve from data summaries."""

    fit_intercept: bool

    _saved_attributes: ClassVar[dict[str, tuple[Any, ...]]] = {
        "coef_": (..., "n_features_in_"),
        "intercept_": (...,),
        "_target_names": (...,),
    }
    _flattens_one_column: ClassVar = True
    """Whether a y of one column counts as a vector, as in scikit-learn's penalised models."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients and intercepts.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: The target values, as a vector or with one column per target.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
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
        self._target_names = np.array(target.names or [f"y{i}" for i in range(target.width)])
        return self

    def predict(self, X: Any) -> Any:
        """Predict the targets of each row.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A vector, or a matrix with one column per target. The result is lazy if X is a Dask
            collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        source = self._select_fitted_features(X)
        names = None if self.coef_.ndim == 1 else self._target_names.tolist()
        args = (self.coef_, np.asarray(self.intercept_, self.coef_.dtype))
        return source.map_rows(RowFunction(_predictions, None, names, args))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _solve(self, summaries: SummaryCache, targets: int) -> Solution:
        """Return the coefficients. Each subclass solves for its own penalty."""
        raise NotImplementedError


class LinearRegression(Regression):
    """Ordinary least squares, accurate to nearly all the digits that the data has.

    The parameters and fitted attributes are those of `sklearn.linear_model.LinearRegression`,
    except for `normalize` and the default of `tol`.

    Args:
        fit_intercept: Whether to fit an intercept.
        normalize: Whether to choose, among the solutions that collinear columns allow, one that
            does not depend on the columns' units. It comes from dask-cuml.
        copy_X: Has no effect, because X is never modified.
        tol: The relative size below which singular values count as zero. With None, columns count
            as collinear only if rounding explains their difference.
        n_jobs: Has no effect. It is accepted for compatibility with scikit-learn.
        positive: Whether to constrain the coefficients to be non-negative.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        coef_: The coefficients, with one row per target if there are several.
        intercept_: The intercept of each target, or 0.0 without `fit_intercept`.
        rank_: The rank of X. It is not set if `positive` is true.
        singular_: The singular values of X. They are not set if `positive` is true.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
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
        """The singular values of X.

        With many columns they take longer than the solution, so they are computed on first use.
        """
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
            self.singular_ = summary.singular_values(width, centred=centered).astype(
                summaries.dtype
            )
        else:
            self._singular = partial(summary.singular_values, width, centred=centered)
        return solution


class Ridge(Regression):
    """Linear regression with an L2 penalty on the coefficients.

    The parameters and fitted attributes are those of `sklearn.linear_model.Ridge`.

    Args:
        alpha: The strength of the penalty, as one number or one for each target.
        fit_intercept: Whether to fit an intercept.
        copy_X: Has no effect, because X is never modified.
        max_iter: The maximum number of iterations. It is used only with `positive`.
        tol: The tolerance at which to stop. It is used only with `positive`.
        solver: Has no effect. Every value solves the problem directly.
        positive: Whether to constrain the coefficients to be non-negative.
        random_state: Has no effect. It is accepted for compatibility with scikit-learn.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        coef_: The coefficients, with one row per target if there are several.
        intercept_: The intercept of each target, or 0.0 without `fit_intercept`.
        n_iter_: Always None, as for scikit-learn's direct solvers.
        solver_: The method that was used: "cholesky", "svd", or "lbfgs" with `positive`.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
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
            solution = least_squares.solve(
                summaries, centered=self.fit_intercept, alpha=float(alpha)
            )
            has_alpha = alphas == alpha
            coef[:, has_alpha] = solution.coef[:, has_alpha]
            intercept[has_alpha] = solution.intercepts(summaries.dtype)[has_alpha]
        return Solution(solution.summary, coef, intercept=intercept.astype(summaries.dtype))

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
