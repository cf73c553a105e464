import operator
import os
import signal
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hive.core import InputError
from hive.ml import KMeans, KNeighborsClassifier, LinearRegression, engine
from hive.ml.engine import scheduler
from hive.ml.engine.reduction_tree import ReductionTree
from hive_testing.processes import eventually


def fit(X, weights=None):
    return KMeans(10, random_state=3, max_iter=4).fit(X, sample_weight=weights)


@pytest.fixture
def chunked(digits):
    # Thirds do not add up exactly, so any change in the order of a sum shows.
    return da.from_array(digits.to_numpy() / 3, chunks=(150, 64))


def blas_threads(*_):
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.mark.parametrize("config", [{"num_workers": 5}, {"scheduler": "synchronous"}])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(chunked, config):
    expected = fit(chunked)
    with dask.config.set(config):
        assert_array_equal(fit(chunked).cluster_centers_, expected.cluster_centers_)


def test_the_current_client_does_the_work_and_gives_the_same_bits(chunked, dask_client):
    expected = fit(chunked)
    before = dask_client.run(lambda dask_worker: dask_worker.state.executed_count)
    with dask_client.as_current():
        model = fit(chunked)
        assert_array_equal(model.labels_.compute(), expected.predict(np.asarray(chunked)))
    after = dask_client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_


def test_a_dask_frame_with_lazy_weights_fits_on_a_client(digits, dask_client):
    table, weights = dd.from_pandas(digits, 3), dd.from_pandas(digits.pixel_4_4 + 1, 4)
    expected = fit(table, weights)
    with dask_client.as_current():
        assert_array_equal(fit(table, weights).cluster_centers_, expected.cluster_centers_)


def test_an_error_on_a_worker_keeps_its_type_and_remedy(digits, dask_client):
    with dask_client.as_current(), pytest.raises(InputError, match="pixel_0_1") as caught:
        fit(digits.assign(pixel_0_1=np.nan))
    assert "Fill it in" in caught.value.remedy


def test_a_fit_survives_losing_a_worker_and_its_blocks(chunked, dask_client):
    start = np.asarray(chunked[:10])

    def kill_a_worker(X, n_clusters, random_state):
        holder = next(worker for worker, keys in dask_client.has_what().items() if keys)
        os.kill(dask_client.run(os.getpid)[holder], signal.SIGKILL)
        return start

    expected = KMeans(10, init=start, max_iter=2).fit(chunked)
    with dask_client.as_current():
        model = KMeans(10, init=kill_a_worker, n_init=1, max_iter=2).fit(chunked)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    dask_client.wait_for_workers(2)


def numbers(count):
    return engine.Partitions([engine.PartitionRecipe.of(number) for number in range(count)])


COLLECT_JOB = engine.MapReduceJob(lambda _, partition: [partition], operator.add)


def test_a_pass_over_held_partitions_takes_a_task_for_each_worker(dask_client):
    seen = []
    with dask_client.as_current():
        held = numbers(40).hold(int)
        with engine.report_progress(lambda done, total: seen.append((done, total))):
            assert held.map_reduce(COLLECT_JOB) == list(range(40))
    done, total = seen[-1]
    assert done == total <= 2 + 1


def test_partitions_that_a_worker_has_no_room_for_are_recomputed(dask_client):
    with dask_client.as_current():
        held = numbers(9).hold(lambda partition: partition if partition % 2 else None)
        assert held.map_reduce(COLLECT_JOB) == list(range(9))


def test_partitions_that_a_replacement_worker_has_no_room_for_are_recomputed(dask_client):
    with dask_client.as_current():
        futures = dask_client.map(lambda n: n if n < 2 else None, range(4))
        recipes = [engine.PartitionRecipe.of(number) for number in range(4)]
        held = engine.Partitions(recipes, dict(enumerate(futures)), dask_client)
        assert held.map_reduce(COLLECT_JOB) == list(range(4))
        assert held.run(lambda partitions: partitions.map_reduce(COLLECT_JOB)) == list(range(4))


def test_a_loop_runs_on_the_worker_that_holds_everything(dask_client):
    with dask_client.as_current():
        held = numbers(1).hold(int)
        pid, listed = held.run(lambda partitions: (os.getpid(), partitions.map_reduce(COLLECT_JOB)))
    assert listed == [0]
    assert pid in dask_client.run(os.getpid).values()


def test_an_interrupted_loop_frees_its_worker(dask_client, monkeypatch):
    def busy():
        return sum(dask_client.run(lambda dask_worker: dask_worker.state.executing_count).values())

    def endless(partitions):
        begun.touch()
        while not ended.exists():
            partitions.map_reduce(COLLECT_JOB)

    def interrupt(_futures):
        eventually(begun.exists, 90)
        raise KeyboardInterrupt

    begun, ended = Path("begun").absolute(), Path("ended").absolute()
    with dask_client.as_current():
        held = numbers(1).hold(int)
        monkeypatch.setattr(dask_client, "gather", interrupt)
        with pytest.raises(KeyboardInterrupt) as _kept_as_a_notebook_keeps_it:
            held.run(endless)
    try:
        eventually(lambda: not busy(), 60)
    finally:
        ended.touch()


def test_neighbors_on_a_client_are_those_on_threads(chunked, dask_client):
    y, queries = np.arange(len(chunked)) % 3, chunked[:200]
    expected = KNeighborsClassifier().fit(chunked, y).predict_proba(queries).compute()
    with dask_client.as_current():
        model = KNeighborsClassifier().fit(chunked, y)
        assert_array_equal(model.predict_proba(queries).compute(), expected)
        assert_array_equal(model.predict_proba(queries.compute()), expected)
    assert_array_equal(model.predict_proba(queries).compute(), expected)


@given(st.data(), st.integers(1, 40))
def test_the_reduction_tree_has_one_shape_however_partitions_are_grouped(data, count):
    def reduced(groups):
        whole = ReductionTree(count, lambda left, right: (left, right))
        for group in groups:
            assert set(group) <= set(whole.missing())
            part = ReductionTree(count, lambda left, right: (left, right))
            for number in group:
                part.add(0, number, number)
            whole.add_branches(part.branches)
        return whole.root()

    order = data.draw(st.permutations(range(count)))
    assert reduced([order[::3], order[1::3], order[2::3]]) == reduced([range(count)])


def test_progress_is_reported_for_each_task_on_threads():
    seen = []
    with engine.report_progress(lambda done, total: seen.append((done, total))):
        numbers(3).map_reduce(COLLECT_JOB)
    assert seen == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_a_single_pass_reads_rows_of_unknown_number_once(digits):
    reads = []
    table = dd.from_pandas(digits[["pixel_3_3", "pixel_4_4"]], 4)
    X = table.map_partitions(lambda part: reads.append(len(part)) or part, meta=table._meta)
    LinearRegression().fit(X, table.pixel_4_4)
    assert sum(reads) == len(digits)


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
    monkeypatch.setattr(scheduler, "SMALL_PROCESS_BYTES", 0)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1)
    model = fit(counting_reads(chunked, reads))
    assert sum(reads) > len(chunked) * model.n_iter_
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_tasks_get_one_blas_thread_and_the_callers_setting_comes_back():
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        assert numbers(6).map_reduce(engine.MapReduceJob(blas_threads, operator.or_)) == {1}
        assert blas_threads() == before


TASKS_THAT_OVERLAP = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from hive.ml.engine import one_blas_thread

def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

before, first, last = threads(), ThreadPoolExecutor(1), ThreadPoolExecutor(1)
for _ in range(2):
    for thread in (first, last):
        thread.submit(one_blas_thread.__enter__).result()
    first.submit(one_blas_thread.__exit__).result()
    assert last.submit(threads).result() == {1}
    last.submit(one_blas_thread.__exit__).result()
    assert threads() == before
    first, last = last, first
with threadpool_limits(1):
    assert threads() == {1}
"""


def test_the_blas_setting_is_restored_when_the_first_task_is_not_the_last_to_end():
    subprocess.run([sys.executable, "-c", TASKS_THAT_OVERLAP], check=True)
