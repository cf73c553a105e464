"""Matrix decompositions, at the same module path as in scikit-learn."""

from hive.ml.decomposition.pca import PCA
from hive.ml.decomposition.truncated_svd import TruncatedSVD

__all__ = ["PCA", "TruncatedSVD"]
