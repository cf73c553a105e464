"""The estimators' base classes, which validate parameters and input, and compute scores."""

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
from hive.ml.parameters import Constraint, one_of
from hive.ml.partitions import (
    Block,
    BlockDataset,
    Source,
    Target,
    add,
    as_source,
    class_target,
    numeric_target,
)

_DEVICE_CONSTRAINT = one_of(*DEVICES)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of every estimator in `hive.ml`.

    A subclass declares `_constraints` and `_saved_attributes`, and reads its input through
    `_to_blocks` when it fits and through `_select_fitted_features` afterwards.
    """

    device: str

    _constraints: ClassVar[Mapping[str, Constraint]]
    _saved_attributes: ClassVar[Mapping[str, tuple[Any, ...]]]
    """The attributes that a model file stores, each with the attributes that give its shape."""

    def _check_parameters(self) -> None:
        constraints = {"device": _DEVICE_CONSTRAINT, **self._constraints}
        for name, value in self.get_params(deep=False).items():
            if name in constraints:
                constraints[name].check(f"{type(self).__name__}'s {name}", value)

    def _to_blocks(self, X: Any, target: Target | None = None, weights: Any = None) -> BlockDataset:
        return BlockDataset(as_source(X, device=self.device), target, weights)

    def _to_fitted_blocks(
        self, X: Any, target: Target | None = None, weights: Any = None
    ) -> BlockDataset:
        return BlockDataset(self._select_fitted_features(X), target, weights)

    def _set_feature_attributes(self, source: Source) -> None:
        self.n_features_in_ = source.width
        if source.names:
            self.feature_names_in_ = np.array(source.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _select_fitted_features(self, X: Any) -> Source:
        """Select the fitted features by name if both sides have names, or else by position."""
        check_is_fitted(self)
        _DEVICE_CONSTRAINT.check(f"{type(self).__name__}'s device", self.device)
        columns = getattr(self, "feature_names_in_", None)
        source = as_source(X, columns=columns, device=self.device)
        if source.width != self.n_features_in_:
            raise BadValueError(
                f"X has {source.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return source


class _SquaredErrors(NamedTuple):
    squared: Floats
    spread: scatter.Scatter


class Regressor(RegressorMixin):  # type: ignore[misc]
    """A mixin that gives a regressor a `score` method that works on partitioned data."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination (R²) of the predictions.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.
            y: The true values of each target.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            R², averaged over the targets, or NaN if there are fewer than two rows.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        data = _pair_with_targets(self.predict(X), numeric_target(y), sample_weight)
        squared, spread = data.map_reduce(_squared_errors, _merge_squared_errors)
        if spread.rows < 2:
            return float("nan")
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(spread.values > 0, 1 - squared / spread.values, squared == 0)
        return float(scores.mean())


class Classifier(ClassifierMixin):  # type: ignore[misc]
    """A mixin that gives a classifier a `score` method that works on partitioned data."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Args:
            X: Rows with the features that the model was fitted on, in any form that `fit` accepts.
            y: The true labels.
            sample_weight: A non-negative weight for each row. By default, every row counts once.

        Returns:
            The weighted fraction of rows for which every label is predicted correctly.

        Raises:
            NotFittedError: The estimator has not been fitted.
            ValueError: The data does not match the fitted features, or is not finite numbers.
        """
        check_is_fitted(self)
        is_multi_output = isinstance(self.classes_, list)
        classes = self.classes_ if is_multi_output else [self.classes_]
        # A copy whose classes are 0, 1, 2 and so on predicts numbers, even if the labels are text.
        indexed, positions = copy.copy(self), [np.arange(len(labels)) for labels in classes]
        indexed.classes_ = positions if is_multi_output else positions[0]
        target = class_target(y, multiple=True)
        data = _pair_with_targets(indexed.predict(X), target, sample_weight)
        in_target = [_positions_in(*pair) for pair in zip(target.classes, classes, strict=True)]
        correct, total = data.map_reduce(_count_correct, add, in_target)
        return float(correct / total)


def _pair_with_targets(predicted: Any, target: Target, weights: Any) -> BlockDataset:
    if predicted.ndim == 1:
        predicted = predicted.to_frame() if hasattr(predicted, "to_frame") else predicted[:, None]
    source = as_source(predicted, device="cpu")
    if source.width != target.width:
        raise BadValueError(f"y has {target.width} columns, but the model predicts {source.width}.")
    return BlockDataset(source, target, weights)


def _squared_errors(block: Block) -> _SquaredErrors:
    truth = block.y.reshape(block.X.shape)
    squared = _weights_or_ones(block) @ np.square(truth - block.X)
    return _SquaredErrors(squared, scatter.squares(truth, block.weights, np.float64))


def _merge_squared_errors(left: _SquaredErrors, right: _SquaredErrors) -> _SquaredErrors:
    return _SquaredErrors(
        left.squared + right.squared, scatter.merge_squares(left.spread, right.spread)
    )


def _positions_in(given: Any, fitted: Any) -> Indices:
    """Return the position of each fitted class among the given classes, or -1."""
    if isinstance(given[0], str) != isinstance(fitted[0], str):
        raise BadValueError(
            f"y has labels like {given.tolist()[0]!r}, "
            f"but the model has labels like {fitted.tolist()[0]!r}.",
            remedy="Give the same kind of labels as the model was fitted on.",
        )
    positions = {label: i for i, label in enumerate(given.tolist())}
    return np.array([positions.get(label, -1) for label in fitted.tolist()])


def _count_correct(block: Block, in_target: list[Indices]) -> tuple[float, float]:
    truth, predicted = block.y.reshape(block.X.shape).T, block.X.astype(np.intp).T
    columns = zip(in_target, predicted, truth, strict=True)
    correct = np.all([positions[guess] == true for positions, guess, true in columns], axis=0)
    return _weights_or_ones(block)[correct].sum(), _weights_or_ones(block).sum()


def _weights_or_ones(block: Block) -> Floats:
    return np.ones(len(block.X)) if block.weights is None else block.weights
