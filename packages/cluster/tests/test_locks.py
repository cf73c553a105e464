"""The lock that lets one process change a cluster at a time."""

import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive.cluster.locks import cluster_lock


def test_the_lock_is_a_flock_on_a_file_that_is_deleted_on_release(hive_home):
    path = hive_home / "state/locks/cluster-lab"
    with cluster_lock("lab"), path.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not list(path.parent.iterdir())


def test_a_caller_that_does_not_wait_is_refused_even_in_the_holders_thread():
    with cluster_lock("lab"):
        with pytest.raises(BlockingIOError), cluster_lock("lab", wait=False):
            pass
        with cluster_lock("other", wait=False):
            pass


def test_waiters_hold_the_lock_one_at_a_time_although_its_file_is_deleted():
    holders = []

    def count_holders(number):
        with cluster_lock("lab"):
            holders.append(number)
            time.sleep(0.002)
            count = len(holders)
            holders.remove(number)
        return count

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(count_holders, range(100))) == {1}
