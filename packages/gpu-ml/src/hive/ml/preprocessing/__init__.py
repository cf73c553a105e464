"""Preprocessing, at the same module path as in scikit-learn."""

from hive.ml.preprocessing.scaler import StandardScaler

__all__ = ["StandardScaler"]
