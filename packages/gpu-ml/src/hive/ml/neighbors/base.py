"""What the three estimators share: the fitted rows, and the search among them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils.validation import check_is_fitted

from hive.ml import engine
from hive.ml import parameters as p
from hive.ml.arrays import Array, Floats
from hive.ml.base import Estimator
from hive.ml.devices import to_host
from hive.ml.errors import BadValueError
from hive.ml.kernels.queries import Metric
from hive.ml.neighbors.search import Matches, SearchSpec, search
from hive.ml.partitions import BlockDataset, OutputSpec, Source

METRICS = {
    "euclidean": Metric.EUCLIDEAN,
    "sqeuclidean": Metric.EUCLIDEAN,
    "cosine": Metric.COSINE,
    "inner_product": Metric.INNER_PRODUCT,
}
METRIC_ALIASES = {"minkowski": "euclidean", "l2": "euclidean"}


class NeighborsBase(Estimator):
    n_neighbors: int
    metric: str

    _constraints: ClassVar = {
        "n_neighbors": p.integer(1),
        "algorithm": p.one_of("auto", "brute", "kd_tree", "ball_tree"),
        "leaf_size": p.integer(1),
        "metric": p.one_of(*METRICS, *METRIC_ALIASES),
        "p": p.Constraint("2", lambda value: value == 2) | p.NONE,
        "metric_params": p.Constraint("None", lambda value: not value),
        "n_jobs": p.integer() | p.NONE,
    }
    _saved_attributes: ClassVar = {}

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        k: int | None = None,
    ) -> Any:
        """Distances to each row's neighbours, nearest first, and their row numbers in the fit.

        Without X, those of each fitted row other than itself. The inner product's "distances" are
        the products, largest first. `k` is dask-cuml's name for `n_neighbors`.
        """
        source = self._query_source(X)
        count = self._resolve_count(k if n_neighbors is None else n_neighbors, source)
        dtype = np.result_type(self._fit_data.source.dtype, (source or self._fit_data.source).dtype)
        outputs = [OutputSpec(dtype, range(count)), OutputSpec(np.int64, range(count))]
        finalize = partial(_distances_and_indices, self.effective_metric_)
        distances, indices = self._search(source, count, finalize, outputs, numbered=True)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The same as a sparse matrix, in this process's memory whatever X is."""
        p.one_of("connectivity", "distance").check("mode", mode)
        if source := self._query_source(X):
            _require_fixed_order(source, "X")
        matches = self.kneighbors(X, n_neighbors)
        if hasattr(matches[0], "compute"):
            matches = engine.compute(matches)
        distances, indices = (np.asarray(part) for part in to_host(matches))
        values = distances.ravel() if mode == "distance" else np.ones(indices.size)
        edges = np.arange(len(indices) + 1) * indices.shape[1]
        return csr_matrix((values, indices.ravel(), edges), (len(indices), self.n_samples_fit_))

    def _set_fitted(self, data: BlockDataset) -> None:
        """Like scikit-learn, this refers to the rows and does not copy them."""
        data = data.hold(verified=True)
        data.check()
        self._fit_data = data
        self._set_feature_attributes(data.source)
        self.n_samples_fit_ = data.rows
        self.effective_metric_ = METRIC_ALIASES.get(self.metric, self.metric)
        self.effective_metric_params_: dict[str, Any] = {}

    def _training_rows(self) -> Iterator[tuple[Floats, Any]]:
        """For a model file: each block's rows and targets, as they were given."""
        target = self._fit_data.target
        for block in self._fit_data.blocks():
            yield block.X, target and target.decode(block.y)

    def _query_source(self, X: Any) -> Source | None:
        check_is_fitted(self)
        return None if X is None else self._select_fitted_features(X)

    def _resolve_count(self, asked: int | None, source: Source | None) -> int:
        count = self.n_neighbors if asked is None else asked
        p.integer(1).check("n_neighbors", count)
        if count > (most := self.n_samples_fit_ - (source is None)):
            raise BadValueError(
                f"n_neighbors is {count}, but the model has n_samples={self.n_samples_fit_}.",
                remedy=f"Ask for at most {most}.",
            )
        return int(count)

    def _search(
        self,
        source: Source | None,
        count: int,
        finalize: Callable[[Matches], Sequence[Array]],
        outputs: Sequence[OutputSpec],
        *,
        numbered: bool = False,
    ) -> list[Any]:
        """Search the fitted rows. `numbered` says that the outputs hold their row numbers."""
        data = self._fit_data.on_device(self.device)
        if numbered or source is None:
            _require_fixed_order(data.source, "the fitted data")
            data = data.in_order()
        spec = SearchSpec(METRICS[self.effective_metric_], count, finalize, outputs)
        return search(data, source, spec)


def keys_to_distances(metric: str, matches: Matches) -> Array:
    if metric == "euclidean":
        return np.sqrt(2 * matches.keys)
    return {"sqeuclidean": 2, "cosine": 1, "inner_product": -1}[metric] * matches.keys


def _require_fixed_order(source: Source, name: str) -> None:
    if source.lazy and not source.partitioning().has_fixed_order:
        raise BadValueError(
            f"The rows of {name} cannot be numbered. They come from a Dask merge, shuffle, sort "
            "or groupby, which may give another order each time.",
            remedy="Fix the order with df = df.persist(), or with set_index() on a unique column.",
        )


def _distances_and_indices(metric: str, matches: Matches) -> tuple[Array, Array]:
    return keys_to_distances(metric, matches), matches.indices
