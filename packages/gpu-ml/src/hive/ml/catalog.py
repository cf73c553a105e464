"""The estimators by name, for the command line and model files. It imports none of them."""

from typing import Literal, NamedTuple

EstimatorType = Literal["regressor", "classifier", "clusterer", "transformer", "index"]


class EstimatorInfo(NamedTuple):
    class_name: str
    estimator_type: EstimatorType

    @property
    def is_supervised(self) -> bool:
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
    return next(
        name for name, kind in ESTIMATORS.items() if kind.class_name == type(model).__name__
    )
