"""Clustering estimators, at the same module path as in scikit-learn."""

from hive.ml.cluster.kmeans import KMeans

__all__ = ["KMeans"]
