import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from hive.core import InputError
from hive.ml import KNeighborsClassifier, KNeighborsRegressor, StandardScaler
from hive.ml.kernels import subspace
from hive.ml.kernels.queries import Metric, prepare_queries
from hive.ml.neighbors import NearestNeighbors

KINDS = [NearestNeighbors, KNeighborsClassifier, KNeighborsRegressor]
METRICS = ["euclidean", "cosine", "inner_product"]


def with_reference(kind, **parameters):
    return kind(**parameters), getattr(sklearn.neighbors, kind.__name__)(**parameters)


@pytest.mark.parametrize("kind", KINDS)
def test_it_has_scikit_learns_parameters_and_passes_its_checks(kind, failed_checks):
    hive_model, sklearn_model = with_reference(kind)
    assert sklearn_model.get_params().items() <= hive_model.get_params().items()
    assert failed_checks(hive_model) == {}


@settings(max_examples=60)
@given(
    metric=st.sampled_from(METRICS),
    rows=st.sampled_from([7, 512, 513, 1100]),
    columns=st.integers(2, 40),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e3]),
    gap=st.sampled_from([0, 1e4]),
    scale=st.sampled_from([1, 1e-25, 1e25]),
)
def test_the_search_is_exact_at_any_offset_spread_and_scale(
    exact_keys, metric, rows, columns, dtype, offset, gap, scale
):
    random = np.random.default_rng(rows + columns)
    size = rows + 20
    points = random.normal(size=(size, columns)) + offset + gap * random.choice([-1, 1], (size, 1))
    X, queries = np.split((points * scale).astype(dtype), [rows])
    with np.errstate(over="ignore"):
        indices = NearestNeighbors(7, metric=metric).fit(X).kneighbors(queries)[1]
    keys = exact_keys(queries, X, metric)
    assert_allclose(
        np.take_along_axis(keys, indices, 1),
        np.sort(keys)[:, :7],
        1e-9,
        1e-20 * (metric == "cosine"),
    )


@pytest.mark.parametrize("metric", METRICS)
def test_recall_is_one_on_float32_offset_by_a_thousand(exact_keys, metric):
    rows = (np.random.default_rng(0).normal(size=(3100, 128)) + 1000).astype(np.float32)
    model = NearestNeighbors(10, metric=metric).fit(da.from_array(rows[100:], chunks=700))
    expected = np.argsort(exact_keys(rows[:100], rows[100:], metric))[:, :10]
    assert_array_equal(model.kneighbors(rows[:100], return_distance=False), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_projected_rows_give_the_same_neighbors(digits, exact_keys, metric, monkeypatch):
    for name, value in {"SAMPLE_ROWS": 128, "MIN_WIDTH": 0, "MIN_MULTIPLICATIONS": 0}.items():
        monkeypatch.setattr(subspace, name, value)
    noise = np.random.default_rng(0).normal(scale=0.1, size=(len(digits), 320))
    X, queries = np.split((np.tile(digits, 5) + noise + 1000).astype(np.float32), [1397])
    prepared = prepare_queries(queries, Metric[metric.upper()], X.dtype)
    assert subspace.project_if_faster(prepared, len(X)).projected.shape[1] <= 64
    indices = NearestNeighbors(metric=metric).fit(X).kneighbors(queries)[1]
    assert_array_equal(indices, np.argsort(exact_keys(queries, X, metric))[:, :5])


@pytest.mark.parametrize("metric", ["minkowski", "sqeuclidean", "cosine"])
def test_it_finds_what_scikit_learn_finds_on_diabetes(metric):
    X = load_diabetes().data
    hive_model, sklearn_model = (
        model.fit(X[50:]) for model in with_reference(NearestNeighbors, metric=metric)
    )
    for queries in (X[:50], None):
        assert_allclose(
            hive_model.kneighbors(queries), sklearn_model.kneighbors(queries), rtol=1e-9
        )
    graphs = [
        model.kneighbors_graph(X[:9], 3, "distance").toarray()
        for model in (hive_model, sklearn_model)
    ]
    assert_allclose(*graphs)
    assert hive_model.effective_metric_ == sklearn_model.effective_metric_


def test_inner_products_come_largest_first_and_a_zero_row_has_cosine_distance_one():
    X = [[1.0, 0], [0, 0], [3, 1]]
    assert_array_equal(
        NearestNeighbors(3, metric="inner_product").fit(X).kneighbors([[2, 0]]),
        [[[6, 2, 0]], [[2, 0, 1]]],
    )
    distances, _ = NearestNeighbors(3, metric="cosine").fit(X).kneighbors([[0, 0], [-1, 0]])
    assert_allclose(distances, [[1, 1, 1], [1, 1 + 0.9**0.5, 2]])


def test_ties_go_to_the_earlier_row_however_the_rows_are_partitioned(digits, exact_keys):
    X = digits.to_numpy()[:200, 18:21] // 6
    model = NearestNeighbors(30).fit(da.from_array(X, chunks=((0, 3, 97, 0, 1, 99), 2)))
    keys = exact_keys(X, X, "euclidean")
    assert_array_equal(model.kneighbors(X)[1], np.argsort(keys, kind="stable")[:, :30])
    np.fill_diagonal(keys, np.inf)
    assert_array_equal(model.kneighbors()[1], np.argsort(keys, kind="stable")[:, :30])


def test_dask_cumls_calls_work_with_frames_in_and_out(blobs):
    table = dd.from_pandas(pd.DataFrame(blobs, np.arange(300) + 1000, list("abc")), 3)
    queries = table.loc[1150:]
    model = NearestNeighbors(n_neighbors=5, should_downcast=True).fit(table)
    distances, indices = model.kneighbors(queries, k=2)
    assert (type(distances), type(indices)) == (dd.DataFrame, dd.DataFrame)
    assert_array_equal(queries.assign(own=indices["0"]).compute().own, np.arange(150, 300))
    distances.to_parquet("distances")
    assert pd.read_parquet("distances")["0"].max() < 1e-5


@pytest.mark.parametrize("weights", ["uniform", "distance", np.sqrt])
@pytest.mark.parametrize("multi_output", [False, True])
def test_votes_agree_with_scikit_learn_on_wine(weights, multi_output):
    X, codes = load_wine(return_X_y=True)
    y = np.array(["red", "white", "rosé"])[codes]
    y = np.column_stack([y, np.where(X[:, 0] > 13, "strong", "mild")]) if multi_output else y
    hive_model, sklearn_model = (
        m.fit(X[::2], y[::2]) for m in with_reference(KNeighborsClassifier, weights=weights)
    )
    assert_array_equal(hive_model.predict(X), sklearn_model.predict(X), strict=True)
    probabilities = [model.predict_proba(X) for model in (hive_model, sklearn_model)]
    assert_allclose(*(np.hstack(matrices) for matrices in probabilities))
    right = (sklearn_model.predict(X) == y).reshape(len(y), -1).all(axis=1)
    assert hive_model.score(X, y, X[:, 1]) == pytest.approx(np.average(right, weights=X[:, 1]))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("columns", [0, [0], [0, 1]])
def test_means_agree_with_scikit_learn_on_diabetes(weights, columns):
    X, target = load_diabetes(return_X_y=True)
    y = np.column_stack([target, X[:, 0]])[:, columns]
    hive_model, sklearn_model = (
        m.fit(X[::2], y[::2]) for m in with_reference(KNeighborsRegressor, weights=weights)
    )
    assert_allclose(hive_model.predict(X), sklearn_model.predict(X), atol=1e-9, strict=True)
    lazy = da.from_array(X, chunks=100)
    assert hive_model.score(lazy, y, target) == pytest.approx(sklearn_model.score(X, y, target))


def test_a_classifier_of_dask_frames_with_text_labels_survives_pickling(blobs):
    frame = pd.DataFrame(blobs, columns=list("abc")).assign(kind=list("vwxyz") * 60)
    table = dd.from_pandas(frame, 3)
    model = pickle.loads(pickle.dumps(KNeighborsClassifier().fit(table[list("abc")], table.kind)))
    assert list(model.predict(table)) == list(frame.kind)
    assert list(model.predict_proba(table).columns) == list("vwxyz")
    assert model.score(table, table.kind.replace("v", "new")) == pytest.approx(0.8)


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [3, 88]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*load_wine(return_X_y=True))
    assert search.best_params_ == {"kneighborsclassifier__n_neighbors": 3}


@pytest.mark.parametrize(
    ("cause", "act"),
    [
        ("at most 300", lambda X: NearestNeighbors(301).fit(X).kneighbors(X)),
        ("at most 299", lambda X: NearestNeighbors(300).fit(X).kneighbors()),
        ("n_neighbors must be", lambda X: NearestNeighbors().fit(X).kneighbors(X, 0)),
        ("'cosine'.* and is 'manhattan'", lambda X: NearestNeighbors(metric="manhattan").fit(X)),
        ("p must be 2", lambda X: NearestNeighbors(p=1).fit(X)),
        ("Column 0 has a missing", lambda X: NearestNeighbors().fit(X * np.nan)),
        ("Column 0 has an infinite", lambda X: NearestNeighbors().fit(X).kneighbors(X + np.inf)),
        ("too large", lambda X: NearestNeighbors().fit(X * 1e200).kneighbors(X)),
        (
            "needs distances",
            lambda X: KNeighborsRegressor(weights="distance", metric="inner_product").fit(X, X),
        ),
    ],
)
def test_an_invalid_search_is_refused(blobs, cause, act):
    with pytest.raises(InputError, match=cause):
        act(blobs)
