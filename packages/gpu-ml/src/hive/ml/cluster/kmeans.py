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
    """K-means clustering of NumPy, pandas, CuPy or Dask data.

    It runs on the current Dask client, or on threads if there is none. The parameters and fitted
    attributes are those of `sklearn.cluster.KMeans`. With Dask data, `labels_`, `predict` and
    `transform` are lazy and of the same kind as X.

    Args:
        n_clusters: The number of clusters.
        init: How to choose the initial centres: "k-means||" (which "k-means++" also selects),
            "random", an array of centres, or a function `(X, n_clusters, random_state)` that
            returns one.
        n_init: The number of runs from different initial centres, of which the best is kept. "auto"
            means 10 for "random" or a function, and 1 otherwise.
        max_iter: The maximum number of iterations in one run.
        tol: A run stops once the centres' total squared movement is at most this fraction of the
            features' mean variance.
        verbose: Whether to log each iteration.
        random_state: The seed or generator that chooses the initial centres.
        copy_x: Has no effect, because X is never modified.
        algorithm: "lloyd" or "elkan". Both run Lloyd's algorithm, which gives the same result as
            Elkan's.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        cluster_centers_: The centres, one per row.
        labels_: The cluster of each fitted row. A model file does not store it.
        inertia_: The weighted sum of squared distances from the rows to their centres.
        n_iter_: The number of iterations in the best run.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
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
        """Compute the cluster centres.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter or the data is invalid, or there are fewer rows than clusters.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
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
        # A verbose fit is driven from this process, because a worker's log is not shown here.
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
        """Assign each row to its nearest centre.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            The index of each row's cluster. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._select_fitted_features(X).map_rows(self._label_function())

    def transform(self, X: Any) -> Any:
        """Compute the Euclidean distance from each row to each centre.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A matrix with one column per cluster. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        source, names = self._select_fitted_features(X), self.get_feature_names_out()
        return source.map_rows(
            RowFunction(lloyd.center_distances, None, names, (self.cluster_centers_,))
        )

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Fit the model, and assign each row to a cluster.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted `labels_`.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Fit the model, and compute the distance from each row to each centre.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            A matrix with one column per cluster. The result is lazy if X is a Dask collection.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Score how closely the centres fit the rows, where higher is better.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            Minus the weighted sum of squared distances to the nearest centres.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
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
        return RowFunction(lloyd.nearest_labels, np.int32, args=(self.cluster_centers_,))

    def _initial_centers(self, X: Any, source: Source) -> list[lloyd.InitialCenters]:
        """Return the initial centres of each run, or a function that computes them.

        Seeds are drawn here, so that the caller's generator advances even if the fit runs on a
        worker.
        """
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
