"""Exact nearest neighbours, at the same module path as in scikit-learn."""

from hive.ml.neighbors.classifier_regressor import KNeighborsClassifier, KNeighborsRegressor
from hive.ml.neighbors.nearest_neighbors import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
