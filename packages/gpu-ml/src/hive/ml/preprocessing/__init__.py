"""Preprocessing, under the name of scikit-learn's module."""

from hive.ml.preprocessing.scaler import StandardScaler

__all__ = ["StandardScaler"]
