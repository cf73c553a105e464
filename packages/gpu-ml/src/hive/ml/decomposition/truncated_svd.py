"""Truncated singular value decomposition with scikit-learn's interface."""

from typing import Any, ClassVar, Self

import numpy as np

from hive.ml import parameters as p
from hive.ml.decomposition.base import Projection
from hive.ml.decomposition.solvers import RandomizedOptions, top_components


class TruncatedSVD(Projection):
    """Dimensionality reduction by truncated SVD. Unlike PCA, it does not centre the data.

    The parameters and fitted attributes are those of `sklearn.decomposition.TruncatedSVD`. The
    result is exact, unless X has more than 2,048 rows and more than 2,048 columns and `algorithm`
    is "randomized".

    Args:
        n_components: The number of components to keep.
        algorithm: "randomized" allows the randomized solver on very large data. "arpack" always
            gives the exact result.
        n_iter: The number of power iterations of the randomized solver.
        n_oversamples: The number of extra directions that the randomized solver tracks.
        power_iteration_normalizer: Has no effect. It is accepted for compatibility with
            scikit-learn.
        random_state: The seed or generator of the randomized solver.
        tol: Has no effect. It is accepted for compatibility with scikit-learn.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        components_: The components, one per row, from the largest singular value down.
        explained_variance_: The variance of the data along each component.
        explained_variance_ratio_: The fraction of the total variance along each component.
        singular_values_: The singular value of each component.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    _constraints: ClassVar = {
        "n_components": p.integer(1),
        "algorithm": p.one_of("randomized", "arpack"),
        "n_iter": p.integer(0),
        "n_oversamples": p.integer(1),
        "power_iteration_normalizer": p.one_of("auto", "QR", "LU", "none"),
        "random_state": p.SEED,
        "tol": p.real(0),
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Compute the largest singular values and their vectors.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter or the data is invalid, or `n_components` exceeds the number of
                rows or columns.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        data = self._to_blocks(X)
        exact = self.algorithm == "arpack"
        randomized = (
            None if exact else RandomizedOptions(self.n_iter, self.n_oversamples, self.random_state)
        )
        components = top_components(
            data, int(self.n_components), centered=False, randomized=randomized
        )
        self._set_fitted(data.source, components, degrees_of_freedom=components.rows)
        return self
