"""K-means with scikit-learn's interface."""

import logging
from collections.abc import Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from hive.ml.arrays import Floats
from hive.ml.base import Estimator
from hive.ml.cluster import lloyd, seeding
from hive.ml.errors import BadValueError
from hive.ml.moments import Moments, moments
from hive.ml.partitions import Partitions, RowFunction, Source, partition, source_of

log = logging.getLogger("hive")

RANDOM_STARTS = 10
LARGEST_SCATTER = 1e280


class _Fit(NamedTuple):
    centres: Floats
    inertia: float
    iterations: int
    clusters_with_rows: int


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """K-means on NumPy, pandas or Dask data, on threads or on the current Dask client.

    Parameters and fitted attributes are those of `sklearn.cluster.KMeans`. `init` is
    "k-means||" (which "k-means++" also selects), "random", the centres, or a function
    `(X, n_clusters, random_state)` that gives them. X is never changed, whatever `copy_x` is,
    and both values of `algorithm` run Lloyd's, whose result Elkan's shares.

    With Dask data, `labels_`, `predict` and `transform` are lazy and of the same kind as X.
    """

    _parameter_constraints: ClassVar = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means||", "k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
    }
    _saved: ClassVar = {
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

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        self._check_parameters()
        data = partition(source_of(X), weights=sample_weight)
        spread = moments(data)
        self._check_data(data.source, spread)
        fits = (self._refine(data, start, spread) for start in self._starts(X, data))
        best = min(fits, key=lambda fit: fit.inertia)
        if best.clusters_with_rows < self.n_clusters:
            log.warning(
                "Only %d of the %d clusters have rows. The data may have too few distinct rows.",
                *(best.clusters_with_rows, self.n_clusters),
            )
        self._remember_columns(data.source)
        self.cluster_centers_, self.inertia_, self.n_iter_, _ = best
        self.labels_ = data.map_rows(self._labelling())
        return self

    def predict(self, X: Any) -> Any:
        """The number of each row's nearest centre."""
        return self._fitted_columns_of(X).map_rows(self._labelling())

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre."""
        source = self._fitted_columns_of(X)
        distances = partial(lloyd.distances, self.cluster_centers_)
        return source.map_rows(RowFunction(distances, source.dtype, self.get_feature_names_out()))

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        data = partition(self._fitted_columns_of(X), weights=sample_weight)
        inertia, _ = lloyd.inertia_by_cluster(data, self.cluster_centers_)
        return -float(inertia.sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _labelling(self) -> RowFunction:
        return RowFunction(partial(lloyd.label, self.cluster_centers_), np.int32)

    def _check_data(self, source: Source, spread: Moments) -> None:
        if spread.rows < self.n_clusters:
            raise BadValueError(
                f"There are fewer rows (n_samples={spread.rows}) than clusters "
                f"(n_clusters={self.n_clusters}).",
                remedy="Lower n_clusters.",
            )
        if not spread.total_weight:
            raise BadValueError("Every sample weight is zero.")
        if (huge := np.flatnonzero(~(spread.scatter < LARGEST_SCATTER))).size:
            column = f"'{source.names[huge[0]]}'" if source.names else huge[0]
            raise BadValueError(
                f"Column {column} has values too large to square.", remedy="Scale it down."
            )

    def _starts(self, X: Any, data: Partitions) -> Iterator[Floats]:
        random = check_random_state(self.random_state)
        init, source = self.init, data.source
        if not (callable(init) or isinstance(init, str)):
            yield self._checked_centres(init, source)
            return
        automatic = RANDOM_STARTS if callable(init) or init == "random" else 1
        for _ in range(automatic if self.n_init == "auto" else int(self.n_init)):
            if callable(init):
                yield self._checked_centres(init(X, self.n_clusters, random_state=random), source)
            elif init == "random":
                yield seeding.random_centres(data, self.n_clusters, random)
            else:
                yield seeding.spread_centres(data, self.n_clusters, random)

    def _checked_centres(self, given: Any, source: Source) -> Floats:
        try:
            centres: Floats = check_array(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise BadValueError(
                "init must give one row of finite numbers for each cluster."
            ) from error
        if centres.shape != (self.n_clusters, source.width):
            raise BadValueError(
                f"init has the shape {centres.shape}, but there are {self.n_clusters} clusters "
                f"and {source.width} features."
            )
        return centres

    def _refine(self, data: Partitions, start: Floats, spread: Moments) -> _Fit:
        tolerance = self.tol * spread.variance.mean()
        steps = lloyd.iterate(data, start, spread.mean)
        for count in range(1, self.max_iter + 1):
            centres, move = next(steps)
            if self.verbose:
                log.info("Iteration %d moved the centres by %.6g.", count, move)
            if move <= tolerance:
                break
        centres = centres.astype(data.source.dtype)
        inertia, weights = lloyd.inertia_by_cluster(data, centres)
        return _Fit(centres, float(inertia.sum()), count, int(np.count_nonzero(weights)))
