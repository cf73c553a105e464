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
                "weights='distance' needs distances, and inner products are none.",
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
    """The commonest class among the exact nearest neighbours, and of a tie the first.

    Parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsClassifier`, and
    the metrics those of `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._check_parameters()
        several = numeric_target(y).width > 1
        target = class_target(y, multiple=several)
        self._fit(X, target)
        self.outputs_2d_ = several
        self.classes_ = target.classes if several else target.classes[0]
        return self

    def predict(self, X: Any) -> Any:
        """Without X, that of each fitted row from the others."""
        classes = self._classes()
        output = OutputSpec(np.result_type(*classes), self._target_columns)
        return self._predict_with(X, partial(_majority_classes, classes), [output])[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote. Several targets give a list."""
        classes = self._classes()
        outputs = [OutputSpec(np.float64, each.tolist()) for each in classes]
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
    """The mean target of the exact nearest neighbours.

    Parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsRegressor`, and
    the metrics those of `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._check_parameters()
        self._fit(X, numeric_target(y))
        return self

    def predict(self, X: Any) -> Any:
        """Without X, that of each fitted row from the others."""
        check_is_fitted(self)
        columns = self._target_columns
        return self._predict_with(
            X, partial(_weighted_means, columns is None), [OutputSpec(np.float64, columns)]
        )[0]


def _neighbor_weights(weights: Weights, metric: str, matches: Matches) -> Floats:
    """Each neighbour's weight, not yet divided by their total, so that equal votes tie exactly."""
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
    votes = [np.zeros((len(queries), len(each))) for each in classes]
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
