import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as reference

from hive.ml.preprocessing import StandardScaler


@pytest.mark.parametrize(
    ("with_mean", "with_std", "weighted"),
    [
        (True, True, False),
        (True, True, True),
        (True, False, True),
        (False, True, True),
        (False, False, False),
    ],
)
def test_agrees_with_scikit_learn_at_once_and_in_parts(digits, with_mean, with_std, weighted):
    X, options = digits.to_numpy(), {"with_mean": with_mean, "with_std": with_std}
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    sklearn_model = reference.StandardScaler(**options).fit(X, sample_weight=weights)
    at_once = StandardScaler(**options).fit(da.from_array(X, (500, -1)), sample_weight=weights)
    in_parts = StandardScaler(**options)
    for rows in (slice(1), slice(1, 700), slice(700, None)):
        in_parts.partial_fit(X[rows], sample_weight=weights[rows] if weighted else None)
    for hive_model in (at_once, in_parts):
        for name in ("mean_", "var_", "scale_", "n_samples_seen_"):
            expected = getattr(sklearn_model, name)
            assert getattr(hive_model, name) == (
                None if expected is None else pytest.approx(expected)
            )
        assert_allclose(hive_model.transform(X), sklearn_model.transform(X), atol=1e-10)
        assert_allclose(hive_model.inverse_transform(hive_model.transform(X)), X, atol=1e-10)


def test_float32_far_from_zero_comes_out_centered():
    X = np.random.default_rng(0).normal(1000, 0.01, (10_000, 3)).astype(np.float32)
    scaled = StandardScaler().fit_transform(X)
    assert scaled.dtype == np.float32
    assert_allclose(scaled.mean(axis=0, dtype=float), 0, atol=1e-6)
    assert_allclose(scaled.std(axis=0, dtype=float), 1, rtol=1e-6)


def test_a_column_that_differs_only_by_rounding_is_not_magnified():
    X = np.array([[0.3, 0.1], [0.1 + 0.2, 0.1], [0.3, 0.1]])
    assert_array_equal(StandardScaler().fit(da.from_array(X, (2, -1))).scale_, [1, 1])


def test_rows_without_weight_cannot_spoil_the_rest():
    X = da.from_array(np.array([[1e30], [1e30], [1e30], [1.0], [2], [3]]), (2, 1))
    model = StandardScaler().fit(X, sample_weight=[0, 0, 0, 1, 1, 1])
    assert_allclose([model.mean_[0], model.var_[0]], [2, 2 / 3])


def test_a_dask_frame_keeps_its_names_and_index(digits):
    frame = digits.set_axis(digits.index + 50)
    scaled = StandardScaler().fit_transform(dd.from_pandas(frame, npartitions=3))
    expected = reference.StandardScaler().set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(scaled.compute(), expected)
