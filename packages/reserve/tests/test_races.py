"""Processes that race for the same GPUs and the same quota, while some of them are killed."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import pytest

from hive.reserve import Quota
from hive.reserve.store import sqlite

WORKER = Path(__file__).with_name("booking_worker.py")
WORKERS, KILLED, ATTEMPTS, QUOTA = 8, 4, 40, 5

pytestmark = pytest.mark.slow


@pytest.fixture
def file_system(request, monkeypatch):
    """Fake the file system's type, which decides SQLite's journal mode."""
    monkeypatch.setattr(sqlite, "file_system_type", lambda _: request.param)
    return request.param


def start_together(location, file_system, plans):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    commands = [[sys.executable, WORKER, location, file_system, *map(str, plan)] for plan in plans]
    workers = [subprocess.Popen(command, text=True, **pipes) for command in commands]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * len(workers)
    for worker in workers:
        worker.stdin.close()
    return workers


def read_acknowledged(worker, kill_after=None):
    """Return the bookings that a worker printed. Kill it soon after `kill_after` of them."""
    acknowledged = []
    with worker:
        for line in worker.stdout:
            acknowledged.append(json.loads(line))
            if len(acknowledged) == kill_after:
                time.sleep(random.Random(kill_after).uniform(0, 0.02))
                worker.kill()
        assert worker.stderr.read() == ""
    return acknowledged


def most_at_once(holds):
    return max(sum(other.start <= hold.start < other.end for other in holds) for hold in holds)


@pytest.mark.parametrize(
    ("new_location", "file_system"),
    [("sqlite", "ext4"), ("sqlite", "nfs"), ("postgresql", "ext4")],
    indirect=True,
)
def test_racing_and_killed_workers_leave_no_overlap_excess_or_partial_booking(file_system, lab):
    lab.rule(Quota(name="fair", gpus=QUOTA))
    # Two are killed from outside, and two kill themselves with a booking written but uncommitted.
    plans = [(seed, 10**6, 0) for seed in (0, 1)] + [(seed, 10**6, seed) for seed in (2, 3)]
    plans += [(seed, ATTEMPTS, 0) for seed in range(KILLED, WORKERS)]
    workers = start_together(lab.location, file_system, plans)
    with ThreadPoolExecutor(WORKERS) as threads:
        reports = list(threads.map(read_acknowledged, workers, [3, 8] + [None] * (WORKERS - 2)))
    assert [worker.returncode for worker in workers] == [-9] * KILLED + [0] * (WORKERS - KILLED)

    bookings = lab.calendar.bookings.list("root", everyone=True, past=True)
    stored = {booking.id: [hold.gpu.id for hold in booking.holds] for booking in bookings}
    acknowledged = {number: gpus for report in reports for number, gpus in report}
    assert acknowledged.items() <= stored.items()
    assert len(acknowledged) == sum(map(len, reports)) > WORKERS * 5
    assert len(stored) - len(acknowledged) <= 2, "only one killed from outside can miss its answer"
    assert all(len(booking.holds) == int(booking.title) for booking in bookings)
    logged = [entry.subject for entry in lab.calendar.reports.audit("ann", limit=10**6)]
    assert logged == [f"booking:{number}" for number in stored]

    holds = [hold for booking in bookings for hold in booking.holds]
    for first, other in combinations(holds, 2):
        assert first.gpu != other.gpu or first.end <= other.start or other.end <= first.start
    # Whoever is first to the quota can leave the other too few GPUs ever to reach it.
    own = ([h for b in bookings if b.user == user for h in b.holds] for user in ("ann", "bob"))
    assert max(map(most_at_once, own)) == QUOTA
    assert most_at_once(holds) == 8


def test_processes_that_find_no_calendar_make_one_between_them(new_location, open_lab):
    workers = start_together(
        location := new_location(), "ext4", [(seed, 3, 0) for seed in range(4)]
    )
    acknowledged = sorted(number for worker in workers for number, _ in read_acknowledged(worker))
    stored = open_lab(location).calendar.bookings.list("root", everyone=True)
    assert acknowledged == [booking.id for booking in stored] != []
