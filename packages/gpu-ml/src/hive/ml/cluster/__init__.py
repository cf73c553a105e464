"""Clustering, under the name of scikit-learn's module."""

from hive.ml.cluster.kmeans import KMeans

__all__ = ["KMeans"]
