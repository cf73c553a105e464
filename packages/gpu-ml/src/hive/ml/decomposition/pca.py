"""Principal component analysis with scikit-learn's interface."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from hive.ml import parameters as p
from hive.ml.arrays import Array, Floats
from hive.ml.decomposition.base import Projection
from hive.ml.decomposition.solvers import ComponentCount, RandomizedOptions, top_components
from hive.ml.devices import namespace
from hive.ml.errors import BadValueError
from hive.ml.kernels.scatter import tiles
from hive.ml.partitions import Block, RowFunction, add

DEFAULT_POWER_ITERATIONS = 7


class _Gaussian(NamedTuple):
    """The probabilistic PCA model. `noise` is the variance outside the components."""

    mean: Floats
    components: Floats
    variances: Floats
    noise: float
    log_peak: float


class PCA(Projection):
    """Principal component analysis that stays accurate when the data has a large offset.

    The parameters and fitted attributes are those of `sklearn.decomposition.PCA`. The result is
    exact, unless X has more than 2,048 rows and more than 2,048 columns and `svd_solver` is "auto"
    or "randomized".

    Args:
        n_components: How many components to keep: a number, a fraction of the variance to explain,
            "mle" for Minka's estimate, or None for all of them.
        copy: Has no effect, because X is never modified.
        whiten: Whether `transform` scales each component to unit variance.
        svd_solver: "auto" and "randomized" allow the randomized solver on very large data. "full",
            "covariance_eigh" and "arpack" always give the exact result.
        tol: Has no effect. It is accepted for compatibility with scikit-learn.
        iterated_power: The number of power iterations of the randomized solver. "auto" means 7.
        n_oversamples: The number of extra directions that the randomized solver tracks.
        power_iteration_normalizer: Has no effect. It is accepted for compatibility with
            scikit-learn.
        random_state: The seed or generator of the randomized solver.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        components_: The components, one per row, from the largest singular value down.
        explained_variance_: The variance of the data along each component.
        explained_variance_ratio_: The fraction of the total variance along each component.
        singular_values_: The singular value of each component.
        mean_: The mean of each feature.
        n_components_: The number of components that were kept.
        n_samples_: The number of fitted rows.
        noise_variance_: The mean variance along the components that were not kept.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    _constraints: ClassVar = {
        "n_components": p.integer(0)
        | p.real(0, 1, above=True, below=True)
        | p.one_of("mle")
        | p.NONE,
        "copy": p.BOOLEAN,
        "whiten": p.BOOLEAN,
        "svd_solver": p.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": p.real(0),
        "iterated_power": p.one_of("auto") | p.integer(0),
        "n_oversamples": p.integer(1),
        "power_iteration_normalizer": p.one_of("auto", "QR", "LU", "none"),
        "random_state": p.SEED,
    }
    _saved_attributes: ClassVar = Projection._saved_attributes | {
        "mean_": ("n_features_in_",),
        "n_components_": (),
        "n_samples_": (),
        "noise_variance_": (),
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Compute the principal components.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter or the data is invalid, X has only one row, or `n_components`
                exceeds its number of rows or columns.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        data = self._to_blocks(X)
        width = data.source.width
        components = top_components(
            data, self._component_count(width), centered=True, randomized=self._randomized_options()
        )
        if components.rows < 2:
            raise BadValueError("PCA needs at least two rows, and X has one (n_samples=1).")
        self._set_fitted(data.source, components, degrees_of_freedom=components.rows - 1)
        self.mean_: Floats = components.mean.astype(data.source.dtype)
        self.n_samples_, self.n_components_ = components.rows, len(components.squares)
        others = min(components.rows, width) - self.n_components_
        unexplained = max(components.total_scatter - float(components.scatter.sum()), 0) / (
            components.rows - 1
        )
        self.noise_variance_ = unexplained / others if others else 0.0
        return self

    def get_covariance(self) -> Floats:
        """Compute the covariance of the features under the probabilistic PCA model.

        Returns:
            A square matrix with the explained variance along each component, and `noise_variance_`
            in all other directions.

        Raises:
            NotFittedError: The estimator has not been fitted.
        """
        model = self._gaussian()
        return self._covariance_matrix(model.variances, model.noise)

    def get_precision(self) -> Floats:
        """Compute the precision of the features under the probabilistic PCA model.

        Returns:
            The inverse of `get_covariance()`.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The covariance has no inverse.
        """
        model = self._invertible_gaussian()
        return self._covariance_matrix(1 / model.variances, model.noise and 1 / model.noise)

    def score_samples(self, X: Any) -> Any:
        """Compute each row's log-likelihood under the probabilistic PCA model.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            One value per row. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
            ValueError: The covariance has no inverse.
        """
        source = self._select_fitted_features(X)
        args = (self._invertible_gaussian(),)
        return source.map_rows(RowFunction(_log_likelihoods, None, args=args))

    def score(self, X: Any, y: object = None) -> float:
        """Compute the mean log-likelihood of the rows.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.
            y: Ignored. It is accepted so that the estimator works in a pipeline.

        Returns:
            The mean of `score_samples(X)`.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
            ValueError: The covariance has no inverse.
        """
        data = self._to_fitted_blocks(X)
        total, rows = data.map_reduce(_total_log_likelihood, add, self._invertible_gaussian())
        return float(total / rows)

    def _component_count(self, width: int) -> ComponentCount:
        if isinstance(self.n_components, Integral):
            return int(self.n_components)
        if self.n_components == "mle":
            return partial(_count_by_mle, width)
        return partial(_count_for_variance, self.n_components)

    def _randomized_options(self) -> RandomizedOptions | None:
        if self.svd_solver not in ("auto", "randomized"):
            return None
        iterations = (
            DEFAULT_POWER_ITERATIONS if self.iterated_power == "auto" else int(self.iterated_power)
        )
        return RandomizedOptions(iterations, self.n_oversamples, self.random_state)

    def _origin_and_scales(self) -> tuple[Floats, Floats]:
        deviations = np.sqrt(self.explained_variance_)
        scales = np.maximum(deviations, np.finfo(deviations.dtype).eps)
        return self.mean_, scales if self.whiten else np.ones_like(scales)

    def _gaussian(self) -> _Gaussian:
        check_is_fitted(self)
        noise, width = float(self.noise_variance_), self.n_features_in_
        variances = np.maximum(self.explained_variance_.astype(np.float64), noise)
        with np.errstate(divide="ignore"):
            volume = np.log(np.append(variances, np.full(width - len(variances), noise))).sum()
        log_peak = -float(volume + width * np.log(2 * np.pi)) / 2
        mean, components = self.mean_.astype(np.float64), self.components_.astype(np.float64)
        return _Gaussian(mean, components, variances, noise, log_peak)

    def _invertible_gaussian(self) -> _Gaussian:
        model = self._gaussian()
        if not np.isfinite(model.log_peak):
            raise BadValueError(
                "The data did not vary in some direction, so the covariance has no inverse.",
                remedy="Fit with fewer components.",
            )
        return model

    def _covariance_matrix(self, along: Floats, elsewhere: float) -> Floats:
        matrix = (self.components_.T * (along - elsewhere)) @ self.components_
        matrix[np.diag_indices_from(matrix)] += elsewhere
        return matrix.astype(self.components_.dtype)


def _count_for_variance(share: Any, squares: Floats, rows: int) -> int:
    if share is None:
        return len(squares)
    return min(int((np.cumsum(squares) <= share * squares.sum()).sum()) + 1, len(squares))


def _count_by_mle(width: int, squares: Floats, rows: int) -> int:
    """Estimate the number of components by maximum likelihood.

    This follows equation 30 of Minka's "Automatic choice of dimensionality for PCA".
    """
    if rows < width:
        raise BadValueError(
            f"n_components='mle' needs as many rows as columns, "
            f"but X has {rows} rows and {width} columns.",
            remedy="Give a number of components.",
        )
    variances, evidence = squares / max(rows - 1, 1), [-np.inf]
    for count in range(1, int((variances[:-1] > 1e-15).sum()) + 1):
        kept, noise = variances[:count], max(variances[count:].mean(), 1e-15)
        halves = (width - np.arange(count)) / 2
        prior = (special.gammaln(halves) - halves * np.log(np.pi) - np.log(2)).sum()
        likelihood = -rows / 2 * (np.log(kept).sum() + (width - count) * np.log(noise))
        first, second = np.triu_indices(count, 1, width)
        fitted = np.append(kept, np.full(width - count, noise))
        gaps = (variances[first] - variances[second]) * (1 / fitted[second] - 1 / fitted[first])
        with np.errstate(divide="ignore"):
            curvature = np.log(np.maximum(gaps, 0) * rows).sum() + count * np.log(rows)
        evidence.append(
            prior + likelihood + ((len(gaps) + count) * np.log(2 * np.pi) - curvature) / 2
        )
    return int(np.argmax(evidence))


def _log_likelihoods(X: Array, model: _Gaussian) -> Array:
    distances = namespace(X).zeros(len(X))
    for rows in tiles(X, at_least=16):
        centered = X[rows] - model.mean
        along = centered @ model.components.T
        distances[rows] = along**2 @ (1 / model.variances)
        if model.noise:
            distances[rows] += ((centered - along @ model.components) ** 2).sum(
                axis=1
            ) / model.noise
    return model.log_peak - distances / 2


def _total_log_likelihood(block: Block, model: _Gaussian) -> tuple[Array, int]:
    return _log_likelihoods(block.X, model).sum(), len(block.X)
