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
from hive.ml.neighbors.base import Neighbours, distances_of
from hive.ml.neighbors.search import Found
from hive.ml.partitions import Output, Target, labels, numbers

Weights = str | Callable[[Floats], Floats] | None
Shares = Callable[[Found], Floats]


class _Voting(Neighbours):
    _rules: ClassVar = {
        **Neighbours._rules,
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
        self._keep(self._read(X, target))
        self._target_columns = target.names or range(target.width) if target.ndim == 2 else None

    def _vote(self, X: Any, tally: Callable[..., Any], outputs: Sequence[Output]) -> list[Any]:
        source = self._queries(X)
        shares = partial(_shares, self.weights, self.effective_metric_)
        return self._search(source, self._count(None, source), partial(tally, shares), outputs)


class KNeighborsClassifier(Classifier, _Voting):
    """The commonest class among the exact nearest neighbours, and of a tie the first.

    Parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsClassifier`, and
    the metrics those of `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._check_parameters()
        several = numbers(y).width > 1
        target = labels(y, multiple=several)
        self._fit(X, target)
        self.outputs_2d_ = several
        self.classes_ = target.classes if several else target.classes[0]
        return self

    def predict(self, X: Any) -> Any:
        """Without X, that of each fitted row from the others."""
        classes = self._classes()
        output = Output(np.result_type(*classes), self._target_columns)
        return self._vote(X, partial(_winners, classes), [output])[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote. Several targets give a list."""
        classes = self._classes()
        outputs = [Output(np.float64, each.tolist()) for each in classes]
        chances = self._vote(X, partial(_chances, classes), outputs)
        return chances if self.outputs_2d_ else chances[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _classes(self) -> list[NDArray[Any]]:
        check_is_fitted(self)
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]


class KNeighborsRegressor(Regressor, _Voting):
    """The mean target of the exact nearest neighbours.

    Parameters and fitted attributes are those of `sklearn.neighbors.KNeighborsRegressor`, and
    the metrics those of `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._check_parameters()
        self._fit(X, numbers(y))
        return self

    def predict(self, X: Any) -> Any:
        """Without X, that of each fitted row from the others."""
        check_is_fitted(self)
        columns = self._target_columns
        return self._vote(X, partial(_means, columns is None), [Output(np.float64, columns)])[0]


def _shares(weights: Weights, metric: str, found: Found) -> Floats:
    """Each neighbour's weight, not yet divided by their total, so that equal votes tie exactly."""
    if weights is None or weights == "uniform" or not len(found.keys):
        return np.ones(found.keys.shape)
    distances = distances_of(metric, found)
    if callable(weights):
        shares: Floats = np.asarray(weights(distances), np.float64)
        if shares.shape != distances.shape or not (shares.sum(axis=1) > 0).all():
            raise BadValueError("weights must give each neighbour a number, and not all zero.")
        return shares
    with np.errstate(divide="ignore", over="ignore"):
        shares = 1 / distances
    # Rows that the query coincides with take the whole vote.
    return np.asarray(np.where(np.isinf(shares[:, :1]), np.isinf(shares), shares))


def _means(flat: bool, weigh: Shares, found: Found) -> list[Floats]:
    shares = weigh(found)
    means = np.einsum("qn,qnt->qt", shares, found.targets) / shares.sum(axis=1, keepdims=True)
    return [means[:, 0] if flat else means]


def _chances(classes: Sequence[NDArray[Any]], weigh: Shares, found: Found) -> list[Floats]:
    shares, queries = weigh(found), np.arange(len(found.keys))[:, None]
    votes = [np.zeros((len(queries), len(each))) for each in classes]
    for column, tally in enumerate(votes):
        np.add.at(tally, (queries, found.targets[:, :, column]), shares)
        tally /= shares.sum(axis=1, keepdims=True)
    return list(votes)


def _winners(classes: Sequence[NDArray[Any]], weigh: Shares, found: Found) -> list[NDArray[Any]]:
    pairs = zip(classes, _chances(classes, weigh, found), strict=True)
    winners = [names[chances.argmax(axis=1)] for names, chances in pairs]
    return [winners[0] if len(winners) == 1 else np.stack(winners, axis=1)]
