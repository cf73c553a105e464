"""What the linear models, the decompositions and the scaler must all do."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import sklearn.decomposition
import sklearn.linear_model
import sklearn.preprocessing
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from hive import ml
from hive.ml.errors import BadValueError

MODULES = {
    sklearn.linear_model: [
        "LinearRegression",
        "Ridge",
        "Lasso",
        "ElasticNet",
        "LogisticRegression",
    ],
    sklearn.decomposition: ["PCA", "TruncatedSVD"],
    sklearn.preprocessing: ["StandardScaler"],
}
REFERENCES = {name: getattr(module, name) for module, names in MODULES.items() for name in names}
EXEMPT = {
    "Ridge": {
        "check_non_transformer_estimators_n_iter": "A direct solver has no steps to count. "
        "scikit-learn exempts its own Ridge by name."
    },
}

every_estimator = pytest.mark.parametrize("name", REFERENCES)


@pytest.fixture(scope="module")
def wine():
    return load_wine(return_X_y=True, as_frame=True)


def outputs(model, X):
    method = next(
        name for name in ("transform", "predict_proba", "predict") if hasattr(model, name)
    )
    return np.asarray(getattr(model, method)(X))


@pytest.mark.slow
@every_estimator
def test_passes_scikit_learns_checks(name, failed_checks):
    failed = failed_checks(getattr(ml, name)())
    assert failed.keys() == EXEMPT.get(name, {}).keys(), failed


@every_estimator
def test_has_scikit_learns_parameters_and_defaults(name):
    hive_model, sklearn_model = getattr(ml, name)().get_params(), REFERENCES[name]().get_params()
    overrides = {"normalize": False, "tol": None} if name == "LinearRegression" else {}
    if name == "LogisticRegression" and sklearn_model.pop("alpha", None):
        # scikit-learn 1.10 deprecates or drops these, and hive keeps them as they were in 1.9.
        overrides = {"C": 1.0, "dual": False, "intercept_scaling": 1, "solver": "lbfgs"}
        overrides |= {"n_jobs": None, "penalty": "deprecated"}
    assert hive_model == sklearn_model | overrides | {"device": "auto"}


@every_estimator
def test_a_saved_model_is_the_same_model(name, wine, tmp_path):
    X, y = wine
    model = getattr(ml, name)().fit(X, y)
    ml.save_model(model, tmp_path / "model.npz")
    loaded = ml.load_model(tmp_path / "model.npz")
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(outputs(loaded, X.iloc[:, ::-1]), outputs(model, X))


@every_estimator
def test_awkward_partitions_change_nothing(name, wine):
    X, y = (part.to_numpy() for part in wine)
    lazy = da.from_array(X, ((1, 0, 88, 89), (6, 7)))
    unknown = lazy[da.ones(len(X), dtype=bool, chunks=lazy.chunks[:1])]
    model = getattr(ml, name)().fit(unknown, da.from_array(y, 90))
    assert_allclose(outputs(model, X), outputs(clone(model).fit(X, y), X), atol=1e-6)


@every_estimator
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(name, wine, value):
    X, y = wine
    X = X.astype(np.float32)
    X.loc[100, "ash"] = value
    with pytest.raises(BadValueError, match=r"'ash' .* partition 1"):
        getattr(ml, name)().fit(dd.from_pandas(X, npartitions=2), y)


@pytest.mark.slow
@every_estimator
def test_two_workers_give_the_bits_that_threads_do(name, wine, dask_client):
    X, y = (da.from_array(part.to_numpy(), 45) for part in wine)
    expected = outputs(getattr(ml, name)().fit(X, y), X)
    with dask_client.as_current():
        assert_array_equal(outputs(getattr(ml, name)().fit(X, y), X), expected)


def test_a_grid_search_over_a_pipeline_agrees_with_scikit_learn(wine):
    def scores(kinds, **parameters):
        steps = kinds("StandardScaler")(), kinds("PCA")(), kinds("LogisticRegression")(**parameters)
        grid = {"pca__n_components": [2, 5], "logisticregression__C": [0.01, 1]}
        search = GridSearchCV(make_pipeline(*steps), grid, cv=2).fit(*wine)
        return search.cv_results_["mean_test_score"]

    assert_allclose(scores(lambda name: getattr(ml, name)), scores(REFERENCES.get, tol=1e-8))


def test_a_pipeline_keeps_dask_data_lazy(wine):
    X, y = (dd.from_pandas(part, npartitions=2) for part in wine)
    pipeline = make_pipeline(ml.StandardScaler(), ml.TruncatedSVD(3), ml.Ridge()).fit(X, y)
    assert isinstance(pipeline.predict(X), dd.Series)
    assert pipeline.score(X, y) == pytest.approx(clone(pipeline).fit(*wine).score(*wine))


@pytest.fixture(scope="module")
def wide():
    """100 rows by 200,000 columns, whose covariance would take 160 GB, and their kernel."""
    X = np.random.default_rng(0).random((100, 200_000), np.float32)
    y = np.arange(100) % 3
    X[:, 7] += 100 * y
    centered = X - X.mean(axis=0, dtype=float)
    return da.from_array(X, (50, -1), name=False), y, centered @ centered.T


@pytest.mark.slow
class TestWideData:
    def test_least_squares_passes_through_every_row(self, wide):
        X, y, _ = wide
        model = ml.LinearRegression().fit(X, y)
        assert model.rank_ == 99
        assert_allclose(model.predict(X), y, atol=1e-4)

    def test_ridge_is_the_kernel_solution(self, wide):
        X, y, kernel = wide
        expected = kernel @ np.linalg.solve(kernel + 1e5 * np.eye(100), y - y.mean()) + y.mean()
        assert_allclose(ml.Ridge(1e5).fit(X, y).predict(X), expected, atol=1e-4)

    @pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
    def test_an_l1_penalty_finds_the_one_column(self, wide, name):
        X, y, _ = wide
        model = getattr(ml, name)().fit(X, y)
        assert list(np.flatnonzero(model.coef_)) == [7]
        assert model.coef_[7] == pytest.approx(0.01, rel=0.02)

    def test_logistic_regression_is_the_kernel_solution(self, wide):
        X, y, kernel = wide
        values, vectors = np.linalg.eigh(kernel)
        same = vectors[:, 1:] * np.sqrt(values[1:])
        sklearn_model = REFERENCES["LogisticRegression"](C=1e-4, tol=1e-9, solver="newton-cg").fit(
            same, y
        )
        hive_model = ml.LogisticRegression(C=1e-4).fit(X, y)
        assert_allclose(hive_model.predict_proba(X), sklearn_model.predict_proba(same), atol=5e-3)

    def test_pca_finds_the_kernels_eigenvalues(self, wide):
        X, _, kernel = wide
        expected = np.linalg.eigvalsh(kernel)[::-1][:3] / 99
        assert_allclose(ml.PCA(3).fit(X).explained_variance_, expected, rtol=1e-6)

    def test_truncated_svd_finds_the_singular_values(self, wide):
        rows = wide[0].compute().astype(float)
        expected = np.linalg.eigvalsh(rows @ rows.T)[::-1][:3] ** 0.5
        assert_allclose(ml.TruncatedSVD(3).fit(wide[0]).singular_values_, expected, rtol=1e-6)

    def test_the_scaler_finds_the_variances(self, wide):
        X, _, kernel = wide
        assert ml.StandardScaler().fit(X).var_.sum() == pytest.approx(np.trace(kernel) / 100)
