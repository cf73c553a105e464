"""Unsupervised neighbour search, with the interfaces of scikit-learn and dask-cuml."""

from typing import Any, ClassVar, Self

from hive.ml import parameters as p
from hive.ml.neighbors.base import NeighborsBase
from hive.ml.partitions import BlockDataset, as_source


class NearestNeighbors(NeighborsBase):
    """Exact nearest neighbour search by Euclidean distance, cosine distance or inner product.

    The parameters and fitted attributes are those of `sklearn.neighbors.NearestNeighbors`.

    Args:
        n_neighbors: The number of neighbours that `kneighbors` finds by default.
        should_downcast: Whether to keep float64 rows as float32. It comes from dask-cuml.
        radius: Has no effect. It is accepted for compatibility with scikit-learn.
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

    _constraints: ClassVar = {
        **NeighborsBase._constraints,
        "should_downcast": p.BOOLEAN,
        "radius": p.real(0) | p.NONE,
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        should_downcast: bool = False,
        *,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: None = None,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.should_downcast = should_downcast
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Validate the rows, and keep them for later searches.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        source = as_source(X, device=self.device)
        self._set_fitted(BlockDataset(source.in_float32() if self.should_downcast else source))
        return self
