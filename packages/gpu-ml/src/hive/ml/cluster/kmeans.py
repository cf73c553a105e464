"""K-means with scikit-learn's interface."""

import logging
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state

from hive.ml import parameters as p
from hive.ml.arrays import Floats
from hive.ml.base import Estimator
from hive.ml.cluster import initialization, lloyd
from hive.ml.devices import to_host
from hive.ml.errors import BadValueError
from hive.ml.partitions import RowFunction, Source

log = logging.getLogger("hive")

RANDOM_STARTS = 10


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """K-means on NumPy, pandas, CuPy or Dask data, on threads or on the current Dask client.

    Parameters and fitted attributes are those of `sklearn.cluster.KMeans`. `init` is
    "k-means||" (which "k-means++" also selects), "random", the centres, or a function
    `(X, n_clusters, random_state)` that gives them. X is never changed, whatever `copy_x` is,
    and both values of `algorithm` run Lloyd's, whose result Elkan's shares.

    With Dask data, `labels_`, `predict` and `transform` are lazy and of the same kind as X.
    """

    _constraints: ClassVar = {
        "n_clusters": p.integer(1),
        "init": p.one_of("k-means||", "k-means++", "random") | p.FUNCTION | p.ARRAY,
        "n_init": p.one_of("auto") | p.integer(1),
        "max_iter": p.integer(1),
        "tol": p.real(0),
        "verbose": p.VERBOSITY,
        "random_state": p.SEED,
        "copy_x": p.BOOLEAN,
        "algorithm": p.one_of("lloyd", "elkan"),
    }
    _saved_attributes: ClassVar = {
        "cluster_centers_": ("n_clusters", "n_features_in_"),
        "inertia_": (),
        "n_iter_": (),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        self._check_parameters()
        data = self._to_blocks(X, weights=sample_weight).hold()
        if 0 < data.rows < self.n_clusters:
            raise BadValueError(
                f"There are fewer rows (n_samples={data.rows}) than clusters "
                f"(n_clusters={self.n_clusters}).",
                remedy="Lower n_clusters.",
            )
        options = lloyd.LloydOptions(
            self.max_iter, self.tol, bool(self.verbose), not data.source.lazy
        )
        search = partial(lloyd.best_fit, options, self._initial_centers(X, data.source))
        # What a worker logs stays on the worker.
        best = search(data) if self.verbose else data.run(search)
        if best.clusters_with_rows < self.n_clusters:
            log.warning(
                "Only %d of the %d clusters have rows. The data may have too few distinct rows.",
                *(best.clusters_with_rows, self.n_clusters),
            )
        self._set_feature_attributes(data.source)
        self.cluster_centers_, self.inertia_, self.n_iter_ = best[:3]
        if data.source.lazy:
            self.labels_ = data.map_rows(self._label_function())
        else:
            self.labels_ = data.source.concatenate(best.labels)
        return self

    def predict(self, X: Any) -> Any:
        """The number of each row's nearest centre."""
        return self._select_fitted_features(X).map_rows(self._label_function())

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre."""
        source, names = self._select_fitted_features(X), self.get_feature_names_out()
        return source.map_rows(
            RowFunction(lloyd.center_distances, None, names, (self.cluster_centers_,))
        )

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        data = self._to_fitted_blocks(X, weights=sample_weight)
        return -lloyd.inertia(data, self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _label_function(self) -> RowFunction:
        return RowFunction(lloyd.nearest_labels, np.int32, given=(self.cluster_centers_,))

    def _initial_centers(self, X: Any, source: Source) -> list[lloyd.InitialCenters]:
        """Seeds are drawn here, so that a generator advances wherever the fit then runs."""
        random, init = check_random_state(self.random_state), self.init
        if not (callable(init) or isinstance(init, str)):
            return [self._validate_centers(init, source)]
        automatic = RANDOM_STARTS if callable(init) or init == "random" else 1
        starts = range(automatic if self.n_init == "auto" else int(self.n_init))
        if callable(init):
            given = (init(X, self.n_clusters, random_state=random) for _ in starts)
            return [self._validate_centers(centers, source) for centers in given]
        choose = (
            initialization.random_centers
            if init == "random"
            else initialization.kmeans_parallel_centers
        )
        return [partial(choose, self.n_clusters, initialization.draw_seed(random)) for _ in starts]

    def _validate_centers(self, given: Any, source: Source) -> Floats:
        try:
            centers: Floats = check_array(to_host(given), dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise BadValueError(
                "init must give one row of finite numbers for each cluster."
            ) from error
        if centers.shape != (self.n_clusters, source.width):
            raise BadValueError(
                f"init has the shape {centers.shape}, but there are {self.n_clusters} clusters "
                f"and {source.width} features."
            )
        return centers
