"""What every estimator shares: one door for data, and what is saved of it."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from hive.ml.arrays import Floats, Indices
from hive.ml.devices import DEVICES
from hive.ml.errors import BadValueError
from hive.ml.kernels import scatter
from hive.ml.parameters import Rule, one_of
from hive.ml.partitions import Block, Partitions, Source, Target, add, labels, numbers, source_of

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


class _Errors(NamedTuple):
    squared: Floats
    spread: scatter.Scatter


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        data = _paired(self.predict(X), numbers(y), sample_weight)
        squared, spread = data.map_reduce(_errors, _merge_errors)
        if spread.rows < 2:
            return float("nan")
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(spread.values > 0, 1 - squared / spread.values, squared == 0)
        return float(scores.mean())


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose every label is right."""
        check_is_fitted(self)
        several = isinstance(self.classes_, list)
        classes = self.classes_ if several else [self.classes_]
        # A twin whose classes are their own positions predicts numbers, whatever the labels are.
        twin, positions = copy.copy(self), [np.arange(len(each)) for each in classes]
        twin.classes_ = positions if several else positions[0]
        target = labels(y, multiple=True)
        data = _paired(twin.predict(X), target, sample_weight)
        in_target = [_positions_in(*pair) for pair in zip(target.classes, classes, strict=True)]
        right, total = data.map_reduce(_hits, add, in_target)
        return float(right / total)


def _paired(predicted: Any, target: Target, weights: Any) -> Partitions:
    if predicted.ndim == 1:
        predicted = predicted.to_frame() if hasattr(predicted, "to_frame") else predicted[:, None]
    source = source_of(predicted, device="cpu")
    if source.width != target.width:
        raise BadValueError(f"y has {target.width} columns, but the model predicts {source.width}.")
    return Partitions(source, target, weights)


def _errors(block: Block) -> _Errors:
    truth = block.y.reshape(block.X.shape)
    squared = _weights(block) @ np.square(truth - block.X)
    return _Errors(squared, scatter.squares(truth, block.weights, np.float64))


def _merge_errors(left: _Errors, right: _Errors) -> _Errors:
    return _Errors(left.squared + right.squared, scatter.merge_squares(left.spread, right.spread))


def _positions_in(given: Any, fitted: Any) -> Indices:
    """Where each fitted class is among those given, or -1."""
    if isinstance(given[0], str) != isinstance(fitted[0], str):
        raise BadValueError(
            f"y has labels like {given.tolist()[0]!r}, and the model like {fitted.tolist()[0]!r}.",
            remedy="Give the same kind of labels as to fit.",
        )
    positions = {label: at for at, label in enumerate(given.tolist())}
    return np.array([positions.get(label, -1) for label in fitted.tolist()])


def _hits(block: Block, in_target: list[Indices]) -> tuple[float, float]:
    truth, predicted = block.y.reshape(block.X.shape).T, block.X.astype(np.intp).T
    columns = zip(in_target, predicted, truth, strict=True)
    right = np.all([positions[guess] == true for positions, guess, true in columns], axis=0)
    return _weights(block)[right].sum(), _weights(block).sum()


def _weights(block: Block) -> Floats:
    return np.ones(len(block.X)) if block.weights is None else block.weights
