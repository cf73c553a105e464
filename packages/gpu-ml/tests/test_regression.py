import re
from fractions import Fraction

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as reference
from sklearn.datasets import load_diabetes, load_linnerud
from sklearn.exceptions import ConvergenceWarning

from hive.ml import linear_model, summaries
from hive.ml.errors import BadValueError
from hive.ml.kernels import residuals, scatter, tiles
from hive.ml.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from hive_testing import needs

NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Wampler1", "Wampler2", "Wampler5"]
MODELS = [
    ("LinearRegression", {}),
    ("LinearRegression", {"positive": True}),
    ("LinearRegression", {"tol": 0.05}),
    ("Ridge", {"alpha": 3.0}),
    ("Ridge", {"positive": True, "tol": 1e-12}),
    ("Lasso", {"alpha": 0.5, "tol": 1e-12, "max_iter": 10**5}),
    ("ElasticNet", {"alpha": 0.3, "l1_ratio": 0.2, "tol": 1e-12, "max_iter": 10**5}),
    ("ElasticNet", {"positive": True, "selection": "random", "tol": 1e-12, "max_iter": 10**5}),
]


@pytest.fixture(scope="module")
def diabetes():
    return load_diabetes(return_X_y=True, scaled=False)


def nist(name):
    lines = needs.shared(f"data/nist/{name}.dat").read_text().splitlines()
    certified = [float(line.split()[1]) for line in lines if re.match(r"\s*B\d+\s", line)]
    first, last = map(int, re.search(r"Data +\(lines (\d+) to (\d+)", "\n".join(lines)).groups())
    table = np.loadtxt(lines[first - 1 : last])
    X = table[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, max(len(certified), 2))
    return X, table[:, 0], np.array(certified)


@pytest.mark.parametrize("rows_in_a_block", [1000, 7])
@pytest.mark.parametrize("name", NIST)
def test_coefficients_match_the_values_that_nist_certifies(name, rows_in_a_block):
    X, y, certified = nist(name)
    model = LinearRegression(fit_intercept=not name.startswith("NoInt"))
    model.fit(da.from_array(X, (rows_in_a_block, -1)), y)
    actual = np.append(model.intercept_, model.coef_)[-len(certified) :]
    assert_allclose(actual, certified, rtol=1e-7 if name == "Filip" else 1e-9)


def test_the_precise_gradient_survives_cancellation():
    random = np.random.default_rng(0)
    X = random.normal(size=(40, 3)) * [1, 1e6, 1e-6]
    y = X @ [1, 2, 3] + 4 + random.normal(size=40) * 100
    A = np.column_stack([X, np.ones(40)])
    solution = np.linalg.lstsq(A / np.abs(A).max(0), y)[0] / np.abs(A).max(0)
    exact = np.vectorize(Fraction)
    truth = (exact(A).T @ (exact(y) - exact(A) @ exact(solution))).astype(float)
    head, tail = residuals.gradient(X, y[:, None], None, solution[:, None])
    ordinary_error = np.abs(A.T @ (y - A @ solution) - truth)
    assert (np.abs((head + tail)[:, 0] - truth) < ordinary_error / 1e4).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("name", "parameters"), MODELS)
def test_agrees_with_scikit_learn(diabetes, name, parameters, fit_intercept, weighted):
    X, y = diabetes
    weights = np.random.default_rng(0).integers(0, 4, len(X)) / 2 if weighted else None
    if weighted:
        weights[:100] = 0
    hive_model, sklearn_model = (
        getattr(module, name)(fit_intercept=fit_intercept, **parameters)
        for module in (linear_model, reference)
    )
    hive_model.fit(da.from_array(X, (100, -1)), y, weights)
    sklearn_model.fit(X, y, weights)
    rough = name == "Ridge" and "positive" in parameters
    assert_allclose(hive_model.coef_, sklearn_model.coef_, rtol=1e-7, atol=1e-2 if rough else 1e-7)
    assert_allclose(hive_model.predict(X), sklearn_model.predict(X), atol=0.1 if rough else 1e-5)
    assert hive_model.score(X, y, weights) == pytest.approx(sklearn_model.score(X, y, weights))


@pytest.mark.parametrize("targets", [0, slice(1), slice(3)])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "ElasticNet"])
def test_fitted_attributes_are_scikit_learns_for_any_number_of_targets(name, targets):
    X, Y = load_linnerud(return_X_y=True)
    hive_model, sklearn_model = (
        getattr(m, name)().fit(X, Y[:, targets]) for m in (linear_model, reference)
    )
    for attribute in (name for name in vars(sklearn_model) if name.endswith("_")):
        actual, expected = getattr(hive_model, attribute), getattr(sklearn_model, attribute)
        if expected is None or isinstance(expected, str):
            assert actual == expected
        else:
            assert np.shape(actual) == np.shape(expected), attribute
            assert_allclose(actual, expected, rtol=1e-6, atol=1e-8, err_msg=attribute)
    assert_allclose(hive_model.predict(X), sklearn_model.predict(X), strict=True)


def test_ridge_takes_an_alpha_for_each_target():
    X, Y = load_linnerud(return_X_y=True)
    hive_model, sklearn_model = (kind([1e3, 0, 1e3]).fit(X, Y) for kind in (Ridge, reference.Ridge))
    assert_allclose(hive_model.predict(X), sklearn_model.predict(X))
    with pytest.raises(BadValueError, match="2 values, and y has 3 targets"):
        Ridge([1, 2]).fit(X, Y)
    with pytest.raises(BadValueError, match="alpha must be a number of at least 0"):
        Ridge([1, -2, 3]).fit(X, Y)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(0.1)], ids=repr)
def test_collinear_float32_columns_share_their_coefficient(model, offset):
    random = np.random.default_rng(0)
    a, b, c = (random.normal(size=(3, 5000)) + offset).astype(np.float32)
    X, y = np.column_stack([a, b, a + b, c]), a + 2 * b + c + random.normal(size=5000) / 10
    model.fit(da.from_array(X, (1500, -1)), y)
    assert model.coef_.dtype == np.float32
    assert_allclose(model.coef_, [0, 1, 1, 1], atol=0.01)
    assert np.std(model.predict(X) - y) < 0.105
    assert getattr(model, "rank_", 3) == 3


def test_lasso_fits_collinear_float32_columns():
    a, b = np.random.default_rng(0).normal(size=(2, 5000)).astype(np.float32)
    X, y = np.column_stack([a, b, a + b]) + 1000, a + 2 * b
    assert_allclose(Lasso(3e-3, tol=1e-7).fit(X, y).coef_, [0, 1, 1], atol=0.01)


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-4])
def test_float32_is_fitted_as_well_as_its_float64_copy(gap):
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 4))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    X = X.astype(np.float32)
    y = X @ [1, 2, 3, 4] + random.normal(size=len(X)) * gap
    expected = reference.LinearRegression(tol=0).fit(X.astype(float), y).coef_
    assert_allclose(LinearRegression().fit(X, y).coef_, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_float32_data_is_fitted_even_if_its_squares_do_not_fit_in_float32(diabetes, size):
    X, y = diabetes
    actual = LinearRegression().fit((X * size).astype(np.float32), y).coef_
    assert_allclose(actual * size, LinearRegression().fit(X, y).coef_, rtol=1e-3)


def test_values_too_large_to_square_are_named():
    X = pd.DataFrame({"small": [1.0, 2, 4], "huge": [1e200, 0, -1e200]})
    with pytest.raises(BadValueError, match="'huge' has values too large"):
        LinearRegression().fit(X, [1, 2, 3])


def test_constant_and_one_hot_columns_get_the_shortest_solution(diabetes):
    X, y = diabetes
    constant = np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X))])
    for table in (constant, np.column_stack([constant, np.eye(3)[np.arange(len(X)) % 3]])):
        hive_model, sklearn_model = (
            LinearRegression().fit(table, y),
            reference.LinearRegression().fit(table, y),
        )
        assert_allclose(hive_model.coef_, sklearn_model.coef_, atol=1e-8)
        assert hive_model.rank_ == sklearn_model.rank_


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso()], ids=repr)
def test_one_row_gives_a_constant(model):
    assert_allclose(model.fit([[1.0, 2.0]], [3.0]).predict([[5.0, 6.0]]), [3])


def test_normalize_shares_a_coefficient_whatever_the_units():
    metres = np.arange(10.0)
    X = np.column_stack([metres, 100 * metres])
    assert_allclose(LinearRegression(normalize=True).fit(X, metres).coef_, [0.5, 0.005])
    assert_allclose(LinearRegression().fit(X, metres).coef_, np.array([1, 100]) / 10001)


def test_dask_cumls_calls_give_a_lazy_series_with_the_index(diabetes):
    X, y = diabetes
    frame = pd.DataFrame(X, index=np.arange(len(X)) + 1000).add_prefix("x").assign(y=y)
    table = dd.from_pandas(frame, npartitions=3)
    model = linear_model.LinearRegression(True, True)
    model.fit(table.drop(columns="y"), table["y"])
    predicted = model.predict(table)
    assert isinstance(predicted, dd.Series)
    expected = pd.Series(reference.LinearRegression().fit(X, y).predict(X), frame.index)
    pd.testing.assert_series_equal(predicted.compute(), expected)


def test_predictions_of_a_frame_are_named_after_the_targets():
    X, Y = load_linnerud(return_X_y=True, as_frame=True)
    predicted = Ridge().fit(X, Y).predict(dd.from_pandas(X, npartitions=2))
    assert list(predicted.compute().columns) == ["Weight", "Waist", "Pulse"]


def test_a_well_conditioned_fit_reads_the_data_once(diabetes):
    X, y = diabetes
    reads = []
    lazy = da.from_array(X, (221, -1)).map_blocks(lambda rows: reads.append(1) or rows, meta=X[:0])
    Lasso().fit(lazy, y)
    assert len(reads) == 2


def test_a_warm_start_begins_at_the_last_solution(diabetes):
    model = Lasso(0.1, warm_start=True).fit(*diabetes)
    assert model.n_iter_ > 20
    assert model.fit(*diabetes).n_iter_ <= 1
    assert_allclose(model.sparse_coef_.toarray()[0], model.coef_)
    with pytest.warns(ConvergenceWarning):
        ElasticNet(0.01, max_iter=2).fit(*diabetes)


@pytest.mark.parametrize("fused_values", [pytest.param(0, marks=pytest.mark.slow), 10**6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiles_add_up_to_the_whole(monkeypatch, dtype, fused_values):
    monkeypatch.setattr(scatter, "MIN_FUSED_VALUES", fused_values)
    monkeypatch.setattr(scatter, "ROWS_PER_SUM", 4)
    monkeypatch.setattr(tiles, "CPU_TILE_VALUES", 40)
    random = np.random.default_rng(0)
    table, weights = (random.normal(size=(107, 4)) + 1000).astype(dtype), random.random(107)
    X, Y = table[:, :3].copy(), table[:, 3:].astype(float)
    expected = np.cov(table.astype(float).T, aweights=weights, ddof=0) * weights.sum()
    root = scatter.factor(X, Y, weights).values
    close = {"atol": 1e3 * np.finfo(dtype).eps, "rtol": 1e-12}
    assert_allclose(root.T @ root, expected, **close)
    assert_allclose(scatter.gram(X, Y, weights, dtype).values, expected, **close)
    assert_allclose(scatter.squares(table, weights, dtype).values, np.diag(expected), **close)


def test_data_too_large_in_both_directions_is_refused(monkeypatch):
    monkeypatch.setattr(summaries, "MAX_NARROW_WIDTH", 5)
    monkeypatch.setattr(summaries, "MAX_SUMMARY_VALUES", 50)
    with pytest.raises(BadValueError, match="20 rows and 10 columns") as caught:
        Ridge().fit(np.ones((20, 10)), np.ones(20))
    assert "TruncatedSVD" in caught.value.remedy


def test_singular_values_of_many_columns_are_those_of_the_latest_fit():
    X, model = np.random.default_rng(0).normal(size=(900, 300)), LinearRegression()
    for scale in (1, 2):
        expected = scale * np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
        assert_allclose(model.fit(scale * X, X[:, 0]).singular_, expected)


def test_a_wide_model_defers_its_singular_values_by_the_call_that_released_pickles_store():
    X = np.random.default_rng(0).normal(size=(900, 300))
    call = LinearRegression().fit(X, X[:, 0])._singular
    assert call.func.__qualname__ == "Summary.singular_values"
    assert (call.args, call.keywords) == ((300,), {"centred": True})


def test_a_wrong_device_set_after_the_fit_is_named():
    model = Ridge().fit([[1], [2]], [1, 2]).set_params(device="gpu")
    with pytest.raises(BadValueError, match="device must be 'auto'"):
        model.predict([[1]])
