"""Logistic regression with scikit-learn's interface."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hive.ml import parameters as p
from hive.ml.arrays import Array, Floats
from hive.ml.base import Classifier, Estimator
from hive.ml.devices import namespace
from hive.ml.engine import one_blas_thread
from hive.ml.errors import BadValueError
from hive.ml.kernels.logistic import log_probabilities
from hive.ml.linear_model import newton
from hive.ml.linear_model.log_loss import LogLoss
from hive.ml.partitions import Block, BlockDataset, RowFunction, add, class_target
from hive.ml.summaries import column_squares

SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
INFINITY = p.Constraint("inf", lambda value: isinstance(value, float) and value == math.inf)


class _Problem(NamedTuple):
    """The inputs of a fit. `totals` is each class's weight in the data, after `class_weights`."""

    totals: Floats
    class_weights: Floats | None
    fit_intercept: bool
    l1: float
    l2: float
    warm_start: Floats | None
    options: newton.SolverOptions


class LogisticRegression(Classifier, Estimator):
    """Binary or multinomial logistic regression, with an L2, L1, mixed or no penalty.

    The parameters and fitted attributes are those of `sklearn.linear_model.LogisticRegression`. One
    quasi-Newton solver handles every penalty.

    Args:
        penalty: "l1", "l2", "elasticnet" or None, as in older versions of scikit-learn. By default,
            `l1_ratio` decides.
        C: The inverse of the penalty's strength. Infinity means no penalty.
        l1_ratio: The L1 penalty's share of the total, from 0 to 1.
        dual: Has no effect. It is accepted for compatibility with scikit-learn.
        tol: The size of the gradient at which the solver stops.
        fit_intercept: Whether to fit an intercept.
        intercept_scaling: Has no effect. It is accepted for compatibility with scikit-learn.
        class_weight: A dict of weights by class, "balanced" to give every class the same total
            weight, or None.
        random_state: Has no effect. It is accepted for compatibility with scikit-learn.
        solver: Has no effect. It is accepted for compatibility with scikit-learn.
        max_iter: The maximum number of solver steps.
        verbose: Whether to log each step.
        warm_start: Whether to start from the coefficients of the previous fit.
        n_jobs: Has no effect. It is accepted for compatibility with scikit-learn.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        classes_: The class labels, in sorted order.
        coef_: The coefficients, with one row per class, or a single row for two classes.
        intercept_: The intercept for each row of `coef_`.
        n_iter_: An array that holds the number of steps taken.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    _constraints: ClassVar = {
        "penalty": p.one_of("l1", "l2", "elasticnet", "deprecated") | p.NONE,
        "C": p.real(0, above=True) | INFINITY,
        "l1_ratio": p.real(0, 1) | p.NONE,
        "dual": p.BOOLEAN,
        "tol": p.real(0),
        "fit_intercept": p.BOOLEAN,
        "intercept_scaling": p.real(0, above=True),
        "class_weight": p.DICT | p.one_of("balanced") | p.NONE,
        "random_state": p.SEED,
        "solver": p.one_of(*SOLVERS),
        "max_iter": p.integer(0),
        "verbose": p.VERBOSITY,
        "warm_start": p.BOOLEAN,
        "n_jobs": p.integer() | p.NONE,
    }
    _saved_attributes: ClassVar = {
        "classes_": (...,),
        "coef_": (..., "n_features_in_"),
        "intercept_": (...,),
        "n_iter_": (...,),
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients, and warn if the solver does not converge.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Each row's class, as a whole number or text.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter or the data is invalid, or y has fewer than two classes.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        target = class_target(y)
        data = self._to_blocks(X, target, sample_weight).hold()
        classes = target.classes[0]
        result = data.run(partial(_solve, self._make_problem(data, classes)))
        if not result.converged:
            warnings.warn(
                f"LogisticRegression has not converged after {result.steps} steps. "
                "Raise max_iter or tol, or lower C.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._set_feature_attributes(data.source)
        self.classes_ = classes
        self.coef_: Floats = result.point[:, :-1].astype(data.source.dtype)
        self.intercept_: Floats = result.point[:, -1].astype(data.source.dtype)
        self.n_iter_ = np.array([result.steps], np.int32)
        return self

    def decision_function(self, X: Any) -> Any:
        """Compute each row's score for each class.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A matrix with one column per class, or for two classes a vector of the second class's
            scores. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._map_by_class(X, _decisions, flat_if_binary=True)

    def predict(self, X: Any) -> Any:
        """Predict each row's most likely class.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            One of `classes_` for each row. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        source = self._select_fitted_features(X)
        args = (self.coef_, self.intercept_)
        return source.map_rows(
            RowFunction(_predict_codes, np.int32, args=args, classes=self.classes_)
        )

    def predict_proba(self, X: Any) -> Any:
        """Predict each row's probability of belonging to each class.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A matrix with a column for each of `classes_`. The result is lazy if X is a Dask
            collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._map_by_class(X, _probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of each class's probability.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A matrix with a column for each of `classes_`. The result is lazy if X is a Dask
            collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._map_by_class(X, _log_probabilities)

    def _map_by_class(
        self, X: Any, apply: Callable[..., Array], *, flat_if_binary: bool = False
    ) -> Any:
        source = self._select_fitted_features(X)
        flat = flat_if_binary and len(self.coef_) == 1
        names = None if flat else self.classes_.tolist()
        return source.map_rows(RowFunction(apply, None, names, (self.coef_, self.intercept_)))

    def _make_problem(self, data: BlockDataset, classes: Array) -> _Problem:
        totals = data.map_reduce(partial(_class_totals, len(classes)), add)
        class_weights = self._class_weights(classes, totals)
        totals = totals if class_weights is None else totals * class_weights
        if np.count_nonzero(totals) < 2:
            raise BadValueError(
                "LogisticRegression needs rows of at least two classes, and y has no more than "
                f"one class with any weight: {classes[totals.argmax()]}."
            )
        strength = 0 if self.penalty is None else 1 / (self.C * totals.sum())
        ratio = {"l1": 1, "l2": 0}.get(self.penalty or "", self.l1_ratio or 0)
        shape = (len(classes) if len(classes) > 2 else 1, data.source.width)
        warm = self.warm_start and np.shape(getattr(self, "coef_", ())) == shape
        return _Problem(
            totals,
            class_weights,
            self.fit_intercept,
            l1=strength * ratio,
            l2=strength * (1 - ratio),
            warm_start=np.column_stack([self.coef_, self.intercept_]) if warm else None,
            options=newton.SolverOptions(self.tol, self.max_iter, bool(self.verbose)),
        )

    def _class_weights(self, classes: Array, totals: Floats) -> Floats | None:
        if self.class_weight is None:
            return None
        if self.class_weight == "balanced":
            balanced: Floats = totals.mean() / np.where(totals > 0, totals, np.inf)
            return balanced
        names = classes.tolist()
        unknown = [name for name in self.class_weight if name not in names]
        # A cross-validation fold may lack a class. That is allowed if all its classes have weights.
        if unknown and any(name not in self.class_weight for name in names):
            raise BadValueError(
                f"class_weight has the class {unknown[0]!r}, which is not in y.",
                remedy=f"Use y's classes: {str(names)[1:-1]:.200}.",
            )
        for name, weight in self.class_weight.items():
            p.real(0).check(f"The class_weight of {name!r}", weight)
        return np.array([self.class_weight.get(name, 1) for name in names], np.float64)


def _solve(problem: _Problem, data: BlockDataset) -> newton.OptimizeResult:
    """Minimise the loss, and return a point that has the intercepts in its last column."""
    spread = column_squares(data, data.source.dtype)
    origin = (spread.mean * problem.fit_intercept).astype(data.source.dtype).astype(np.float64)
    variance = spread.values / spread.weight + (spread.mean - origin) ** 2
    weight = float(problem.totals.sum())
    objective = LogLoss(
        data,
        problem.class_weights,
        weight,
        origin,
        variance,
        problem.fit_intercept,
        problem.l1,
        problem.l2,
    )
    with one_blas_thread:  # Idle BLAS threads would spin during each pass.
        result = newton.minimize(objective, _initial_point(problem, origin), problem.options)
    coef, intercept = result.point[:, :-1], result.point[:, -1]
    intercept -= coef.astype(data.source.dtype) @ origin
    if len(intercept) > 1:
        intercept -= intercept.mean()
    return result


def _initial_point(problem: _Problem, origin: Floats) -> Floats:
    if problem.warm_start is None:
        logs = np.log(np.maximum(problem.totals / problem.totals.sum(), 1e-12))
        at_origin = logs - logs.mean() if len(logs) > 2 else np.diff(logs)
        coef = np.zeros((len(at_origin), len(origin)))
    else:
        coef = problem.warm_start[:, :-1].astype(np.float64)
        at_origin = problem.warm_start[:, -1] + coef @ origin
        if len(coef) > 1 and not problem.l1:
            coef -= coef.mean(axis=0)
    return np.column_stack([coef, at_origin * problem.fit_intercept])


def _class_totals(count: int, block: Block) -> Array:
    return block.xp.bincount(block.y, block.weights, count).astype(np.float64)


def _scores(X: Array, coef: Array, intercept: Array) -> Array:
    return coef @ X.T + intercept[:, None]


def _decisions(X: Array, coef: Array, intercept: Array) -> Array:
    scores = _scores(X, coef, intercept)
    return scores[0] if len(coef) == 1 else scores.T


def _predict_codes(X: Array, coef: Array, intercept: Array) -> Array:
    scores = _scores(X, coef, intercept)
    return (scores[0] > 0).astype(np.int32) if len(coef) == 1 else scores.argmax(axis=0)


def _log_probabilities(X: Array, coef: Array, intercept: Array) -> Array:
    return log_probabilities(_scores(X, coef, intercept)).T


def _probabilities(X: Array, coef: Array, intercept: Array) -> Array:
    return namespace(X).exp(_log_probabilities(X, coef, intercept))
