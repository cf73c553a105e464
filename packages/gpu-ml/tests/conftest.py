import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from hive_testing import needs
from hive_testing.gpu import strict
from hive_testing.gpu.runner import Runner


@pytest.fixture(scope="module", autouse=True)
def limit_reference_threads():
    """On a busy machine, spinning threads make scikit-learn's fits a hundred times as slow."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def digits():
    """1,797 rows of 64 named pixels, as a frame."""
    return load_digits(as_frame=True).data


@pytest.fixture
def blobs():
    """300 rows around five distant centres, which take turns."""
    centers = np.array([[1, -1, 6], [2, 14, -4], [13, 1, -7], [-13, -6, 0], [-23, 9, -12]])
    return np.tile(centers, (60, 1)) + np.random.default_rng(0).normal(size=(300, 3))


@pytest.fixture(scope="session")
def dask_client():
    """A Dask client with two worker processes. A worker that is killed comes back."""
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as dask_client:
        yield dask_client


@pytest.fixture(scope="session")
def failed_checks():
    """A function that runs scikit-learn's conformance checks and returns the failures by name."""
    from sklearn.utils.estimator_checks import check_estimator

    def run(estimator):
        results = check_estimator(estimator, on_fail=None, on_skip=None)
        assert len(results) > 30
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    return run


@pytest.fixture(scope="session")
def kernel_runner(tmp_path_factory):
    from hive.ml.kernels.cuda import launchers

    runner = Runner(launchers.source(), launchers.KERNELS, tmp_path_factory.mktemp("kernels"))
    yield runner
    runner.close()


@pytest.fixture
def reset_gpu_caches():
    """Clear the cached results of GPU detection, before and after the test."""
    from hive.ml import devices
    from hive.ml.kernels.cuda import launchers

    caches = (devices.gpu_error, devices._auto_uses_gpu, launchers._module)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def stand_in_gpu(kernel_runner, reset_gpu_caches, monkeypatch):
    cupy = strict.cupy(kernel_runner)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr("hive.ml.devices.has_driver", lambda: True)
    return cupy


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, caplog):
    """The stand-in or real CuPy. The test fails if a kernel falls back to plain CuPy."""
    from hive.ml import devices

    if request.param == "stand-in":
        request.getfixturevalue("stand_in_gpu")
    needs.need(not devices.gpu_error(), str(devices.gpu_error()))
    yield devices.cupy()
    assert not [
        record for record in caplog.get_records("call") if "CUDA kernel" in record.getMessage()
    ]


@pytest.fixture(scope="session")
def exact_keys():
    """A function that computes the search key of each query and row from its definition."""

    def keys(queries, X, metric):
        queries, X = queries.astype(np.float64), X.astype(np.float64)
        if metric == "inner_product":
            return -queries @ X.T
        lengths = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, X)]
        if metric == "euclidean":
            return cdist(queries, X, "sqeuclidean") / 2
        with np.errstate(invalid="ignore"):
            halves = cdist(queries / lengths[0], X / lengths[1], "sqeuclidean") / 2
        return np.nan_to_num(halves, nan=1)

    return keys
