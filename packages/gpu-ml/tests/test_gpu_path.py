"""Every estimator's GPU path, on the strict stand-in, and under `nox -s gpu` on a real one."""

import inspect
import json
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from hive import ml
from hive.core import HiveError, InputError
from hive.ml import devices
from hive_testing import needs
from hive_testing.gpu import strict

pytestmark = pytest.mark.integration

MODELS = [
    ml.LinearRegression(),
    ml.Ridge(),
    ml.Lasso(0.01),
    ml.ElasticNet(0.01),
    ml.LogisticRegression(),
    ml.PCA(2),
    ml.TruncatedSVD(2, random_state=0),
    ml.StandardScaler(),
    ml.KMeans(3, random_state=0),
    ml.NearestNeighbors(2, metric="inner_product"),
    ml.KNeighborsClassifier(3, metric="cosine"),
    ml.KNeighborsRegressor(2, weights="distance"),
]
METHODS = ("predict", "predict_proba", "transform", "kneighbors")


def sample(model, dtype):
    random = np.random.default_rng(0)
    X = random.normal(size=(24, 4)).astype(dtype)
    y = np.arange(24) % 3 if is_classifier(model) else X @ [1, 2, 3, 4.0] + random.normal(size=24)
    return X, y, random.uniform(size=24)


def outputs(model, X, y, weights):
    weight_args = {"sample_weight": weights} if has_fit_parameter(model, "sample_weight") else {}
    model = clone(model).fit(X, y, **weight_args)
    results = [getattr(model, name)(X[:5]) for name in METHODS if hasattr(model, name)]
    arrays = [
        array for result in results for array in (result if type(result) is tuple else [result])
    ]
    return arrays, model.score(X[:5], y[:5]) if hasattr(model, "score") else 0


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("kind", ["cupy", "dask"])
def test_the_gpu_gives_the_cpus_results_in_the_kind_of_the_input(gpu, model, kind):
    X, y, weights = sample(model, np.float32 if kind == "cupy" else np.float64)
    weights = weights if kind == "cupy" else None
    expected, score = outputs(clone(model).set_params(device="cpu"), X, y, weights)
    if kind == "cupy":
        actual, actual_score = outputs(model, *devices.to_device((X, y, weights), gpu))
    else:
        actual, actual_score = outputs(model, da.from_array(X, chunks=((3, 0, 21), 4)), y, weights)
    assert {type(array) for array in actual} == {gpu.ndarray if kind == "cupy" else da.Array}
    for on_gpu, on_cpu in zip(actual, expected, strict=True):
        assert_allclose(on_gpu.get() if kind == "cupy" else on_gpu, on_cpu, rtol=1e-3, atol=1e-3)
    assert actual_score == pytest.approx(score, rel=1e-3)


@pytest.mark.gpu
def test_a_dask_array_of_cupy_chunks_gives_cupy_chunks(blobs):
    needs.need(not devices.gpu_error(), str(devices.gpu_error()))
    X = da.from_array(blobs, chunks=100).map_blocks(devices.cupy().asarray)
    labels = ml.KMeans(5, init=blobs[:5]).fit_predict(X)
    indices = ml.NearestNeighbors(1).fit(X).kneighbors(X, return_distance=False)
    assert_array_equal(labels.compute().get(), np.arange(300) % 5)
    assert_array_equal(indices.compute().get()[:, 0], np.arange(300))


@pytest.mark.parametrize(
    "model", [ml.LinearRegression(), ml.LogisticRegression(l1_ratio=1, class_weight="balanced")]
)
def test_collinear_columns_give_the_cpus_fit(gpu, model):
    X, y, _ = sample(model, np.float32)
    X, y = np.column_stack([X, X[:, 0]]), y > 0
    on_gpu, on_cpu = (clone(model).set_params(device=d).fit(X, y) for d in ("cuda", "cpu"))
    assert on_gpu.score(X, y) == pytest.approx(on_cpu.score(X, y), abs=1e-4)


def test_ill_conditioned_least_squares_keeps_its_digits_on_the_gpu(gpu):
    X = np.vander(np.arange(21.0), 6)[:, :-1]
    model = ml.LinearRegression(device="cuda").fit(X, X.sum(axis=1) + 1)
    assert_allclose([*model.coef_, model.intercept_], 1, rtol=1e-9)


def test_text_labels_and_data_frames_work_on_the_gpu(gpu, blobs):
    table = dd.from_pandas(pd.DataFrame(blobs[:10], columns=list("abc")), 2)
    model = ml.KNeighborsClassifier(1, device="cuda").fit(table, list("vwxyz") * 2)
    assert list(model.predict(table)) == list("vwxyz") * 2


def test_an_empty_cluster_is_refilled_on_the_gpu(gpu, blobs):
    start = np.vstack([blobs[:4], [[1e3, 1e3, 1e3]]])
    on_gpu, on_cpu = (ml.KMeans(5, init=start, device=d).fit(blobs[:20]) for d in ("cuda", "cpu"))
    assert_allclose(on_gpu.cluster_centers_, on_cpu.cluster_centers_)


def test_a_missing_value_in_a_gpu_array_is_named(gpu, blobs):
    blobs[7, 2] = np.nan
    with pytest.raises(InputError, match=r"Column 2 has a missing value \(NaN\) in row 7"):
        ml.KMeans(2).fit(gpu.asarray(blobs))


def test_an_iteration_reads_back_two_numbers_and_sends_nothing(stand_in_gpu, monkeypatch):
    X, uploads, asarray = np.arange(30.0)[:, None] ** 2, [], stand_in_gpu.asarray
    monkeypatch.setattr(stand_in_gpu, "asarray", lambda a: uploads.append(a.size) or asarray(a))

    def traffic(iterations):
        uploads.clear()
        strict.ndarray.downloads.clear()
        assert ml.KMeans(3, init=X[:3], max_iter=iterations).fit(X).n_iter_ == iterations
        return sum(uploads), sum(strict.ndarray.downloads)

    traffic(1)  # The first fit also runs the kernels' self-checks.
    assert np.subtract(traffic(5), traffic(2)).tolist() == [0, 3 * 2]


def test_data_that_the_gpu_has_no_room_for_streams_through_it(stand_in_gpu, blobs):
    X = da.from_array(blobs[:30], chunks=10)
    expected = ml.KMeans(5, init=blobs[:5]).fit(X)
    stand_in_gpu.free_bytes = 2**20
    model = ml.KMeans(5, init=blobs[:5]).fit(X)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize(
    "copy",
    [np.asarray, float, bool, list, lambda a: a + np.ones(1), lambda a: a[a > 0]],
    ids=["asarray", "float", "bool", "list", "host operand", "mask"],
)
def test_the_stand_in_refuses_hidden_copies(stand_in_gpu, copy):
    with pytest.raises(strict.HiddenCopy):
        copy(stand_in_gpu.ones(1))


def bind_to_cupy(calls):
    import inspect
    import operator

    import cupy

    for name, count, keywords in calls:
        function = operator.attrgetter(name)(cupy)
        if isinstance(function, cupy.ufunc):
            assert count == function.nin, name
            assert set(keywords) <= {"out", "dtype"}, name
        elif inspect.isfunction(function):
            inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
        else:
            assert all(word in function.__doc__.splitlines()[0] for word in keywords), name


@pytest.mark.frameworks
def test_cupy_has_every_call_that_the_stand_in_takes(stand_in_gpu, monkeypatch):
    for model in MODELS:
        outputs(model, *sample(model, np.float32))
    monkeypatch.delitem(sys.modules, "cupy")
    needs.module("cupy")
    assert len(strict.calls) > 50
    program = f"{inspect.getsource(bind_to_cupy)}\nbind_to_cupy({json.dumps(list(strict.calls))})"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_cuda_without_a_driver_is_an_error_and_auto_is_silent(
    reset_gpu_caches, blobs, monkeypatch, caplog
):
    monkeypatch.setattr(devices, "has_driver", lambda: False)
    with pytest.raises(HiveError, match=r"no NVIDIA driver.\n.*device='cpu'"):
        ml.KMeans(device="cuda").fit(blobs)
    ml.KMeans().fit(blobs)
    assert not caplog.messages


def test_a_gpu_without_cupy_names_the_extra(reset_gpu_caches, blobs, monkeypatch, caplog):
    monkeypatch.setattr(devices, "has_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(HiveError, match=r"hivectl-gpu-ml\[cuda12\]"):
        ml.KMeans(device="cuda").fit(blobs)
    ml.KMeans().fit(blobs).predict(blobs)
    (warning,) = caplog.messages
    assert "Using the CPU" in warning
