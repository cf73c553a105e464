"""Decompositions, under the name of scikit-learn's module."""

from hive.ml.decomposition.pca import PCA
from hive.ml.decomposition.truncated_svd import TruncatedSVD

__all__ = ["PCA", "TruncatedSVD"]
