"""The estimators by name, for the command line and model files. It imports none of them."""

from typing import Literal, NamedTuple

Job = Literal["regressor", "classifier", "clusterer", "transformer", "index"]


class Kind(NamedTuple):
    class_name: str
    job: Job

    @property
    def is_supervised(self) -> bool:
        return self.job in ("regressor", "classifier")


KINDS = {
    "linear-regression": Kind("LinearRegression", "regressor"),
    "ridge": Kind("Ridge", "regressor"),
    "lasso": Kind("Lasso", "regressor"),
    "elastic-net": Kind("ElasticNet", "regressor"),
    "logistic-regression": Kind("LogisticRegression", "classifier"),
    "kmeans": Kind("KMeans", "clusterer"),
    "pca": Kind("PCA", "transformer"),
    "truncated-svd": Kind("TruncatedSVD", "transformer"),
    "nearest-neighbors": Kind("NearestNeighbors", "index"),
    "kneighbors-classifier": Kind("KNeighborsClassifier", "classifier"),
    "kneighbors-regressor": Kind("KNeighborsRegressor", "regressor"),
    "standard-scaler": Kind("StandardScaler", "transformer"),
}


def name_of(model: object) -> str:
    return next(name for name, kind in KINDS.items() if kind.class_name == type(model).__name__)
