"""What every estimator shares: one door for data, and what is saved of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hive.ml.errors import BadValueError, as_bad_value
from hive.ml.partitions import Source, source_of


class Estimator(BaseEstimator):  # type: ignore[misc]
    _saved: ClassVar[Mapping[str, tuple[str, ...]]]
    """The attributes that a model file keeps, each with the attributes that give its shape."""

    def _check_parameters(self) -> None:
        with as_bad_value():
            self._validate_params()

    def _remember_columns(self, source: Source) -> None:
        self.n_features_in_ = source.width
        if source.names:
            self.feature_names_in_ = np.array(source.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _fitted_columns_of(self, X: Any) -> Source:
        """By name if both the model and X have names, and otherwise by position."""
        check_is_fitted(self)
        source = source_of(X, columns=getattr(self, "feature_names_in_", None))
        if source.width != self.n_features_in_:
            raise BadValueError(
                f"X has {source.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return source
