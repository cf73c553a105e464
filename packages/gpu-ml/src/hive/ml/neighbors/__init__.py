"""Exact nearest neighbours, under the name of scikit-learn's module."""

from hive.ml.neighbors.classifier_regressor import KNeighborsClassifier, KNeighborsRegressor
from hive.ml.neighbors.nearest_neighbors import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
