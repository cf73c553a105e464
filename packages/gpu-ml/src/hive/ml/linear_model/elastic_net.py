"""Lasso and elastic net: one pass condenses the rows, and coordinate descent runs on the result."""

from typing import Any, ClassVar

import numpy as np
import sklearn.linear_model
from scipy import sparse

from hive.ml import parameters as p
from hive.ml.linear_model import least_squares
from hive.ml.linear_model.least_squares import Solution
from hive.ml.linear_model.regression import Regression
from hive.ml.summaries import SummaryCache


class ElasticNet(Regression):
    """Linear regression with both an L1 and an L2 penalty on the coefficients.

    The parameters and fitted attributes are those of `sklearn.linear_model.ElasticNet`.

    Args:
        alpha: The strength of the two penalties together.
        l1_ratio: The L1 penalty's share of `alpha`, from 0 to 1.
        fit_intercept: Whether to fit an intercept.
        precompute: Has no effect. It is accepted for compatibility with scikit-learn.
        max_iter: The maximum number of coordinate descent iterations.
        copy_X: Has no effect, because X is never modified.
        tol: The tolerance on the coefficient updates and the duality gap at which to stop.
        warm_start: Whether to start from the coefficients of the previous fit.
        positive: Whether to constrain the coefficients to be non-negative.
        random_state: The seed that chooses coordinates if `selection` is "random".
        selection: The order in which coordinates are updated: "cyclic" or "random".
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        coef_: The coefficients, with one row per target if there are several.
        intercept_: The intercept of each target, or 0.0 without `fit_intercept`.
        n_iter_: The number of iterations that were run for each target.
        dual_gap_: The duality gap of each target at the end of the fit.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    _constraints: ClassVar = {
        "alpha": p.real(0),
        "l1_ratio": p.real(0, 1),
        "fit_intercept": p.BOOLEAN,
        "precompute": p.BOOLEAN | p.ARRAY,
        "max_iter": p.integer(1),
        "copy_X": p.BOOLEAN,
        "tol": p.real(0),
        "warm_start": p.BOOLEAN,
        "positive": p.BOOLEAN,
        "random_state": p.SEED,
        "selection": p.one_of("cyclic", "random"),
    }
    _saved_attributes: ClassVar = Regression._saved_attributes | {
        "n_iter_": (...,),
        "dual_gap_": (...,),
    }

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        device: str = "auto",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.device = device

    @property
    def sparse_coef_(self) -> Any:
        """The fitted `coef_` as a sparse matrix."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))

    def _solve(self, summaries: SummaryCache, targets: int) -> Solution:
        summary, X, Y = least_squares.reduce_problem(summaries, centered=self.fit_intercept)
        # scikit-learn divides the squared error by the number of rows that it sees.
        stretch = (len(X) / summary.weight) ** 0.5
        passed_on = (
            "alpha",
            "l1_ratio",
            "max_iter",
            "tol",
            "positive",
            "random_state",
            "selection",
        )
        descent = sklearn.linear_model.ElasticNet(
            fit_intercept=False,
            copy_X=False,
            warm_start=True,
            **{name: getattr(self, name) for name in passed_on},
        )
        earlier = np.atleast_2d(getattr(self, "coef_", ())).astype(np.float64)
        if self.warm_start and earlier.shape == (targets, summaries.width):
            descent.coef_ = earlier
        descent.fit(np.multiply(X, stretch, order="F"), Y * stretch)
        self.n_iter_, self.dual_gap_ = descent.n_iter_, descent.dual_gap_
        return Solution(summary, np.atleast_2d(descent.coef_).T)


class Lasso(ElasticNet):
    """Linear regression with an L1 penalty, which sets many coefficients to zero.

    The parameters and fitted attributes are those of `sklearn.linear_model.Lasso`.

    Args:
        alpha: The strength of the penalty.
        fit_intercept: Whether to fit an intercept.
        precompute: Has no effect. It is accepted for compatibility with scikit-learn.
        max_iter: The maximum number of coordinate descent iterations.
        copy_X: Has no effect, because X is never modified.
        tol: The tolerance on the coefficient updates and the duality gap at which to stop.
        warm_start: Whether to start from the coefficients of the previous fit.
        positive: Whether to constrain the coefficients to be non-negative.
        random_state: The seed that chooses coordinates if `selection` is "random".
        selection: The order in which coordinates are updated: "cyclic" or "random".
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        coef_: The coefficients, with one row per target if there are several.
        intercept_: The intercept of each target, or 0.0 without `fit_intercept`.
        n_iter_: The number of iterations that were run for each target.
        dual_gap_: The duality gap of each target at the end of the fit.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: int | np.random.RandomState | None = None,
        selection: str = "cyclic",
        device: str = "auto",
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            copy_X=copy_X,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
            device=device,
        )
