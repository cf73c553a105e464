"""The base class of PCA and TruncatedSVD."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hive.ml.arrays import Array, Floats
from hive.ml.base import Estimator
from hive.ml.decomposition.solvers import Components
from hive.ml.devices import namespace
from hive.ml.errors import BadValueError
from hive.ml.kernels.scatter import tiles
from hive.ml.partitions import RowFunction, Source, as_source


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """An estimator that projects rows onto fitted components, and back again."""

    _saved_attributes: ClassVar[dict[str, tuple[Any, ...]]] = {
        "components_": (..., "n_features_in_"),
        "explained_variance_": (...,),
        "explained_variance_ratio_": (...,),
        "singular_values_": (...,),
    }

    def transform(self, X: Any) -> Any:
        """Project the rows onto the components.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.

        Returns:
            A matrix with one column per component. The result is lazy if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        source = self._select_fitted_features(X)
        origin, scales = self._origin_and_scales()
        args = (origin, self.components_ / scales[:, None])
        return source.map_rows(RowFunction(_project, None, self.get_feature_names_out(), args))

    def inverse_transform(self, X: Any) -> Any:
        """Map projected rows back to the original features.

        Args:
            X: A matrix with one column per component, as `transform` returns.

        Returns:
            The rows in the span of the components that have these projections. The result is lazy
            if X is a Dask collection.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: X does not have one column per component, or is not finite numbers.
        """
        check_is_fitted(self)
        source = as_source(X, device=self.device)
        if source.width != len(self.components_):
            raise BadValueError(
                f"X has {source.width} columns, "
                f"but the model has {len(self.components_)} components.",
                remedy="Pass the result of transform to inverse_transform.",
            )
        origin, scales = self._origin_and_scales()
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(origin))])
        args = (origin, self.components_ * scales[:, None])
        return source.map_rows(RowFunction(_inverse_project, None, names, args))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _origin_and_scales(self) -> tuple[Floats, Floats]:
        components = self.components_
        return np.zeros(self.n_features_in_, components.dtype), np.ones_like(components[:, 0])

    def _set_fitted(
        self, source: Source, components: Components, *, degrees_of_freedom: int
    ) -> None:
        self._set_feature_attributes(source)
        self.components_: Floats = components.directions.astype(source.dtype)
        self.singular_values_ = np.sqrt(components.squares).astype(source.dtype)
        self.explained_variance_ = (components.scatter / degrees_of_freedom).astype(source.dtype)
        shares = components.scatter / (components.total_scatter or 1)
        self.explained_variance_ratio_ = shares.astype(source.dtype)


def _project(X: Array, origin: Array, components: Array) -> Array:
    """Project the rows, subtracting the origin first so that a large offset loses no digits."""
    result = namespace(X).empty((len(X), len(components)), X.dtype)
    for rows in tiles(X, at_least=256):
        result[rows] = (X[rows] - origin) @ components.T
    return result


def _inverse_project(X: Array, origin: Array, components: Array) -> Array:
    return X @ components + origin
