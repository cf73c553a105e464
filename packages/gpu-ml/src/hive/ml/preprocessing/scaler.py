"""Standardisation with scikit-learn's interface."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from hive.ml import parameters as p
from hive.ml.arrays import Array, Floats
from hive.ml.base import Estimator
from hive.ml.kernels.scatter import Scatter, merge_squares
from hive.ml.partitions import BlockDataset, RowFunction
from hive.ml.summaries import column_squares

ROUNDING = 10 * np.finfo(np.float64).eps


class StandardScaler(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """A transformer that shifts each column to a mean of 0 and scales it to a variance of 1.

    The parameters and fitted attributes are those of `sklearn.preprocessing.StandardScaler`. Unlike
    that class, it refuses NaN.

    Args:
        copy: Has no effect, because X is never modified.
        with_mean: Whether to subtract each column's mean.
        with_std: Whether to divide each column by its standard deviation.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU wherever there is one.

    Attributes:
        mean_: Each column's mean, or None if both `with_mean` and `with_std` are false.
        var_: Each column's variance, or None if `with_std` is false.
        scale_: Each column's standard deviation, with 1 for a constant column, or None if
            `with_std` is false.
        n_samples_seen_: The number of rows seen, or their total weight.
        n_features_in_: The number of features seen in `fit`.
        feature_names_in_: The names of those features. It is set only if X had column names.
    """

    _constraints: ClassVar = {"copy": p.BOOLEAN, "with_mean": p.BOOLEAN, "with_std": p.BOOLEAN}
    _saved_attributes: ClassVar = {
        "mean_": ("n_features_in_",),
        "var_": ("n_features_in_",),
        "scale_": ("n_features_in_",),
        "n_samples_seen_": (),
    }

    mean_: Floats | None
    var_: Floats | None
    scale_: Floats | None
    n_samples_seen_: float

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        device: str = "auto",
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.device = device

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Compute each column's mean and variance.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter is invalid, or the data is empty, misaligned, not numeric or not
                finite.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        self._check_parameters()
        data = self._to_blocks(X, weights=sample_weight)
        self._set_fitted(_column_scatter(data))
        self._set_feature_attributes(data.source)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Update the means and variances with more rows.

        Args:
            X: The rows, as a NumPy, CuPy or Dask array, or a pandas or Dask data frame.
            y: Ignored. It is accepted so that the estimator works in a pipeline.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter or the data is invalid, or X does not match the features seen so
                far.
            HiveError: `device` is "cuda" and no GPU can be used.
        """
        if not hasattr(self, "n_samples_seen_"):
            return self.fit(X, sample_weight=sample_weight)
        self._check_parameters()
        more = _column_scatter(self._to_fitted_blocks(X, weights=sample_weight))
        mean, variance = self._or_default(self.mean_, 0), self._or_default(self.var_, 0)
        seen = self.n_samples_seen_
        self._set_fitted(merge_squares(Scatter(0, seen, mean, variance * seen), more))
        return self

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Standardise the rows.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.
            copy: Has no effect, because X is never modified.

        Returns:
            The shifted and scaled rows. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._map_rows(X, _standardize)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Undo the standardisation.

        Args:
            X: Standardised rows, as `transform` returns.
            copy: Has no effect, because X is never modified.

        Returns:
            The rows in their original units. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        return self._map_rows(X, _unstandardize)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _set_fitted(self, scatter: Scatter) -> None:
        variance = scatter.values / scatter.weight
        deviation = np.sqrt(variance)
        scale = np.where(deviation > ROUNDING * np.abs(scatter.mean), deviation, 1)
        self.n_samples_seen_ = scatter.weight
        self.mean_ = scatter.mean if self.with_mean or self.with_std else None
        self.var_, self.scale_ = (variance, scale) if self.with_std else (None, None)

    def _map_rows(self, X: Any, apply: Callable[..., Array]) -> Any:
        source = self._select_fitted_features(X)
        mean = self._or_default(self.mean_ if self.with_mean else None, 0)
        scale = self._or_default(self.scale_ if self.with_std else None, 1)
        # Rounding a large mean to float32 can lose much of a small deviation, so the rest is kept.
        rounded_mean = mean.astype(source.dtype)
        args = (
            rounded_mean,
            (mean - rounded_mean).astype(source.dtype),
            scale.astype(source.dtype),
        )
        return source.map_rows(RowFunction(apply, None, self.get_feature_names_out(), args))

    def _or_default(self, values: Floats | None, default: float) -> Floats:
        return np.full(self.n_features_in_, float(default)) if values is None else values


def _column_scatter(data: BlockDataset) -> Scatter:
    squares = column_squares(data)
    weight = squares.weight if data.weighted else squares.rows
    return Scatter(squares.rows, weight, squares.mean, squares.values)


def _standardize(X: Array, mean: Array, rest_of_mean: Array, scale: Array) -> Array:
    result = X - mean
    result -= rest_of_mean
    result /= scale
    return result


def _unstandardize(X: Array, mean: Array, rest_of_mean: Array, scale: Array) -> Array:
    result = X * scale
    result += rest_of_mean
    result += mean
    return result
