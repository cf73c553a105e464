"""The search alone, with scikit-learn's interface and dask-cuml's."""

from typing import Any, ClassVar, Self

from hive.ml import parameters as p
from hive.ml.neighbors.base import NeighborsBase
from hive.ml.partitions import BlockDataset, as_source


class NearestNeighbors(NeighborsBase):
    """Exact nearest neighbours by "euclidean", "cosine" or "inner_product".

    Parameters and fitted attributes are those of `sklearn.neighbors.NearestNeighbors`. Every
    `algorithm` compares all pairs, which gives a tree's result, so `leaf_size`, `n_jobs` and
    `radius` have no effect. `should_downcast` keeps float64 rows as float32.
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
        """Check the rows and keep them. `y` is ignored."""
        self._check_parameters()
        source = as_source(X, device=self.device)
        self._set_fitted(BlockDataset(source.in_float32() if self.should_downcast else source))
        return self
