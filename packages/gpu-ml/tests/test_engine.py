import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import threadpoolctl
from distributed import Client
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive.ml import KMeans, engine


def fit(X, weights=None):
    return KMeans(10, random_state=3, max_iter=4).fit(X, sample_weight=weights)


@pytest.fixture
def chunked(digits):
    # Thirds do not add up exactly, so any change in the order of a sum shows.
    return da.from_array(digits.to_numpy() / 3, chunks=(150, 64))


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


def blas_threads(_=None):
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.mark.parametrize("config", [{"num_workers": 5}, {"scheduler": "synchronous"}])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(chunked, config):
    expected = fit(chunked)
    with dask.config.set(config):
        assert_array_equal(fit(chunked).cluster_centers_, expected.cluster_centers_)


def test_the_current_client_does_the_work_and_gives_the_same_bits(chunked, cluster):
    expected = fit(chunked)
    before = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    with cluster.as_current():
        model = fit(chunked)
        assert_array_equal(model.labels_.compute(), expected.predict(np.asarray(chunked)))
    after = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_


def test_a_dask_frame_with_lazy_weights_fits_on_a_client(digits, cluster):
    table, weights = dd.from_pandas(digits, 3), dd.from_pandas(digits.pixel_4_4 + 1, 4)
    expected = fit(table, weights)
    with cluster.as_current():
        assert_array_equal(fit(table, weights).cluster_centers_, expected.cluster_centers_)


def test_an_error_on_a_worker_arrives_whole(digits, cluster):
    with cluster.as_current(), pytest.raises(InputError, match="pixel_0_1") as caught:
        fit(digits.assign(pixel_0_1=np.nan))
    assert "Fill it in" in caught.value.remedy


def test_a_fit_survives_losing_a_worker_and_its_blocks(chunked, cluster):
    start = np.asarray(chunked[:10])

    def kill_a_worker(X, n_clusters, random_state):
        holder = next(worker for worker, keys in cluster.has_what().items() if keys)
        os.kill(cluster.run(os.getpid)[holder], signal.SIGKILL)
        return start

    expected = KMeans(10, init=start, max_iter=2).fit(chunked)
    with cluster.as_current():
        model = KMeans(10, init=kill_a_worker, n_init=1, max_iter=2).fit(chunked)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def counting_reads(X, reads):
    def read(block):
        reads.append(len(block))
        return block

    return X.map_blocks(read, meta=X._meta)


def test_lazy_data_that_fits_in_memory_is_read_once(chunked):
    reads = []
    fit(counting_reads(chunked, reads))
    assert sum(reads) == len(chunked)


def test_data_that_does_not_fit_is_read_again_and_gives_the_same_model(chunked, monkeypatch):
    expected, reads = fit(chunked), []
    monkeypatch.setattr(engine, "SMALL_PROCESS_BYTES", 0)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1)
    model = fit(counting_reads(chunked, reads))
    assert sum(reads) > len(chunked) * model.n_iter_
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_tasks_get_one_blas_thread_and_the_callers_setting_comes_back():
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        inside = engine.gather(blas_threads, [engine.constant(at) for at in range(6)])
        assert inside == [{1}] * 6
        assert blas_threads() == before
