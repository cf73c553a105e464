"""The estimators by name, for the command line and model files.

This module imports none of them, so that `hive ml --help` stays fast.
"""

from typing import Literal, NamedTuple

EstimatorType = Literal["regressor", "classifier", "clusterer", "transformer", "index"]


class EstimatorInfo(NamedTuple):
    """An estimator's class name in `hive.ml`, and what type of estimator it is."""

    class_name: str
    estimator_type: EstimatorType

    @property
    def is_supervised(self) -> bool:
        """Whether the estimator needs a target to fit."""
        return self.estimator_type in ("regressor", "classifier")


ESTIMATORS = {
    "linear-regression": EstimatorInfo("LinearRegression", "regressor"),
    "ridge": EstimatorInfo("Ridge", "regressor"),
    "lasso": EstimatorInfo("Lasso", "regressor"),
    "elastic-net": EstimatorInfo("ElasticNet", "regressor"),
    "logistic-regression": EstimatorInfo("LogisticRegression", "classifier"),
    "kmeans": EstimatorInfo("KMeans", "clusterer"),
    "pca": EstimatorInfo("PCA", "transformer"),
    "truncated-svd": EstimatorInfo("TruncatedSVD", "transformer"),
    "nearest-neighbors": EstimatorInfo("NearestNeighbors", "index"),
    "kneighbors-classifier": EstimatorInfo("KNeighborsClassifier", "classifier"),
    "kneighbors-regressor": EstimatorInfo("KNeighborsRegressor", "regressor"),
    "standard-scaler": EstimatorInfo("StandardScaler", "transformer"),
}


def estimator_name(model: object) -> str:
    """Return the command-line name of a model's estimator, such as `kmeans`."""
    return next(
        name for name, info in ESTIMATORS.items() if info.class_name == type(model).__name__
    )
