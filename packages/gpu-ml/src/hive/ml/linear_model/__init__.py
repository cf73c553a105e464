"""Linear models, at the same module path as in scikit-learn and dask-cuml."""

from hive.ml.linear_model.elastic_net import ElasticNet, Lasso
from hive.ml.linear_model.logistic import LogisticRegression
from hive.ml.linear_model.regression import LinearRegression, Ridge

__all__ = ["ElasticNet", "Lasso", "LinearRegression", "LogisticRegression", "Ridge"]
