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

RACER = Path(__file__).with_name("booking_worker.py")
RACERS, KILLED, ATTEMPTS, QUOTA = 8, 4, 40, 5

pytestmark = pytest.mark.slow


@pytest.fixture
def file_system(request, monkeypatch):
    """Decides between SQLite's two journals."""
    monkeypatch.setattr(sqlite, "file_system_type", lambda _: request.param)
    return request.param


def start_together(place, file_system, plans):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    commands = [[sys.executable, RACER, place, file_system, *map(str, plan)] for plan in plans]
    racers = [subprocess.Popen(command, text=True, **pipes) for command in commands]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * len(racers)
    for racer in racers:
        racer.stdin.close()
    return racers


def follow(racer, kill_after=None):
    """What it acknowledged. It is killed at a random moment soon after so many bookings."""
    acknowledged = []
    with racer:
        for line in racer.stdout:
            acknowledged.append(json.loads(line))
            if len(acknowledged) == kill_after:
                time.sleep(random.Random(kill_after).uniform(0, 0.02))
                racer.kill()
        assert racer.stderr.read() == ""
    return acknowledged


def most_at_once(holds):
    return max(sum(other.start <= hold.start < other.end for other in holds) for hold in holds)


@pytest.mark.parametrize(
    ("new_place", "file_system"),
    [("sqlite", "ext4"), ("sqlite", "nfs"), ("postgresql", "ext4")],
    indirect=True,
)
def test_racing_and_dying_leaves_no_overlap_no_excess_and_nothing_half_or_lost(file_system, lab):
    lab.rule(Quota(name="fair", gpus=QUOTA))
    # Two are killed from outside, and two kill themselves with a booking written but uncommitted.
    plans = [(seed, 10**6, 0) for seed in (0, 1)] + [(seed, 10**6, seed) for seed in (2, 3)]
    plans += [(seed, ATTEMPTS, 0) for seed in range(KILLED, RACERS)]
    racers = start_together(lab.location, file_system, plans)
    with ThreadPoolExecutor(RACERS) as threads:
        reports = list(threads.map(follow, racers, [3, 8] + [None] * (RACERS - 2)))
    assert [racer.returncode for racer in racers] == [-9] * KILLED + [0] * (RACERS - KILLED)

    bookings = lab.calendar.bookings.list("root", everyone=True, past=True)
    stored = {booking.id: [hold.gpu.id for hold in booking.holds] for booking in bookings}
    acknowledged = {number: gpus for report in reports for number, gpus in report}
    assert acknowledged.items() <= stored.items()
    assert len(acknowledged) == sum(map(len, reports)) > RACERS * 5
    assert len(stored) - len(acknowledged) <= 2, "only one killed from outside can miss its answer"
    assert all(len(booking.holds) == int(booking.title) for booking in bookings)
    logged = [entry.subject for entry in lab.calendar.reports.audit("ann", limit=10**6)]
    assert logged == [f"booking:{number}" for number in stored]

    holds = [hold for booking in bookings for hold in booking.holds]
    for one, other in combinations(holds, 2):
        assert one.gpu != other.gpu or one.end <= other.start or other.end <= one.start
    # Whoever is first to the quota can leave the other too few GPUs ever to reach it.
    own = ([h for b in bookings if b.user == user for h in b.holds] for user in ("ann", "bob"))
    assert max(map(most_at_once, own)) == QUOTA
    assert most_at_once(holds) == 8


def test_processes_that_find_no_calendar_make_one_between_them(new_place, open_lab):
    racers = start_together(place := new_place(), "ext4", [(seed, 3, 0) for seed in range(4)])
    acknowledged = sorted(number for racer in racers for number, _ in follow(racer))
    stored = open_lab(place).calendar.bookings.list("root", everyone=True)
    assert acknowledged == [booking.id for booking in stored] != []
