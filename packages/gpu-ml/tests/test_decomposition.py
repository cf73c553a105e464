import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition as reference
from sklearn.datasets import load_diabetes, load_wine

from hive.ml.decomposition import PCA, TruncatedSVD, solvers
from hive.ml.errors import BadValueError


def assert_same_fit(hive_model, sklearn_model, **tolerances):
    for name in (name for name in vars(sklearn_model) if name.endswith("_")):
        if name != "feature_names_in_":
            assert np.shape(getattr(hive_model, name)) == np.shape(getattr(sklearn_model, name)), (
                name
            )
            assert_allclose(
                getattr(hive_model, name), getattr(sklearn_model, name), err_msg=name, **tolerances
            )


def decaying_spectrum(rows, width, rate):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(width, width)))[0]
    return random.normal(size=(rows, width)) * rate ** np.arange(width) @ rotation


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [1, 10, 40, 0.9])
def test_pca_agrees_with_scikit_learn(digits, n_components, whiten):
    X = digits.to_numpy()
    hive_model = PCA(n_components, whiten=whiten).fit(da.from_array(X, (500, 20)))
    sklearn_model = reference.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    assert_same_fit(hive_model, sklearn_model, atol=1e-9)
    positions = sklearn_model.transform(X)
    assert_allclose(hive_model.transform(X), positions, atol=1e-8)
    assert_allclose(
        hive_model.inverse_transform(positions),
        sklearn_model.inverse_transform(positions),
        atol=1e-8,
    )


@pytest.mark.parametrize("n_components", [0, 3, None, "mle"])
def test_the_probabilistic_model_agrees_with_scikit_learn(n_components):
    X, _ = load_wine(return_X_y=True)
    hive_model, sklearn_model = (
        PCA(n_components).fit(X),
        reference.PCA(n_components, svd_solver="full").fit(X),
    )
    assert_same_fit(hive_model, sklearn_model, rtol=1e-6, atol=1e-8)
    assert_allclose(hive_model.get_covariance(), sklearn_model.get_covariance(), rtol=1e-6)
    assert_allclose(hive_model.get_precision(), sklearn_model.get_precision(), rtol=1e-5)
    assert_allclose(hive_model.score_samples(X), sklearn_model.score_samples(X), rtol=1e-6)
    assert hive_model.score(da.from_array(X, (50, -1))) == pytest.approx(sklearn_model.score(X))


@pytest.mark.parametrize("rank", [1, 4, 8])
def test_mle_finds_the_rank_that_scikit_learn_does(rank):
    random = np.random.default_rng(rank)
    X = random.normal(size=(60, rank)) @ random.normal(size=(rank, 12)) + random.normal(
        size=(60, 12)
    )
    assert PCA("mle").fit(X).n_components_ == reference.PCA("mle").fit(X).n_components_


def test_truncated_svd_agrees_with_scikit_learn(digits):
    hive_model = TruncatedSVD(12).fit(dd.from_pandas(digits, npartitions=3))
    sklearn_model = reference.TruncatedSVD(12, algorithm="arpack").fit(digits)
    assert_same_fit(hive_model, sklearn_model, atol=1e-9)
    positions = sklearn_model.transform(digits)
    assert_allclose(hive_model.transform(digits), positions, atol=1e-8)
    assert_allclose(
        hive_model.inverse_transform(positions),
        sklearn_model.inverse_transform(positions),
        atol=1e-8,
    )


@pytest.mark.parametrize("rate", [0.95, 0.7])
@pytest.mark.parametrize("n_components", [4, 24])
def test_float32_offset_by_1000_keeps_its_variances(n_components, rate):
    X = (decaying_spectrum(20_000, 24, rate) + 1000).astype(np.float32)
    model = PCA(n_components).fit(da.from_array(X, (7000, -1)))
    truth = reference.PCA(n_components, svd_solver="full").fit(X.astype(float))
    assert model.explained_variance_.dtype == np.float32
    assert_allclose(model.explained_variance_, truth.explained_variance_, rtol=1e-4)
    assert_allclose(
        model.transform(X).var(0, ddof=1, dtype=float), truth.explained_variance_, rtol=1e-3
    )


def test_truncated_svd_stays_accurate_on_float32_offset_by_1000():
    X = (decaying_spectrum(5000, 12, 0.8) + 1000).astype(np.float32)
    truth = reference.TruncatedSVD(5, n_iter=20, random_state=0).fit(X.astype(float))
    assert_same_fit(TruncatedSVD(5).fit(X), truth, rtol=1e-4, atol=1e-5)


def test_variances_that_a_gram_matrix_would_lose_are_kept():
    X = decaying_spectrum(300, 10, 0.1)
    expected = reference.PCA(svd_solver="full").fit(X).explained_variance_
    assert expected[-1] < 1e-17
    assert_allclose(PCA().fit(da.from_array(X, (70, -1))).explained_variance_, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [PCA, TruncatedSVD])
def test_data_too_large_for_a_summary_uses_the_randomized_solver(monkeypatch, kind):
    X = (decaying_spectrum(200, 80, 0.8) + 3).astype(np.float32)
    truth = kind(5).fit(X)
    monkeypatch.setattr(solvers, "MAX_NARROW_WIDTH", 50)
    monkeypatch.delattr(solvers.SummaryCache, "grams")
    first, second = (kind(5, random_state=1).fit(da.from_array(X, (64, -1))) for _ in range(2))
    assert_same_fit(first, truth, rtol=1e-3, atol=1e-4)
    assert_array_equal(first.components_, second.components_)


def test_a_dask_frame_is_transformed_and_restored_lazily_with_its_names():
    frame = load_diabetes(as_frame=True).data
    model = PCA()
    positions = model.fit_transform(dd.from_pandas(frame, npartitions=3))
    assert list(positions.columns[:2]) == ["pca0", "pca1"]
    restored = model.inverse_transform(positions)
    assert isinstance(restored, dd.DataFrame)
    assert_allclose(restored.compute()[frame.columns], frame, atol=1e-12)


def test_constant_data_has_no_variance_and_no_likelihood():
    model = PCA(2, whiten=True).fit(np.full((5, 3), 0.1))
    assert_array_equal(model.explained_variance_ratio_, [0, 0])
    assert_array_equal(model.transform(np.full((1, 3), 0.1)), [[0, 0]])
    with pytest.raises(BadValueError, match="did not vary"):
        model.score(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (PCA(4), (10, 3), "n_features=3"),
        (TruncatedSVD(4), (3, 10), "n_samples=3"),
        (PCA("mle"), (3, 10), "as many rows as columns"),
        (PCA(1), (1, 3), "at least two rows"),
        (PCA(1.5), (10, 3), "n_components must be"),
    ],
)
def test_impossible_numbers_of_components_are_refused(model, shape, message):
    with pytest.raises(BadValueError, match=message):
        model.fit(np.random.default_rng(0).random(shape))


def test_inverse_transform_refuses_the_wrong_width(digits):
    with pytest.raises(BadValueError, match="64 columns, but the model has 2 components"):
        PCA(2).fit(digits).inverse_transform(digits)
