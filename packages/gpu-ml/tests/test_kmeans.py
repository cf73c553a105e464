import logging

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hive.core import InputError
from hive.ml import KMeans

EXEMPT = {
    # Random starts depend on the rows' order, as scikit-learn's own do. With given centres,
    # test_a_weight_counts_as_repeating_the_row shows the equivalence.
    "check_sample_weight_equivalence_on_dense_data",
}


def test_it_has_scikit_learns_parameters():
    assert set(KMeans().get_params()) == {*sklearn.cluster.KMeans().get_params(), "device"}


def test_it_passes_scikit_learns_conformance_checks(failed_checks):
    failed = failed_checks(KMeans(2, max_iter=5))
    assert {name: error for name, error in failed.items() if name not in EXEMPT} == {}


@pytest.mark.parametrize("tol", [0, 1e-4, 0.05])
@pytest.mark.parametrize("weighted", [False, True])
def test_from_given_centers_it_agrees_with_scikit_learn_on_digits(digits, tol, weighted):
    random = np.random.default_rng(0)
    weights = random.uniform(size=len(digits)) if weighted else None
    # Whole-numbered centres would tie exactly, and rounding breaks scikit-learn's ties.
    start = digits.to_numpy()[:10] + random.normal(scale=0.01, size=(10, 64))
    hive_model, sklearn_model = (
        kind(10, init=start, tol=tol).fit(digits, sample_weight=weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert_array_equal(hive_model.labels_, sklearn_model.labels_, strict=True)
    assert_array_equal(hive_model.predict(digits), sklearn_model.labels_)
    assert_allclose(hive_model.cluster_centers_, sklearn_model.cluster_centers_, atol=1e-9)
    assert_allclose(hive_model.transform(digits), sklearn_model.transform(digits))
    assert hive_model.n_iter_ == sklearn_model.n_iter_
    assert hive_model.inertia_ == pytest.approx(sklearn_model.inertia_)
    assert hive_model.score(digits[:99]) == pytest.approx(sklearn_model.score(digits[:99]))
    assert_array_equal(hive_model.feature_names_in_, sklearn_model.feature_names_in_, strict=True)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_its_own_starts_are_as_good_as_scikit_learns_on_digits(digits, init):
    hive_model, sklearn_model = (
        kind(10, init=init, n_init=20, random_state=0).fit(digits).inertia_
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert hive_model < sklearn_model * 1.002


@pytest.mark.parametrize("seed", range(5))
def test_small_remote_clusters_are_found_beside_a_large_one(seed):
    random = np.random.default_rng(seed)
    sizes = [5000] + [5] * 9
    centers = random.normal(size=(10, 4)) * np.geomspace(300, 1e6, 10)[:, None]
    X = np.repeat(centers, sizes, axis=0) + random.normal(size=(sum(sizes), 4))
    assert sorted(np.bincount(KMeans(10, random_state=seed).fit_predict(X))) == sorted(sizes)


def test_a_weight_counts_as_repeating_the_row(blobs):
    counts = np.arange(len(blobs)) % 4
    weighted = KMeans(7, init=blobs[1:8], tol=0).fit(blobs, sample_weight=counts)
    repeated = KMeans(7, init=blobs[1:8], tol=0).fit(np.repeat(blobs, counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


def test_a_row_without_weight_never_attracts_a_center(blobs):
    X = np.vstack([blobs, [[1e6, 1e6, 1e6]]])
    model = KMeans(5, random_state=0).fit(X, sample_weight=[1] * len(blobs) + [0])
    assert np.abs(model.cluster_centers_).max() < 100


def test_empty_clusters_are_refilled_as_in_scikit_learn(blobs):
    start = np.vstack([blobs[:4], [[1e3, 1e3, 1e3]]])
    hive_model, sklearn_model = (
        kind(5, init=start).fit(blobs) for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(hive_model.cluster_centers_, sklearn_model.cluster_centers_)


@pytest.mark.parametrize("init", ["k-means||", "random"])
def test_too_few_distinct_rows_give_a_model_and_a_warning(init, caplog):
    model = KMeans(4, init=init, random_state=0).fit([[0.1, 0.7], [0.3, 0.2]] * 10)
    assert model.cluster_centers_.shape == (4, 2)
    assert model.inertia_ == pytest.approx(0)
    assert model.n_iter_ < 10
    assert "Only 2 of the 4 clusters" in caplog.text


def test_a_large_offset_does_not_change_a_float32_fit(digits):
    X = digits.to_numpy(np.float32)
    near, far = (KMeans(10, random_state=0).fit(X + offset) for offset in (0, 10_000))
    assert far.cluster_centers_.dtype == np.float32
    assert_array_equal(far.labels_, near.labels_)
    assert far.inertia_ == pytest.approx(near.inertia_, rel=1e-6)
    assert_allclose(far.transform(X + 10_000), near.transform(X), rtol=1e-3)


def test_a_function_can_give_the_starting_centers(blobs):
    model = KMeans(5, init=lambda X, count, random_state: X[:count], n_init=1).fit(blobs)
    assert_array_equal(
        model.cluster_centers_, KMeans(5, init=blobs[:5]).fit(blobs).cluster_centers_
    )


def test_the_data_and_the_starting_centers_are_left_as_they_were(blobs):
    X, start = blobs.copy(), blobs[:5].copy()
    KMeans(5, init=start, copy_x=False).fit(X)
    assert_array_equal(X, blobs)
    assert_array_equal(start, blobs[:5])


def test_verbose_logs_each_iteration_and_prints_nothing(blobs, caplog, capsys):
    with caplog.at_level(logging.INFO, "hive"):
        model = KMeans(5, verbose=1).fit(blobs)
    assert len(caplog.records) == model.n_iter_
    assert capsys.readouterr().out == ""


def test_it_works_in_a_pipeline_and_a_grid_search(digits):
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 4]}, cv=2).fit(digits[:200])
    assert search.best_params_ == {"kmeans__n_clusters": 4}
    assert list(search.transform(digits).columns) == [f"kmeans{i}" for i in range(4)]


def test_named_columns_are_matched_by_name(digits):
    model = KMeans(3, random_state=0).fit(digits)
    shuffled = digits[digits.columns[::-1]].assign(note="text")
    assert_array_equal(model.predict(shuffled), model.labels_)
    with pytest.raises(InputError, match="no column 'pixel_0_3'"):
        model.predict(digits.drop(columns="pixel_0_3"))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 10**12}, "fewer rows"),
        ({"init": "best"}, "init"),
        ({"init": np.zeros((8, 2))}, "init has the shape"),
        ({"init": np.full((8, 3), np.nan)}, "init must give one row of finite numbers"),
        ({"tol": -1}, "tol"),
    ],
)
def test_a_wrong_parameter_raises_both_an_input_error_and_a_value_error(blobs, parameters, cause):
    with pytest.raises(InputError, match=cause) as caught:
        KMeans(**parameters).fit(blobs)
    assert isinstance(caught.value, ValueError)
