"""Predictions from the targets of each row's nearest neighbours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from hive.ml import parameters as p
from hive.ml.arrays import Floats
from hive.ml.base import Classifier, Regressor
from hive.ml.errors import BadValueError
from hive.ml.neighbors.base import NeighborsBase, keys_to_distances
from hive.ml.neighbors.search import Matches
from hive.ml.partitions import OutputSpec, Target, class_target, numeric_target

Weights = str | Callable[[Floats], Floats] | None
WeightFunction = Callable[[Matches], Floats]


class _SupervisedNeighbors(NeighborsBase):
    _constraints: ClassVar = {
        **NeighborsBase._constraints,
        "weights": p.one_of("uniform", "distance") | p.FUNCTION | p.NONE,
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: None = None,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _fit(self, X: Any, target: Target) -> None:
        if self.weights == "distance" and self.metric == "inner_product":
            raise BadValueError(
                "weights='distance' needs distances, and inner products are not distances.",
                remedy="Use metric='cosine', or give a function as weights.",
            )
        self._set_fitted(self._to_blocks(X, target))
        self._target_columns = target.names or range(target.width) if target.ndim == 2 else None

    def _predict_with(
        self, X: Any, tally: Callable[..., Any], outputs: Sequence[OutputSpec]
    ) -> list[Any]:
        source = self._query_source(X)
        shares = partial(_neighbor_weights, self.weights, self.effective_metric_)
        return self._search(
            source, self._resolve_count(None, source), partial(tally, shares), outputs
        )


class KNeighborsClassifier(Classifier, _SupervisedNeighbors):
    """A classifier that predicts the most common class among the exact nearest neighbours.

    The parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsClassifier`. The
    first class wins a tie.

    Args:
        n_neighbors: The number of neighbours that each prediction uses.
        weights: How to weight the neighbours: "uniform", "distance" for the inverse of the
            distance, or a function from an array of distances to an array of weights.
        algorithm: Has no effect. Every value compares all pairs, which gives the same result as a
            tree.
        leaf_size: Has no effect. It is accepted for compatibility with scikit-learn.
        metric: "euclidean" (also called "minkowski" or "l2"), "sqeuclidean", "cosine" or
            "inner_product".
        p: The power of the Minkowski metric. Only 2 is supported.
        metric_params: Not supported. It must be None or empty.
        n_jobs: Has no effect. It is accepted for compatibility with scikit-learn.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        classes_: The class labels in sorted order, or a list of such arrays for several targets.
        outputs_2d_: Whether y had several columns.
        n_samples_fit_: The number of fitted rows.
        effective_metric_: The metric that is used, with any alias resolved.
        effective_metric_params_: An empty dict, as in scikit-learn.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Validate the rows and their classes, and keep them for later searches.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Each row's class, as a vector or with one column per target.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        is_multi_output = numeric_target(y).width > 1
        target = class_target(y, multiple=is_multi_output)
        self._fit(X, target)
        self.outputs_2d_ = is_multi_output
        self.classes_ = target.classes if is_multi_output else target.classes[0]
        return self

    def predict(self, X: Any) -> Any:
        """Predict each query's class by a vote of its neighbours.

        Args:
            X: The query rows. If it is None, each fitted row is queried against all the others.

        Returns:
            A vector of classes, or a matrix with one column per target. The result is lazy if X is
            a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The queries are invalid, or there are fewer fitted rows than neighbours.
        """
        classes = self._classes()
        output = OutputSpec(np.result_type(*classes), self._target_columns)
        return self._predict_with(X, partial(_majority_classes, classes), [output])[0]

    def predict_proba(self, X: Any) -> Any:
        """Compute each class's share of the neighbours' vote.

        Args:
            X: The query rows. If it is None, each fitted row is queried against all the others.

        Returns:
            A matrix with a column for each of `classes_`, or a list of such matrices for several
            targets. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The queries are invalid, or there are fewer fitted rows than neighbours.
        """
        classes = self._classes()
        outputs = [OutputSpec(np.float64, labels.tolist()) for labels in classes]
        probabilities = self._predict_with(X, partial(_class_probabilities, classes), outputs)
        return probabilities if self.outputs_2d_ else probabilities[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _classes(self) -> list[NDArray[Any]]:
        check_is_fitted(self)
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]


class KNeighborsRegressor(Regressor, _SupervisedNeighbors):
    """A regressor that predicts the mean target of the exact nearest neighbours.

    The parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsRegressor`.

    Args:
        n_neighbors: The number of neighbours that each prediction uses.
        weights: How to weight the neighbours: "uniform", "distance" for the inverse of the
            distance, or a function from an array of distances to an array of weights.
        algorithm: Has no effect. Every value compares all pairs, which gives the same result as a
            tree.
        leaf_size: Has no effect. It is accepted for compatibility with scikit-learn.
        metric: "euclidean" (also called "minkowski" or "l2"), "sqeuclidean", "cosine" or
            "inner_product".
        p: The power of the Minkowski metric. Only 2 is supported.
        metric_params: Not supported. It must be None or empty.
        n_jobs: Has no effect. It is accepted for compatibility with scikit-learn.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        n_samples_fit_: The number of fitted rows.
        effective_metric_: The metric that is used, with any alias resolved.
        effective_metric_params_: An empty dict, as in scikit-learn.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Validate the rows and their targets, and keep them for later searches.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: The target values, as a vector or with one column per target.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        self._fit(X, numeric_target(y))
        return self

    def predict(self, X: Any) -> Any:
        """Predict each query's targets as the weighted mean of its neighbours' targets.

        Args:
            X: The query rows. If it is None, each fitted row is queried against all the others.

        Returns:
            A vector, or a matrix with one column per target. The result is lazy if X is a Dask
            collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The queries are invalid, or there are fewer fitted rows than neighbours.
        """
        check_is_fitted(self)
        columns = self._target_columns
        return self._predict_with(
            X, partial(_weighted_means, columns is None), [OutputSpec(np.float64, columns)]
        )[0]


def _neighbor_weights(weights: Weights, metric: str, matches: Matches) -> Floats:
    """Return each neighbour's weight, not yet normalised so that equal votes tie exactly."""
    if weights is None or weights == "uniform" or not len(matches.keys):
        return np.ones(matches.keys.shape)
    distances = keys_to_distances(metric, matches)
    if callable(weights):
        shares: Floats = np.asarray(weights(distances), np.float64)
        if shares.shape != distances.shape or not (shares.sum(axis=1) > 0).all():
            raise BadValueError("weights must give each neighbour a number, and not all zero.")
        return shares
    with np.errstate(divide="ignore", over="ignore"):
        shares = 1 / distances
    # Rows that the query coincides with take the whole vote.
    return np.asarray(np.where(np.isinf(shares[:, :1]), np.isinf(shares), shares))


def _weighted_means(flat: bool, weigh: WeightFunction, matches: Matches) -> list[Floats]:
    shares = weigh(matches)
    means = np.einsum("qn,qnt->qt", shares, matches.targets) / shares.sum(axis=1, keepdims=True)
    return [means[:, 0] if flat else means]


def _class_probabilities(
    classes: Sequence[NDArray[Any]], weigh: WeightFunction, matches: Matches
) -> list[Floats]:
    shares, queries = weigh(matches), np.arange(len(matches.keys))[:, None]
    votes = [np.zeros((len(queries), len(labels))) for labels in classes]
    for column, tally in enumerate(votes):
        np.add.at(tally, (queries, matches.targets[:, :, column]), shares)
        tally /= shares.sum(axis=1, keepdims=True)
    return list(votes)


def _majority_classes(
    classes: Sequence[NDArray[Any]], weigh: WeightFunction, matches: Matches
) -> list[NDArray[Any]]:
    pairs = zip(classes, _class_probabilities(classes, weigh, matches), strict=True)
    winners = [names[probabilities.argmax(axis=1)] for names, probabilities in pairs]
    return [winners[0] if len(winners) == 1 else np.stack(winners, axis=1)]
