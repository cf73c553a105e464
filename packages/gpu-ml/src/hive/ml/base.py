"""What every estimator shares: one door for data, and what is saved of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hive.ml.devices import DEVICES
from hive.ml.errors import BadValueError
from hive.ml.parameters import Rule, one_of
from hive.ml.partitions import Partitions, Source, Target, source_of

_DEVICE = one_of(*DEVICES)


class Estimator(BaseEstimator):  # type: ignore[misc]
    device: str

    _rules: ClassVar[Mapping[str, Rule]]
    _saved: ClassVar[Mapping[str, tuple[Any, ...]]]
    """The attributes that a model file keeps, each with the attributes that give its shape."""

    def _check_parameters(self) -> None:
        rules = {"device": _DEVICE, **self._rules}
        for name, value in self.get_params(deep=False).items():
            if name in rules:
                rules[name].check(f"{type(self).__name__}'s {name}", value)

    def _read(self, X: Any, target: Target | None = None, weights: Any = None) -> Partitions:
        return Partitions(source_of(X, device=self.device), target, weights)

    def _read_fitted(self, X: Any, target: Target | None = None, weights: Any = None) -> Partitions:
        return Partitions(self._fitted_columns_of(X), target, weights)

    def _remember_columns(self, source: Source) -> None:
        self.n_features_in_ = source.width
        if source.names:
            self.feature_names_in_ = np.array(source.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _fitted_columns_of(self, X: Any) -> Source:
        """By name if both the model and X have names, and otherwise by position."""
        check_is_fitted(self)
        _DEVICE.check(f"{type(self).__name__}'s device", self.device)
        columns = getattr(self, "feature_names_in_", None)
        source = source_of(X, columns=columns, device=self.device)
        if source.width != self.n_features_in_:
            raise BadValueError(
                f"X has {source.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return source
