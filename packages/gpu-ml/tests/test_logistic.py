import logging

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as reference
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from hive.ml.errors import BadValueError
from hive.ml.linear_model import LogisticRegression
from hive.ml.linear_model import log_loss as objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def exact(**parameters):
    return reference.LogisticRegression(solver="newton-cholesky", tol=1e-12, **parameters)


def penalised_loss(model, X, y):
    """With C at its default of 1."""
    ratio, coef = model.l1_ratio, model.coef_.astype(float)
    penalty = ratio * np.abs(coef).sum() + (1 - ratio) * (coef**2).sum() / 2
    return log_loss(y, model.predict_proba(X.astype(float))) + penalty / len(X)


def overlapping(rows, width, classes=2):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, width))
    scores = X @ random.normal(size=(width, classes)) / width**0.5
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris, load_wine])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"fit_intercept": False},
        {"class_weight": "balanced", "C": 0.1},
        {"class_weight": {0: 3}},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn_on_unscaled_data(load, parameters):
    X, y = load(return_X_y=True)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    hive_model = LogisticRegression(tol=1e-9, **parameters).fit(X, y, weights)
    sklearn_model = exact(**parameters).fit(X, y, weights)
    assert_allclose(hive_model.coef_, sklearn_model.coef_, atol=1e-5, strict=True)
    assert_allclose(hive_model.intercept_, sklearn_model.intercept_, atol=1e-4, strict=True)
    for method in ("predict", "decision_function", "predict_proba"):
        assert_allclose(
            getattr(hive_model, method)(X),
            getattr(sklearn_model, method)(X),
            atol=1e-4,
            strict=True,
        )
    assert_allclose(
        np.exp(hive_model.predict_log_proba(X)), sklearn_model.predict_proba(X), atol=1e-5
    )
    assert hive_model.score(X, y, weights) == pytest.approx(sklearn_model.score(X, y, weights))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_defaults_converge_on_ten_classes_of_raw_pixels(dtype):
    X, y = load_digits(return_X_y=True)
    hive_model = LogisticRegression().fit(da.from_array(X.astype(dtype), (900, -1)), y)
    assert hive_model.coef_.dtype == dtype
    assert penalised_loss(hive_model, X, y) == pytest.approx(
        penalised_loss(exact().fit(X, y), X, y), abs=2e-5
    )


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_an_l1_penalty_finds_scikit_learns_zeros(load, l1_ratio):
    X, y = load(return_X_y=True)
    X, parameters = scale(X), {"C": 0.1, "l1_ratio": l1_ratio, "tol": 1e-7}
    hive_model = LogisticRegression(**parameters).fit(X, y)
    sklearn_model = reference.LogisticRegression(solver="saga", max_iter=10**4, **parameters).fit(
        X, y
    )
    assert_array_equal(hive_model.coef_ == 0, sklearn_model.coef_ == 0)
    assert_allclose(hive_model.coef_, sklearn_model.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": None}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
    ],
    ids=str,
)
def test_both_ways_to_name_a_penalty_agree(old, new):
    X, y = overlapping(100, 3)
    assert_array_equal(*(LogisticRegression(**way).fit(X, y).coef_ for way in (old, new)))


@pytest.mark.parametrize("classes", [2, 3])
def test_without_a_penalty_offset_tiny_and_collinear_float32_columns_change_nothing(classes):
    X, y = overlapping(3000, 3, classes)
    expected = exact(C=np.inf).fit(X, y).predict_proba(X)
    awkward = np.column_stack([X[:, 0] + 1000, X[:, 1] * 1e-6, X[:, 2], X[:, 2] * 3])
    awkward = awkward.astype(np.float32)
    actual = LogisticRegression(C=np.inf).fit(awkward, y).predict_proba(awkward)
    assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_sampled_hessian_that_misses_a_rare_column_still_converges(monkeypatch, classes):
    monkeypatch.setattr(objective, "CHEAP_MULTIPLICATIONS", 0)
    X, y = overlapping(6000, 40, classes)
    X[:, 0] = 0
    X[1:100:10, 0] = 1
    hive_model, sklearn_model = (
        LogisticRegression(C=100, tol=1e-7).fit(X, y),
        exact(C=100).fit(X, y),
    )
    assert_allclose(hive_model.predict_proba(X), sklearn_model.predict_proba(X), atol=1e-3)


def test_separable_classes_without_a_penalty_end_finite():
    X, y = [[0.0], [1], [2], [3]], [0, 0, 1, 1]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], y, atol=1e-3)


def test_three_text_classes_each_in_a_partition_of_its_own():
    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[iris.target])
    table = dd.from_pandas(frame, npartitions=3)
    model = LogisticRegression().fit(table.drop(columns="species"), table["species"])
    expected = exact().fit(iris.data, frame["species"])
    assert list(model.predict(table).compute()) == list(expected.predict(iris.data))
    assert list(model.predict_proba(table).columns) == ["setosa", "versicolor", "virginica"]


def test_a_warm_start_at_the_solution_takes_no_step():
    X, y = load_iris(return_X_y=True)
    model = LogisticRegression(warm_start=True, tol=1e-6).fit(X, y)
    assert model.n_iter_[0] > 3
    assert model.set_params(tol=1e-4).fit(X, y).n_iter_[0] == 0


def test_stopping_early_warns_and_verbose_logs_each_step(caplog):
    with pytest.warns(ConvergenceWarning, match="after 2 steps"), caplog.at_level(logging.INFO):
        LogisticRegression(max_iter=2, verbose=1).fit(*load_iris(return_X_y=True))
    assert "Step 2: loss" in caplog.text


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, [1, 1, 1, 1], "at least two classes"),
        ({"class_weight": {0: 0}}, [0, 0, 1, 1], "at least two classes"),
        ({"class_weight": {"yes": 2}}, [0, 0, 1, 1], "class 'yes', which is not in y"),
        ({"class_weight": {0: -1}}, [0, 0, 1, 1], "class_weight of 0 must be"),
        ({"C": 0}, [0, 0, 1, 1], "C must be"),
    ],
)
def test_bad_classes_and_weights_are_named(parameters, y, message):
    with pytest.raises(BadValueError, match=message):
        LogisticRegression(**parameters).fit(np.eye(4), y)
