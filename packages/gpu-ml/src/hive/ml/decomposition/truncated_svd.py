"""Truncated singular value decomposition with scikit-learn's interface."""

from typing import Any, ClassVar, Self

import numpy as np

from hive.ml import parameters as p
from hive.ml.decomposition.base import Projection
from hive.ml.decomposition.solvers import RandomizedOptions, top_components


class TruncatedSVD(Projection):
    """The largest singular values of X and their vectors. Unlike PCA, it does not centre X.

    Parameters and fitted attributes are those of `sklearn.decomposition.TruncatedSVD`. The result
    is exact unless X has more than 2,048 rows and as many columns, and `algorithm` is
    "randomized". `tol` and `power_iteration_normalizer` have no effect.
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
        """Find the components. `y` is ignored."""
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
