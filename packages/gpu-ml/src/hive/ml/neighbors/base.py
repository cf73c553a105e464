"""The base class of the three neighbours estimators."""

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
    """An estimator that keeps its fitted rows, and searches them for each query's neighbours."""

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
        """Find the nearest fitted rows of each query.

        Args:
            X: The query rows. If it is None, each fitted row is queried against all the others.
            n_neighbors: How many neighbours to find. The default is the estimator's own setting.
            return_distance: Whether to return the distances as well as the indices.
            k: dask-cuml's name for `n_neighbors`.

        Returns:
            The distances and the fitted rows' indices, or the indices alone. Each has one row per
            query, with the nearest neighbour first. For the inner product, the "distances" are the
            products, largest first. Dask queries give lazy results.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The queries are invalid, or there are fewer fitted rows than neighbours.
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
        """Return each query's neighbours as a sparse matrix, which is never lazy.

        Args:
            X: The query rows. If it is None, each fitted row is queried against all the others.
            n_neighbors: How many neighbours to find. The default is the estimator's own setting.
            mode: "connectivity" to store a 1 for each neighbour, or "distance" to store its
                distance.

        Returns:
            A CSR matrix with one row per query and one column per fitted row.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The queries are invalid, or there are fewer fitted rows than neighbours.
        """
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
        """Keep the fitted rows. As in scikit-learn, they are referred to and not copied."""
        data = data.hold(verified=True)
        data.check()
        self._fit_data = data
        self._set_feature_attributes(data.source)
        self.n_samples_fit_ = data.rows
        self.effective_metric_ = METRIC_ALIASES.get(self.metric, self.metric)
        self.effective_metric_params_: dict[str, Any] = {}

    def _training_rows(self) -> Iterator[tuple[Floats, Any]]:
        """Yield each block's rows and original targets, for a model file."""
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
    """Convert the search's keys to distances in the named metric."""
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
