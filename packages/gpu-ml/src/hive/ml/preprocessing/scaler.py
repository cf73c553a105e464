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
    """Moves each column to a mean of 0, and scales it to a variance of 1.

    Parameters and fitted attributes are those of `sklearn.preprocessing.StandardScaler`.
    X is never changed, whatever `copy` is, and NaN is refused as it is by every estimator here.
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
        """Find each column's mean and variance. `y` is ignored."""
        self._check_parameters()
        data = self._to_blocks(X, weights=sample_weight)
        self._set_fitted(_column_scatter(data))
        self._set_feature_attributes(data.source)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far."""
        if not hasattr(self, "n_samples_seen_"):
            return self.fit(X, sample_weight=sample_weight)
        self._check_parameters()
        more = _column_scatter(self._to_fitted_blocks(X, weights=sample_weight))
        mean, variance = self._or_default(self.mean_, 0), self._or_default(self.var_, 0)
        seen = self.n_samples_seen_
        self._set_fitted(merge_squares(Scatter(0, seen, mean, variance * seen), more))
        return self

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        return self._map_rows(X, _standardize)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        return self._map_rows(X, _unstandardize)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _set_fitted(self, found: Scatter) -> None:
        variance = found.values / found.weight
        deviation = np.sqrt(variance)
        scale = np.where(deviation > ROUNDING * np.abs(found.mean), deviation, 1)
        self.n_samples_seen_ = found.weight
        self.mean_ = found.mean if self.with_mean or self.with_std else None
        self.var_, self.scale_ = (variance, scale) if self.with_std else (None, None)

    def _map_rows(self, X: Any, apply: Callable[..., Array]) -> Any:
        source = self._select_fitted_features(X)
        mean = self._or_default(self.mean_ if self.with_mean else None, 0)
        scale = self._or_default(self.scale_ if self.with_std else None, 1)
        # What float32 rounds off a large mean can be much of a small deviation.
        near = mean.astype(source.dtype)
        given = (near, (mean - near).astype(source.dtype), scale.astype(source.dtype))
        return source.map_rows(RowFunction(apply, None, self.get_feature_names_out(), given))

    def _or_default(self, values: Floats | None, default: float) -> Floats:
        return np.full(self.n_features_in_, float(default)) if values is None else values


def _column_scatter(data: BlockDataset) -> Scatter:
    found = column_squares(data)
    weight = found.weight if data.weighted else found.rows
    return Scatter(found.rows, weight, found.mean, found.values)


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
