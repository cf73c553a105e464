"""Exact nearest neighbours, under the name of scikit-learn's module."""

from hive.ml.neighbors.nearest_neighbors import NearestNeighbors
from hive.ml.neighbors.voting import KNeighborsClassifier, KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
